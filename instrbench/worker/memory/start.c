/* When the tracker counts: through a whole program, or in the runs of a statement. */
#include "tracker.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "jobs.h"

#define FOLDER_VARIABLE "INSTRBENCH_MEMORY"

static enum { UNDECIDED, IDLE, IN_PROGRAM, IN_STATEMENT } mode;
static int was_called;

static void before_fork(void)
{
    lock();
}

/* A child is followed if it begins inside what is counted. */
static void in_child(void)
{
    forget_threads();
    if (mode != IDLE && is_counting() && open_record(NULL))
        restart_scopes();
    else
        mode = IDLE;
    unlock();
}

/* A malloc in the program itself comes before ours, even for libc's own calls. */
static int sees_malloc(void)
{
    char *(*volatile copy)(const char *) = strdup;
    was_called = 0;
    copy(""); /* It is never freed: our free may not be the one that goes with that malloc. */
    return was_called;
}

static void start(const char *folder, int new_mode)
{
    static char program[PATH_MAX];
    if (!open_record(folder))
        return;
    mode = new_mode;
    if (realpath("/proc/self/exe", program))
        instrbench_intern(PROGRAM, 0, program, strlen(program));
    if (!sees_malloc())
        record->flags |= OWN_MALLOC;
    pthread_atfork(before_fork, unlock, in_child);
}

/* The constructors of other libraries may allocate before this one runs. */
__attribute__((constructor)) static void start_in_program(void)
{
    if (mode != UNDECIDED || !environ)
        return;
    mode = IDLE;
    const char *folder = getenv(FOLDER_VARIABLE);
    if (!folder)
        return;
    lock();
    start(folder, IN_PROGRAM);
    if (mode == IN_PROGRAM) {
        read_wanted_function();
        /* Around timed loops it only serves to make threads take turns. */
        open_scope("", follow_readings() ? FREEING : COUNTING);
        if (getenv("INSTRBENCH_MEMORY_REGIONS"))
            follow_regions();
    }
    unlock();
}

int instrbench_enter(void)
{
    if (mode == UNDECIDED)
        start_in_program();
    if (mode <= IDLE)
        return 0;
    if (!lock()) {
        was_called = 1;
        return 0;
    }
    if (in_scope())
        take_turn();
    return 1;
}

void instrbench_leave(void)
{
    unlock();
}

/* The programs that a counted run starts are counted whole. Python's own allocator would hide the
 * objects of one that is Python. */
static void follow_programs(const char *folder)
{
    if (folder) {
        setenv(FOLDER_VARIABLE, folder, 1);
        setenv("PYTHONMALLOC", "malloc", 0);
    } else {
        unsetenv(FOLDER_VARIABLE);
    }
}

/* The tracker counts what the collector frees, so that runs without the lock. Only a collection of
 * the oldest generation empties Python's free lists, where an object would look as if it were held. */
enum { YOUNG = 1, OLDEST = 2 };

static void collect(int generation)
{
    if (instrbench_python.collect) {
        unlock();
        instrbench_python.collect(generation);
        lock();
    }
}

static void step(enum instrbench_moment moment, const char *folder)
{
    let_others_finish();
    switch (moment) {
    case INSTRBENCH_BEFORE_SETUP:
        break;
    case INSTRBENCH_BEFORE_WARMUP:
        collect(OLDEST);
        open_scope("", WARMING_UP);
        break;
    case INSTRBENCH_AFTER_WARMUP:
        close_scope();
        break;
    case INSTRBENCH_BEFORE_COUNTED:
        collect(OLDEST);
        follow_programs(folder);
        open_scope("", COUNTING);
        break;
    case INSTRBENCH_AFTER_COUNTED:
        follow_programs(NULL);
        set_phase(FREEING);
        break;
    case INSTRBENCH_AFTER_GARBAGE:
        collect(YOUNG);
        set_phase(EMPTYING);
        collect(OLDEST);
        close_scope();
        break;
    }
}

EXPORTED void instrbench_track(enum instrbench_moment moment, const char *folder)
{
    lock();
    if (!record)
        start(folder, IN_STATEMENT);
    else if (mode == IN_STATEMENT)
        step(moment, folder);
    unlock();
}
