/* When the tracker counts: in a program's regions, through a whole program, or in the runs of a
 * statement or a benchmark binary's loop. */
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

/* Regions: a scope opens at each INSTRBENCH_BEGIN, and closes at its INSTRBENCH_END. */
#ifdef __x86_64__
#include "../preload/requests.h"
#include "instrbench.h"

#define BEGIN "instrbench:begin "

__attribute__((noinline)) static void mark(const char *label)
{
    if (!instrbench_enter())
        return;
    let_others_finish();
    if (strncmp(label, BEGIN, strlen(BEGIN)) == 0)
        open_scope(label + strlen(BEGIN "0000abcd "), COUNTING);
    else if (strcmp(label, "instrbench:end") == 0)
        close_scope();
    instrbench_leave();
}

/* The program expects its vector registers to last through a request. */
enum { VECTOR_STATE = 0xe7, VECTOR_WORDS = 2688 / 8, HEADER_WORD = 512 / 8 };

__attribute__((target("general-regs-only"))) unsigned long
instrbench_answer(const unsigned long *words, unsigned long otherwise)
{
    /* Only instrbench.h asks this with an argument. Other code must not act as under Valgrind. */
    if (words[0] == INSTRBENCH_ON_VALGRIND && words[1])
        return 1;
    if (words[0] != INSTRBENCH_DUMP_AT || !words[1])
        return otherwise;
    volatile uint64_t saved[VECTOR_WORDS] __attribute__((aligned(64)));
    for (int i = HEADER_WORD; i < HEADER_WORD + 8; i++)
        saved[i] = 0;
    __asm__ __volatile__("xsave64 (%0)" : : "r"(saved), "a"(VECTOR_STATE), "d"(0) : "memory");
    mark((const char *)words[1]);
    __asm__ __volatile__("xrstor64 (%0)" : : "r"(saved), "a"(VECTOR_STATE), "d"(0) : "memory");
    return otherwise;
}

#else
static void instrbench_take_requests(void) {}
#endif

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
        wanted_symbols = getenv("INSTRBENCH_MEMORY_INSIDE");
        open_scope("", COUNTING);
        if (getenv("INSTRBENCH_MEMORY_REGIONS"))
            instrbench_take_requests();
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
