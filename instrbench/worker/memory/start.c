/* When the tracker counts: in a program's regions, in a benchmark binary's timed loops, through a
 * whole program, or in the runs of a statement. */
#include "tracker.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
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

/* Timed loops: a benchmark binary reads the clock at each end of one. Every reading is recorded.
 * From those of a first run, frameworks/compiled/memory.py writes a plan for a second, which says at
 * which readings a scope begins. */

/* A reading of the clock. Its number is the key. */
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

static int follow_readings(void)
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
        /* Around timed loops, this outer scope only serves to make threads take turns. */
        open_scope("", follow_readings() ? FREEING : COUNTING);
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
