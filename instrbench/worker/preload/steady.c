/* Preloaded into every process that is counted. It takes the place of the libc functions whose
 * answers differ between machines or runs, and on which ordinary runtimes base their work. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#pragma GCC visibility push(default)

enum { INSECURE = 4 }; /* GRND_INSECURE, which older headers lack */

extern long __sysconf(int name); /* glibc's own, under its second name */

/* The machine has the CPUs from 0 to cpus() - 1. */
static int cpus(void)
{
    const char *given = getenv("INSTRBENCH_CPUS");
    int count = given ? atoi(given) : 1;
    return count < 1 ? 1 : count > CPU_SETSIZE ? CPU_SETSIZE : count;
}

static int fill(size_t size, cpu_set_t *set)
{
    int count = cpus();
    if (8 * size < (size_t)count)
        return EINVAL;
    memset(set, 0, size);
    for (int cpu = 0; cpu < count; cpu++)
        CPU_SET_S(cpu, size, set);
    return 0;
}

long sysconf(int name)
{
    return name == _SC_NPROCESSORS_ONLN || name == _SC_NPROCESSORS_CONF ? cpus() : __sysconf(name);
}

int get_nprocs(void) { return cpus(); }

int get_nprocs_conf(void) { return cpus(); }

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set)
{
    int error = fill(size, set);
    if (error)
        errno = error;
    return error ? -1 : 0;
}

int pthread_getaffinity_np(pthread_t thread, size_t size, cpu_set_t *set) { return fill(size, set); }

/* Programs index a table of cpus() entries with this. */
int sched_getcpu(void) { return 0; }

/* Those CPUs may not be ours to use, and Valgrind runs one thread at a time wherever it is. */
int sched_setaffinity(pid_t pid, size_t size, const cpu_set_t *set) { return 0; }

int pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t *set) { return 0; }

int pthread_attr_setaffinity_np(pthread_attr_t *thread, size_t size, const cpu_set_t *set) { return 0; }

/* Rust's HashMap asks for bytes that need not be secret. All others stay random: they may become
 * a key, or the name of a file that must be new. Every request gets the same bytes, so that the
 * order in which threads ask does not matter. */
ssize_t getrandom(void *buffer, size_t length, unsigned flags)
{
    if (!(flags & INSECURE))
        return syscall(SYS_getrandom, buffer, length, flags);
    uint64_t state = 0;
    for (size_t i = 0; i < length; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        ((unsigned char *)buffer)[i] = state >> 56;
    }
    return length;
}
