/* Preloaded into a program that runs natively, this times each entry into a region.
 * measure/program/native.py reads the records. It sees any that are lost, by their number. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../harness/clock.h"
#include "instrbench.h"
#include "requests.h"

enum { DEEPEST = 10000 };

struct record {
    struct instrbench_times times;
    char name[208];
};

static char path[4096];
static struct record open_regions[DEEPEST];
static int depth;
static struct instrbench_clock since_last_mark;

/* One thread at a time may be inside regions, as under Callgrind. */
static void *owner;
static __thread int this_thread __attribute__((tls_model("initial-exec")));

/* What follows `prefix` in `text`, or NULL. */
static const char *after(const char *prefix, const char *text)
{
    while (*prefix)
        if (*prefix++ != *text++)
            return NULL;
    return text;
}

static void begin_region(const char *name)
{
    if (depth++ >= DEEPEST)
        return;
    struct record *region = &open_regions[depth - 1];
    region->times.cpu = region->times.wall = 0;
    for (size_t i = 0; i < sizeof region->name; i++)
        region->name[i] = *name && i + 1 < sizeof region->name ? *name++ : '\0';
}

static void end_region(void)
{
    if (depth == 0 || --depth >= DEEPEST)
        return;
    struct record *region = &open_regions[depth];
    if (depth > 0) {
        region[-1].times.cpu += region->times.cpu;
        region[-1].times.wall += region->times.wall;
    }
    /* A region inside itself is an entry, but its time is the outer one's. */
    for (int i = 0; i < depth; i++) {
        const char *rest = after(open_regions[i].name, region->name);
        if (rest && !*rest)
            region->times.cpu = region->times.wall = 0;
    }
    int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file >= 0) {
        (void)!write(file, region, sizeof *region);
        close(file);
    }
}

/* The clock stands still in here, so that a region holds none of the time of the marks inside it. */
static void mark(const char *label)
{
    void *nobody = NULL;
    if (owner != &this_thread && !__atomic_compare_exchange_n(&owner, &nobody, &this_thread, 0,
                                                              __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
        return;
    if (depth > 0 && depth <= DEEPEST)
        instrbench_stop_clock(&since_last_mark, &open_regions[depth - 1].times);
    int saved = errno;
    const char *thread_and_name = after("begin ", label);
    if (thread_and_name)
        begin_region(thread_and_name + sizeof "0000abcd");
    else if (after("end", label))
        end_region();
    errno = saved;
    if (depth > 0)
        instrbench_start_clock(&since_last_mark);
    else
        __atomic_store_n(&owner, NULL, __ATOMIC_RELEASE);
}

unsigned long instrbench_answer(const unsigned long *words, unsigned long otherwise)
{
    const char *argument = (const char *)words[1], *label;
    /* Only instrbench.h asks this with an argument. Other code must not act as under Valgrind. */
    if (words[0] == INSTRBENCH_ON_VALGRIND && argument)
        return 1;
    if (words[0] == INSTRBENCH_DUMP_AT && argument && (label = after("instrbench:", argument)))
        mark(label);
    return otherwise;
}

/* The parent has the time of a child that it waits for. */
static void forget_regions(void)
{
    depth = 0;
    owner = NULL;
}

__attribute__((constructor)) static void start(void)
{
    const char *given = getenv("INSTRBENCH_TIMES");
    if (!given)
        return;
    snprintf(path, sizeof path, "%s", given);
    pthread_atfork(NULL, NULL, forget_regions);
    instrbench_take_requests();
}
