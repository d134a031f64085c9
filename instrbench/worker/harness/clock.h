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
    int64_t cpu, before, wall;
};

static inline int64_t instrbench_read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Of all threads, and of the children that have been waited for. */
static inline int64_t instrbench_read_cpu(void)
{
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    return instrbench_read_clock(CLOCK_PROCESS_CPUTIME_ID) +
           (children.ru_utime.tv_sec + children.ru_stime.tv_sec) * 1000000000LL +
           (children.ru_utime.tv_usec + children.ru_stime.tv_usec) * 1000LL;
}

static inline void instrbench_start_clock(struct instrbench_clock *clock)
{
    clock->cpu = instrbench_read_cpu();
    /* The first reading fills the caches. The gap between the other two is a reading's own cost. */
    clock->before = instrbench_read_clock(CLOCK_MONOTONIC);
    clock->before = instrbench_read_clock(CLOCK_MONOTONIC);
    clock->wall = instrbench_read_clock(CLOCK_MONOTONIC);
}

/* Adds the time since the start to `total`. */
static inline void instrbench_stop_clock(const struct instrbench_clock *clock,
                                         struct instrbench_times *total)
{
    enum { SYSTEM_CALLS_NS = 20000, SLOWEST_READING_NS = 2000 };
    int64_t wall = instrbench_read_clock(CLOCK_MONOTONIC) - clock->wall;
    int64_t cpu = instrbench_read_cpu() - clock->cpu, reading = clock->wall - clock->before;
    if (reading < SLOWEST_READING_NS) /* Else it was interrupted. */
        wall = wall > reading ? wall - reading : 0;
    /* CPU time includes the system calls that read it, and the wall clock needs none. So where the
     * two differ by no more than those could, the wall clock is the better measure of both. */
    if (cpu > wall && cpu < wall + SYSTEM_CALLS_NS)
        cpu = wall;
    total->cpu += cpu;
    total->wall += wall;
}

#endif
