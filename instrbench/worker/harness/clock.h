/* The clock of native runs: the CPU time and the wall time between a start and a stop. */
#ifndef INSTRBENCH_CLOCK_H
#define INSTRBENCH_CLOCK_H

#include <stdint.h>
#include <sys/resource.h>
#include <time.h>

struct instrbench_times {
    int64_t cpu, wall; /* nanoseconds */
};

struct instrbench_clock {
    int64_t children, thread, process, before, wall;
    long waits, preemptions;
};

static inline int64_t instrbench_read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* The CPU time of the children that have been waited for. */
static inline int64_t instrbench_read_children(void)
{
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000000LL +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000LL;
}

/* Stopping reads the clocks in the opposite order, so each span lies inside the one before. */
static inline void instrbench_start_clock(struct instrbench_clock *clock)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    clock->waits = usage.ru_nvcsw;
    clock->preemptions = usage.ru_nivcsw;
    clock->children = instrbench_read_children();
    clock->thread = instrbench_read_clock(CLOCK_THREAD_CPUTIME_ID);
    clock->process = instrbench_read_clock(CLOCK_PROCESS_CPUTIME_ID);
    /* The first reading fills the caches. The gap between the other two is a reading's own cost. */
    clock->before = instrbench_read_clock(CLOCK_MONOTONIC);
    clock->before = instrbench_read_clock(CLOCK_MONOTONIC);
    clock->wall = instrbench_read_clock(CLOCK_MONOTONIC);
}

/* Adds the time since the start to `total`. */
static inline void instrbench_stop_clock(const struct instrbench_clock *clock,
                                         struct instrbench_times *total)
{
    enum { SLOWEST_READING_NS = 2000 };
    int64_t wall = instrbench_read_clock(CLOCK_MONOTONIC) - clock->wall;
    int64_t cpu = instrbench_read_clock(CLOCK_PROCESS_CPUTIME_ID) - clock->process;
    int64_t thread = instrbench_read_clock(CLOCK_THREAD_CPUTIME_ID) - clock->thread;
    int64_t reading = clock->wall - clock->before;
    if (reading < SLOWEST_READING_NS) /* Else it was interrupted. */
        wall = wall > reading ? wall - reading : 0;
    /* CPU time includes the system calls that read it, and the wall clock needs none. Where no
     * other thread ran, the smaller of the two is nearer the truth. */
    if (cpu <= thread && wall < cpu)
        cpu = wall;
    /* Code that never waited has only lost time to other programs, and that is not its own. */
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    if (usage.ru_nvcsw == clock->waits && usage.ru_nivcsw > clock->preemptions && cpu < wall)
        wall = cpu;
    total->cpu += cpu + instrbench_read_children() - clock->children;
    total->wall += wall;
}

#endif
