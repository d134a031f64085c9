/* Decides which runs of a statement are counted, and makes the client requests around them. */
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "clock.h"
#include "instrbench_requests.h"
#include "jobs.h"

static struct instrbench_job left = {.helpers = INSTRBENCH_ALL_HELPERS}; /* The runs that remain. */
static const char *dump_label;
static int instrumented, counting, tracked, forked, input_used, setups;
static int64_t setup_started, repeated_setup_ns;

const struct instrbench_hooks *instrbench_hooks;

/* Batches are cut this finely where garbage must not pile up. */
enum { MOST_BATCHES = 100 };
/* In blocks. A cheap run is always surveyed. A long one has warmed itself up. */
enum { CHEAP_RUN = 100 * 1000, LONG_RUN = 10 * 1000 * 1000 };

static struct progress {
    int64_t warmup, number, runs_done, dumps, began;
    int64_t batch; /* The runs of the batch that is under way, else 0. */
    int64_t last;  /* What a run of the last warm-up batch weighed... */
    int64_t warm_runs, warm_blocks; /* ...and all those that were warm already. */
    long waits_before;
    int64_t profile_size;
    int makes_garbage, always_waits, is_warm, is_traced;
    struct instrbench_clock clock;
    struct instrbench_times times;
} progress;

/* A child starts with a copy of its parent's counts, which must not be added twice. One that is
 * forked outside a run may work for a later one, and cannot begin to count in a signal's handler. */
void instrbench_after_fork(void)
{
    forked = 1;
    if (counting)
        INSTRBENCH_DUMP("inherited");
    else if (left.helpers && !instrbench_is_surveyor)
        INSTRBENCH_START_INSTRUMENTATION();
    else
        INSTRBENCH_STOP_INSTRUMENTATION();
}

static int has_helpers(void)
{
    return left.helpers == INSTRBENCH_ALL_HELPERS || (left.helpers && instrbench_has_children());
}

