/* Decides which runs of a statement are counted, and makes the client requests around them. */
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "clock.h"
#include "instrbench_requests.h"
#include "jobs.h"

static struct instrbench_job left; /* The runs that remain. */
static const char *dump_label;
static int instrumented, counting, tracked, forked, input_used, setups;
static int64_t setup_started, repeated_setup_ns;

const struct instrbench_hooks *instrbench_hooks;

/* Batches are cut this finely where garbage must not pile up. A run of more blocks than LONG_RUN,
 * some 50 million instructions, has warmed itself up. */
enum { MOST_BATCHES = 100, LONG_RUN = 10 * 1000 * 1000 };

/* The runs of a watched job whose size is reported: measure/forkserver/first_run.py reads them. */
enum sample { UNSAMPLED, FIRST, SECOND, MIDDLE, COUNTED, SAMPLES };

static struct progress {
    int64_t warmup, number, runs_done, dumps;
    int64_t batch; /* The runs of the batch that is under way, else 0. */
    enum sample sample;
    int64_t blocks_before, blocks[SAMPLES]; /* For each run. */
    int makes_garbage;
    struct instrbench_clock clock;
    struct instrbench_times times;
} progress;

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

static void track(enum instrbench_moment moment)
{
    if (tracked)
        instrbench_track(moment, instrbench_job_file(""));
}

void instrbench_begin(const struct instrbench_job *job, const char *label)
{
    if (!dump_label)
        pthread_atfork(0, 0, instrbench_after_fork);
    left = *job;
    dump_label = label;
    setups = 0;
    repeated_setup_ns = 0;
    progress = (struct progress){.warmup = job->warmup, .number = job->number};
    int is_statement = label[0] == 's'; /* and not "empty" */
    tracked = is_statement && instrbench_track;
    /* Garbage that is freed between counted runs must not pile up into a peak of the heap. */
    left.watched = is_statement && (left.watched || (tracked && instrbench_hooks));
    track(INSTRBENCH_BEFORE_SETUP);
    if (left.timed && label[0] != 's')
        left.number = left.timed = 0;
}

void instrbench_end(void)
{
    INSTRBENCH_STOP_INSTRUMENTATION();
    instrumented = counting = 0;
}

int instrbench_wants_setup(void)
{
    if (left.number == 0) {
        if (left.watched) {
            instrbench_report("early blocks", progress.blocks[FIRST], progress.blocks[SECOND]);
            instrbench_report("late blocks", progress.blocks[MIDDLE], progress.blocks[COUNTED]);
            instrbench_report("dumps", progress.dumps, 0);
        }
        if (left.timed) {
            instrbench_report("time", progress.times.cpu, progress.times.wall);
            instrbench_report("timed runs", progress.number, 0);
        }
        instrbench_report(dump_label, repeated_setup_ns, has_children());
        return 0;
    }
    input_used = 0;
    setup_started = setups++ ? instrbench_read_clock(CLOCK_MONOTONIC) : 0;
    return 1;
}

static int64_t batch_size(int is_counted, int64_t available)
{
    if (left.rerun_setup || (left.watched && !is_counted && progress.runs_done < 2))
        return 1;
    if (!left.watched || (is_counted && !progress.makes_garbage))
        return available;
    int64_t most = ((is_counted ? progress.number : progress.warmup) - 1) / MOST_BATCHES + 1;
    return most < available ? most : available;
}

static enum sample sample_of_batch(int is_counted)
{
    int64_t done = progress.runs_done, middle = progress.warmup / 2;
    if (is_counted)
        return left.number == 0 ? COUNTED : UNSAMPLED;
    if (done < 2)
        return done ? SECOND : FIRST;
    return done <= middle && middle < done + progress.batch ? MIDDLE : UNSAMPLED;
}

static void start_batch(int64_t *runs, int64_t spare)
{
    int is_counted = runs == &left.number;
    *runs -= progress.batch = batch_size(is_counted, *runs - spare);
    if (left.watched && (progress.sample = sample_of_batch(is_counted)))
        progress.blocks_before = instrbench_blocks_run();
    track(is_counted ? INSTRBENCH_BEFORE_COUNTED : INSTRBENCH_BEFORE_WARMUP);
}

/* Garbage is looked for outside the count, so that a run pays for freeing its own and no more. */
static int free_garbage(int is_counted)
{
    if (!left.watched || !instrbench_hooks || !instrbench_hooks->find_garbage())
        return 0;
    if (is_counted)
        INSTRBENCH_ZERO();
    instrbench_hooks->free_garbage();
    if (is_counted)
        INSTRBENCH_DUMP("garbage");
    return 1;
}

static void review_batch(int was_counted)
{
    if (progress.sample) {
        int64_t blocks = (instrbench_blocks_run() - progress.blocks_before) / progress.batch;
        progress.blocks[progress.sample] = blocks;
        if (progress.sample == SECOND && left.may_shorten && blocks > LONG_RUN)
            left.warmup = left.warmup ? left.warm_caches : 0;
    }
    if (progress.runs_done == 0) {
        instrbench_report("first batch", 0, 0);
        if (instrbench_hooks)
            instrbench_hooks->after_first_batch();
    }
    progress.runs_done += progress.batch;
    progress.dumps += was_counted;
    /* Looking would undo what the last warm-up has done for the simulated caches. */
    if (was_counted || left.warmup || !left.warm_caches || progress.makes_garbage)
        progress.makes_garbage |= free_garbage(was_counted);
}

__attribute__((noinline)) static long plan_batch(void)
{
    if (forked)
        _exit(0);
    if (counting && left.timed)
        instrbench_stop_clock(&progress.clock, &progress.times);
    int was_counted = counting;
    if (counting) {
        counting = 0;
        INSTRBENCH_CHANGE_OPTION("--trace-children=no");
        INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=yes");
    }
    if (setup_started)
        repeated_setup_ns += instrbench_read_clock(CLOCK_MONOTONIC) - setup_started;
    setup_started = 0;
    if (progress.batch)
        track(was_counted ? INSTRBENCH_AFTER_COUNTED : INSTRBENCH_AFTER_WARMUP);
    if (progress.batch && left.watched)
        review_batch(was_counted);
    if (was_counted)
        track(INSTRBENCH_AFTER_GARBAGE);
    progress.batch = 0;
    if (left.number == 0 || (left.rerun_setup && input_used))
        return 0;
    if (!input_used)
        free_garbage(0); /* The set-up's, and the inputs of the run before. */
    input_used = 1;

    /* Simulated caches start empty, so the last warm-up has to be instrumented to fill them. */
    if (left.warmup > left.warm_caches) {
        start_batch(&left.warmup, left.warm_caches);
        return progress.batch;
    }
    int is_counted = left.warmup == 0;
    start_batch(is_counted ? &left.number : &left.warmup, 0);
    if (!instrumented)
        INSTRBENCH_START_INSTRUMENTATION();
    instrumented = 1;
    if (is_counted) {
        /* Only the processes that start inside a region are followed, and only they leave a log. */
        INSTRBENCH_CHANGE_OPTION("--trace-children=yes");
        INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=no");
        counting = 1;
        if (left.timed)
            instrbench_start_clock(&progress.clock);
    }
    return progress.batch;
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
    if (left.timed)
        return;
    INSTRBENCH_ZERO();
    nanosleep(&(struct timespec){.tv_nsec = 50 * 1000 * 1000}, 0);
    INSTRBENCH_DUMP("afterwards");
}
