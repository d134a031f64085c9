/* Takes the steps that its first argument spells, one a letter: see main(). A digit spins for that
 * many times $N turns, and a program that is started gets the remaining arguments. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "instrbench.h"

static long unit;

/* Two instructions a turn. */
__attribute__((noinline)) void spin(long turns)
{
#ifdef __x86_64__
    __asm__ __volatile__("1: dec %0\n\tjnz 1b" : "+r"(turns) : : "cc");
#else
    __asm__ __volatile__("1: subs %0, %0, #1\n\tb.ne 1b" : "+r"(turns) : : "cc");
#endif
}

static inline __attribute__((always_inline)) void melted(void) { spin(unit); keep(unit); }

__attribute__((noinline)) void recurse(int depth)
{
    spin(unit);
    if (depth)
        recurse(depth - 1);
    keep(depth);
}

static void *on_thread(void *unused) { spin(unit); return unused; }

__attribute__((noinline)) void delegate(void)
{
    pthread_t thread;
    pthread_create(&thread, 0, on_thread, 0);
    pthread_join(thread, 0);
}

static void *own_region(void *unused)
{
    INSTRBENCH_BEGIN("thread");
    spin(unit);
    INSTRBENCH_END();
    return unused;
}

/* As gcc names the part that it splits from a function. */
__attribute__((noinline)) void split_part(void) __asm__("split.part.0");
void split_part(void) { spin(unit); keep(unit); }
__attribute__((noinline)) void split(void) { spin(unit); split_part(); keep(unit); }

int main(int argc, char **argv)
{
    char **next = argv + 1, name[] = "?";
    pthread_t thread;
    pid_t pid;
    unit = atol(getenv("N"));
    const char *step = argv[1];
    for (next[0] = argv[0]; *step; step++) {
        switch (*step) {
        case 'f': if (fork()) { wait(0); step = strchr(step, ')'); } break;
        case ')': _exit(0);
        case 'r': if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) _exit(0); wait(0); break;
        case 'v': if (!vfork()) { execv(argv[0], next); _exit(1); } wait(0); break;
        case 's': posix_spawn(&pid, argv[0], 0, 0, next, environ); wait(0); break;
        case 'x': execv(argv[0], next); return 1;
        case 't': delegate(); break;
        case 'T': pthread_create(&thread, 0, own_region, 0); pthread_join(thread, 0); break;
        case 'k':
            if ((pid = fork()) < 0) return 1;
            if (!pid) { sleep(120); _exit(0); }
            usleep(300000); kill(pid, SIGKILL); wait(0);
            break;
        case 'd': if (!fork()) { setsid(); sleep(120); _exit(0); } break;
        case 'm': melted(); break;
        case 'R': recurse(3); break;
        case 'S': split(); break;
        case 'P': split_part(); break;
        case 'Z': instrbench_request(0x43540001, 0); break;
        case '!': raise(SIGSEGV); break;
        case '[': name[0] = *++step; INSTRBENCH_BEGIN(name); break;
        case ']': INSTRBENCH_END(); break;
        case '*':
            for (long i = 0; i < unit; i++) { INSTRBENCH_BEGIN("often"); spin(10); INSTRBENCH_END(); }
            break;
        default: spin(unit * (*step - '0'));
        }
    }
    return argc < 2;
}