static long waits_so_far(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

static void track(enum instrbench_moment moment)
{
    if (tracked)
        instrbench_track(moment, instrbench_job_file(""));
}

void instrbench_begin(const struct instrbench_job *job, const char *label)
{
    left = *job;
    dump_label = label;
    setups = 0;
    repeated_setup_ns = 0;
    progress = (struct progress){.warmup = job->warmup, .number = job->number, .always_waits = 1};
    progress.began = instrbench_read_clock(CLOCK_MONOTONIC);
    int is_statement = label[0] == 's'; /* and not "empty" */
    tracked = is_statement && instrbench_track;
    /* Garbage that is freed between counted runs must not pile up into a peak of the heap. */
    left.watched = is_statement && (left.watched || (tracked && instrbench_hooks));
    track(INSTRBENCH_BEFORE_SETUP);
    if (!is_statement) {
        left.helpers = INSTRBENCH_NO_HELPERS;
        progress.is_warm = 1;
        left.rerun_setup &= !left.in_a_row;
    }
    if (left.timed && !is_statement)
        left.number = left.timed = 0;
    if ((progress.is_traced = left.timed && left.survey))
        left.survey = INSTRBENCH_NO_SURVEY;
}

void instrbench_end(void)
{
    INSTRBENCH_STOP_INSTRUMENTATION();
    instrumented = counting = 0;
}

int instrbench_wants_setup(void)
{
    if (instrbench_is_surveyor) {
        input_used = 0;
        return left.number > 0;
    }
    if (left.number == 0) {
        if (left.watched)
            instrbench_report("dumps", progress.dumps, 0);
        if (left.timed) {
            instrbench_report("time", progress.times.cpu, progress.times.wall);
            instrbench_report("timed runs", progress.number, 0);
        }
        instrbench_report(dump_label, repeated_setup_ns, instrbench_has_children());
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

static int is_weighed(int is_counted)
{
    return left.watched && (!is_counted || progress.runs_done == 0);
}

static void start_batch(int64_t *runs, int64_t spare)
{
    int is_counted = runs == &left.number;
    *runs -= progress.batch = batch_size(is_counted, *runs - spare);
    if (is_weighed(is_counted)) {
        progress.waits_before = waits_so_far();
        instrbench_start_weighing();
    }
    track(is_counted ? INSTRBENCH_BEFORE_COUNTED : INSTRBENCH_BEFORE_WARMUP);
}

/* Garbage is looked for outside the count, so that a run pays for freeing its own and no more. */
static int free_garbage(int is_counted)
{
    int steps = left.watched && instrbench_hooks ? instrbench_hooks->find_garbage() : 0;
    if (!steps)
        return 0;
    if (is_counted)
        INSTRBENCH_ZERO();
    instrbench_hooks->free_garbage();
    if (is_counted)
        INSTRBENCH_DUMP("garbage");
    return steps > 1 ? free_garbage(is_counted) : 1;
}

static void weigh_batch(void)
{
    enum { SETTLED = 10 }; /* runs, after which Python has specialised a cheap one */
    int64_t blocks = instrbench_weight(), done = progress.runs_done;
    progress.last = blocks / progress.batch;
    progress.always_waits &= waits_so_far() > progress.waits_before;
    if (done == 0)
        instrbench_report("first run", progress.last, 0);
    if (done == 1 && left.may_shorten && progress.last > LONG_RUN)
        left.warmup = left.warmup ? left.warm_caches : 0;
    if (done >= (progress.last > CHEAP_RUN ? 2 : SETTLED)) {
        progress.warm_runs += progress.batch;
        progress.warm_blocks += blocks;
    }
}

static void review_batch(int was_counted)
{
    if (is_weighed(was_counted))
        weigh_batch();
    if (progress.runs_done == 0 && instrbench_hooks)
        instrbench_hooks->after_first_batch();
    progress.runs_done += progress.batch;
    progress.dumps += was_counted;
    /* Looking would undo what the last warm-up has done for the simulated caches. */
    if (was_counted || left.warmup || !left.warm_caches || progress.makes_garbage)
        progress.makes_garbage |= free_garbage(was_counted);
}

/* Called before the first run that is instrumented. A surveyor returns from it too. */
static void end_warmup(void)
{
    int64_t mean = progress.warm_runs ? progress.warm_blocks / progress.warm_runs : progress.last;
    instrbench_report("warm-up", progress.runs_done + left.warmup, 0);
    instrbench_report("warm runs", progress.last, mean);
    progress.is_warm = 1;

    int is_cheap = progress.last <= CHEAP_RUN && !progress.always_waits;
    if (left.survey == INSTRBENCH_SURVEY_TOO) {
        if (is_cheap || (!progress.always_waits && instrbench_differs(progress.last, mean)))
            instrbench_report("wants survey", 0, 0);
        else
            left.survey = INSTRBENCH_NO_SURVEY;
    }
    int64_t warmup_ns = instrbench_read_clock(CLOCK_MONOTONIC) - progress.began;
    if (left.survey == INSTRBENCH_SURVEY_ONLY)
        instrbench_is_surveyor = 1;
    else if (left.survey || (instrbench_copy_goes_on && INSTRBENCH_IS_UNDER_VALGRIND()))
        instrbench_is_surveyor = instrbench_make_copy();
    if (instrbench_is_surveyor && left.survey)
        instrbench_start_survey(warmup_ns);
}

static long plan_surveyed_run(void)
{
    if (left.rerun_setup && !left.in_a_row && input_used)
        return 0;
    input_used = 1;
    return left.number = left.survey && instrbench_survey_goes_on();
}

static void end_batch(void)
{
    if (counting && left.timed)
        instrbench_stop_clock(&progress.clock, &progress.times);
    int was_counted = counting;
    if (counting) {
        counting = 0;
        INSTRBENCH_CHANGE_OPTION("--trace-children=no");
        INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=yes");
        if (has_helpers())
            instrbench_await_host("after");
    }
    track(was_counted ? INSTRBENCH_AFTER_COUNTED : INSTRBENCH_AFTER_WARMUP);
    if (left.watched)
        review_batch(was_counted);
    if (was_counted)
        track(INSTRBENCH_AFTER_GARBAGE);
    if (was_counted && left.watched && left.number)
        progress.profile_size = instrbench_size_of("profile");
    if (progress.is_traced && left.number == 0)
        left.number = instrbench_further_traced_runs();
    progress.batch = 0;
}

static void start_counting(void)
{
    /* A dump comes before each fork. One that the set-up made must not pass for the run's. */
    if (instrumented && left.watched && instrbench_size_of("profile") != progress.profile_size)
        INSTRBENCH_DUMP("set-up");
    if (has_helpers())
        (instrbench_hooks ? instrbench_hooks->await_host : instrbench_await_host)("before");
    left.rerun_setup &= !left.in_a_row;
    start_batch(&left.number, 0);
    if (!instrumented)
        INSTRBENCH_START_INSTRUMENTATION();
    /* Only the programs that start inside a region are followed, and only they leave a log. */
    INSTRBENCH_CHANGE_OPTION("--trace-children=yes");
    INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=no");
    instrumented = counting = 1;
    if (left.timed)
        instrbench_start_clock(&progress.clock);
}

__attribute__((noinline)) static long plan_batch(void)
{
    if (forked)
        _exit(0);
    if (instrbench_is_surveyor)
        return plan_surveyed_run();
    if (progress.batch)
        end_batch();
    if (setup_started)
        repeated_setup_ns += instrbench_read_clock(CLOCK_MONOTONIC) - setup_started;
    setup_started = 0;
    if (left.number == 0 || (left.rerun_setup && input_used))
        return 0;
    if (!input_used)
        free_garbage(0); /* The set-up's, and the inputs of the run before. */

    if (left.warmup <= left.warm_caches && !progress.is_warm)
        end_warmup();
    input_used = !instrbench_is_surveyor;
    if (instrbench_is_surveyor)
        return plan_surveyed_run();
    if (left.warmup > left.warm_caches) {
        start_batch(&left.warmup, left.warm_caches);
    } else if (left.warmup) {
        /* Simulated caches start empty, so the last warm-up has to be instrumented to fill them. */
        start_batch(&left.warmup, 0);
        INSTRBENCH_START_INSTRUMENTATION();
        instrumented = 1;
    } else {
        start_counting();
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

void instrbench_dump_afterwards(void)
{
    if (left.timed)
        return;
    INSTRBENCH_ZERO();
    nanosleep(&(struct timespec){.tv_nsec = 50 * 1000 * 1000}, 0);
    INSTRBENCH_DUMP("afterwards");
}
