/* Finds the timed loops of a benchmark binary: its framework reads the clock at each end of one.
 *
 * Every reading is recorded. From those of a first run, frameworks/compiled/memory.py writes a plan for a
 * second, which says at which readings a scope begins. */
#include "tracker.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Its number is the key. */
struct reading {
    int64_t printed; /* The size of the binary's output. */
    int32_t thread;
    entry_id stack;
};

/* From this reading on, the scope of this number is in this phase, or with -1 is closed. */
static const struct change {
    int64_t reading, scope, phase;
} *next_change, *end_of_plan;

static const char *output;
static int has_scope;

int follow_readings(void)
{
    const char *plan = getenv("INSTRBENCH_MEMORY_PLAN");
    if (!plan)
        return 0;
    struct stat about;
    int file = open(plan, O_RDONLY | O_CLOEXEC);
    if (fstat(file, &about) == 0 && about.st_size) {
        next_change = mmap(NULL, about.st_size, PROT_READ, MAP_PRIVATE, file, 0);
        end_of_plan = next_change + (next_change == MAP_FAILED ? 0 : about.st_size / sizeof *next_change);
    }
    close(file);
    output = getenv("INSTRBENCH_MEMORY_OUTPUT");
    unsetenv("INSTRBENCH_MEMORY_PLAN"); /* It is not for the programs that this one starts. */
    return 1;
}

static void end_scope(void)
{
    if (has_scope)
        close_scope();
    has_scope = 0;
}

/* Otherwise the last benchmark alone would be credited with what global destructors free. */
static void before_destructors(void)
{
    if (instrbench_enter()) {
        end_scope();
        instrbench_leave();
    }
}

static void note_reading(void)
{
    static int64_t number;
    struct stat about;
    entry_id id = instrbench_intern(READING, sizeof(struct reading), &number, sizeof number);
    *VALUE(struct reading, id) =
        (struct reading){stat(output, &about) == 0 ? about.st_size : 0, this_thread(), current_stack()};
    if (next_change != end_of_plan && next_change->reading == number) {
        char name[24];
        snprintf(name, sizeof name, "%ld", (long)next_change->scope);
        end_scope();
        if ((has_scope = next_change->phase >= 0))
            open_scope(name, next_change->phase);
        if (++next_change == end_of_plan)
            atexit(before_destructors);
    }
    number++;
}

EXPORTED int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (output && instrbench_enter()) {
        int saved_errno = errno;
        note_reading();
        instrbench_leave();
        errno = saved_errno;
    }
    return NEXT(clock_gettime)(clock, time);
}
