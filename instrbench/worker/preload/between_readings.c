/* Preloaded into a Rust benchmark binary that runs natively, this times what it does between its own
 * readings of the clock. frameworks/compiled/timing.py reads the records. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int (*real_clock_gettime)(clockid_t, struct timespec *);
#define clock_gettime real_clock_gettime
#include "../harness/clock.h"
#undef clock_gettime

static int records = -1;
static pid_t process;
static struct instrbench_clock since_last_reading;

__attribute__((constructor)) static void start(void)
{
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    const char *path = getenv("INSTRBENCH_TIMES");
    if (!path)
        return;
    records = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    process = getpid();
    unsetenv("INSTRBENCH_TIMES"); /* The programs that it starts are not its harness. */
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (!real_clock_gettime) /* Another library's constructor came first. */
        start();
    if (records >= 0 && getpid() == process) {
        struct {
            struct instrbench_times times;
            int64_t printed;
        } record = {{0, 0}, 0};
        instrbench_stop_clock(&since_last_reading, &record.times);
        record.printed = lseek(STDOUT_FILENO, 0, SEEK_CUR);
        (void)!write(records, &record, sizeof record);
        instrbench_start_clock(&since_last_reading);
    }
    return real_clock_gettime(clock, now);
}
