/* Decides which runs of a statement are counted, and makes the client requests around them. */
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "instrbench_requests.h"
#include "jobs.h"

static struct instrbench_job left; /* The runs that remain. */
static const char *dump_label;
static int instrumented, counting, forked, input_used, setups;
static int64_t setup_started, repeated_setup_ns;

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* A forked child starts with a copy of its parent's counts, which must not be added twice. */
static void instrbench_after_fork(void)
{
    forked = 1;
    if (counting)
        INSTRBENCH_DUMP("inherited");
    else
        INSTRBENCH_STOP_INSTRUMENTATION();
}

static int has_children(void)
{
    siginfo_t info;
    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

void instrbench_begin(const struct instrbench_job *job, const char *label)
{
    if (!dump_label)
        pthread_atfork(0, 0, instrbench_after_fork);
    left = *job;
    dump_label = label;
    setups = 0;
    repeated_setup_ns = 0;
}

int instrbench_wants_setup(void)
{
    if (left.number == 0) {
        instrbench_report(dump_label, repeated_setup_ns, has_children());
        return 0;
    }
    input_used = 0;
    setup_started = setups++ ? now_ns() : 0;
    return 1;
}

static long take(int64_t *runs, int64_t spare)
{
    long taken = left.rerun_setup ? 1 : *runs - spare;
    *runs -= taken;
    return taken;
}

__attribute__((noinline)) static long plan_batch(void)
{
    if (forked)
        _exit(0);
    if (counting) {
        counting = 0;
        INSTRBENCH_CHANGE_OPTION("--trace-children=no");
        INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=yes");
    }
    if (setup_started)
        repeated_setup_ns += now_ns() - setup_started;
    setup_started = 0;
    if (left.number == 0 || (left.rerun_setup && input_used))
        return 0;
    input_used = 1;

    /* Simulated caches start empty, so the last warm-up has to be instrumented to fill them. */
    if (left.warmup > left.warm_caches)
        return take(&left.warmup, left.warm_caches);
    if (!instrumented)
        INSTRBENCH_START_INSTRUMENTATION();
    instrumented = 1;
    if (left.warmup)
        return take(&left.warmup, 0);

    /* Only the processes that start inside a region are followed, and only they leave a log. */
    INSTRBENCH_CHANGE_OPTION("--trace-children=yes");
    INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=no");
    counting = 1;
    return take(&left.number, 0);
}

/* The region starts near this function's end and ends near its start, so it does little else. */
__attribute__((noinline)) long instrbench_next_batch(void)
{
    if (counting)
        INSTRBENCH_DUMP(dump_label);
    long runs = plan_batch();
    if (counting)
        INSTRBENCH_ZERO();
    return runs;
}

int instrbench_has_threads(void)
{
    struct stat tasks; /* A folder has two links, and one more for each folder in it. */
    return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink > 3;
}

void instrbench_dump_afterwards(void)
{
    INSTRBENCH_ZERO();
    nanosleep(&(struct timespec){.tv_nsec = 50 * 1000 * 1000}, 0);
    INSTRBENCH_DUMP("afterwards");
}
