/* Preloaded into a Google Benchmark binary that runs natively. Its CPU time is that of the loop's
 * thread, but a count has the loop's helper threads and children too. This makes the clock agree. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int (*real_clock_gettime)(clockid_t, struct timespec *);
#define clock_gettime real_clock_gettime
#include "../harness/clock.h"
#undef clock_gettime

/* A byte in the file of records tells frameworks/compiled/timing.py that this was loaded. */
__attribute__((constructor)) static void start(void)
{
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    const char *path = getenv("INSTRBENCH_TIMES");
    if (path)
        (void)!truncate(path, 1);
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (!real_clock_gettime) /* Another library's constructor came first. */
        start();
    if (clock != CLOCK_THREAD_CPUTIME_ID && clock != CLOCK_PROCESS_CPUTIME_ID)
        return real_clock_gettime(clock, now);
    int64_t whole = instrbench_read_clock(CLOCK_PROCESS_CPUTIME_ID) + instrbench_read_children();
    *now = (struct timespec){.tv_sec = whole / 1000000000, .tv_nsec = whole % 1000000000};
    return 0;
}
