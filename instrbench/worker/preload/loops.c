/* Preloaded into a benchmark binary of another framework, this runs one benchmark in each process.
 *
 * Every framework reads the clock at both ends of its timed loop, and chooses the iterations from
 * what it reads. So this library answers those readings from a script, which fixes the iterations,
 * and counts, times or tracks what runs between them. All other readings get the true time.
 * frameworks/compiled/harness.py writes the script, and explains its fields. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <time.h>
#include <unistd.h>
#include <unwind.h>

static int (*true_clock)(clockid_t, struct timespec *);
#define clock_gettime true_clock
#include "clock.h"
#undef clock_gettime
#include "instrbench_requests.h"
#include "jobs.h"
#include "rewind.h"
#include "static_program.h"

#define EXPORTED __attribute__((visibility("default")))
#define TOGGLE_COUNTING() instrbench_request(0x43540002, 0) /* for this thread */
#define SECOND 1000000000LL
#define AGES (1000000 * SECOND) /* A loop that takes so long is any framework's last. */

enum role { OTHER, START, PAUSE, END, EITHER, AROUND, IGNORED };
enum { NEAR_WORDS = 128, NEAR_FRAMES = 3, MOST_FRAMES = 48, MOST_ARGUMENTS = 256 };
enum { UNTIMED_SHARE = 50, MOST_WAITS = 80, MOST_SITES = 16 };

/* A file that this process shares with instrbench. The arguments follow the loops. */
static struct script {
    int64_t length, first, counted, stops, threads, unmarked, near, tick, budget, growth, output;
    int64_t same_sites;
    int64_t begun, ended, readings, marked, hidden_pause, stray_reading;
    struct instrbench_times times;
    struct loop {
        int64_t elapsed, skip, blocks, sites;
    } loops[];
} *script;
static const struct instrbench_job *job;

static struct mark {
    uintptr_t role, start, size;
} marks[1 << 14];
static int mark_count;
static uintptr_t lowest = UINTPTR_MAX, highest;

static struct loop beyond = {.elapsed = AGES}, *loop = &beyond;
static int in_loop, finished_threads, running_threads, survey_is_over, is_counting;
static pid_t job_pid;
static __thread __attribute__((tls_model("initial-exec"))) struct thread thread;

static const struct mark *mark_at(uintptr_t address)
{
    for (int i = 0; lowest <= address && address < highest && i < mark_count; i++)
        if (address - marks[i].start < marks[i].size)
            return &marks[i];
    return NULL;
}

/* Unwinding is slow, and most readings can be dismissed by a glance at the top of the stack. */
static int may_be_marked(const uintptr_t *stack)
{
    for (int i = 0; i < NEAR_WORDS; i++) {
        const struct mark *mark = mark_at((stack[i] << 16 >> 16) - 1); /* Arm signs addresses. */
        if (mark && mark->role != AROUND)
            return 1;
    }
    return 0;
}

struct reader {
    enum role role;
    const struct mark *around;
    uintptr_t site; /* A digest of the calls that lead from that function to the clock. */
    int depth;
    pid_t pid;
};

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *state)
{
    struct reader *reader = state;
    const struct mark *mark = mark_at(_Unwind_GetIP(frame) - 1);
    reader->site = 31 * reader->site + _Unwind_GetIP(frame);
    if (mark && mark->role == AROUND)
        reader->around = mark;
    else if (mark && (mark->role != EITHER || (!reader->role && reader->depth <= NEAR_FRAMES)))
        reader->role = mark->role;
    return reader->around || ++reader->depth == MOST_FRAMES ? _URC_END_OF_STACK : _URC_NO_REASON;
}

static int is_weighed(void)
{
    return !job->timed && script->threads == 1 && loop != &beyond && script->begun > script->first;
}

static volatile int is_tracking; /* The tracker is waiting for all other threads to sleep. */
static void track(enum instrbench_moment moment)
{
    if (!instrbench_track)
        return;
    is_tracking = 1;
    instrbench_track(moment, instrbench_job_file(""));
    is_tracking = 0;
}

/* A result that is dropped after the loop, but before the next or the exit, is not retained. */
static int awaits_garbage;
static void end_garbage(void)
{
    if (awaits_garbage)
        track(INSTRBENCH_AFTER_GARBAGE);
    awaits_garbage = 0;
}

static struct instrbench_clock stopwatch;
static int64_t loop_began, waits_before, paused_blocks, set_up_blocks, surveyed_blocks;

static int64_t waits_so_far(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

static void begin_loop(void)
{
    int64_t number = script->begun++;
    loop = number < script->length && !survey_is_over ? &script->loops[number] : &beyond;
    in_loop = 1;
    finished_threads = paused_blocks = loop->sites = 0;
    loop_began = instrbench_read_clock(CLOCK_MONOTONIC);
    waits_before = waits_so_far();
}

/* A survey ends where its next loop would run, pause or wait for too long. Untimed work weighs
 * less, and a slow set-up must not keep it from the five loops that Google Benchmark needs. */
static void review_survey(void)
{
    int64_t waits = waits_so_far() - waits_before; /* Without any, only other load makes it slow. */
    int64_t waited = waits ? instrbench_read_clock(CLOCK_MONOTONIC) - loop_began : 0;
    int64_t blocks = loop->blocks + paused_blocks / UNTIMED_SHARE;
    int64_t set_up = script->begun - script->first > 4 ? set_up_blocks / UNTIMED_SHARE : 0;
    surveyed_blocks += blocks;
    survey_is_over = surveyed_blocks + set_up + blocks * script->growth > script->budget ||
                     waited * script->growth > 20 * SECOND || waits * script->growth >= MOST_WAITS;
}

static void stop_if_done(void)
{
    if (script->stops && !in_loop && (survey_is_over || script->begun == script->length)) {
        end_garbage();
        _exit(0);
    }
}

static void end_loop(void)
{
    in_loop = 0;
    script->ended = script->begun;
    if (script->begun - 1 == script->counted) {
        INSTRBENCH_STOP_INSTRUMENTATION();
        atexit(end_garbage);
    }
    if (script->growth && loop != &beyond && script->begun - 1 > script->first)
        review_survey();
    if (!script->same_sites || script->counted < 0) /* Else the next start must confirm this end. */
        stop_if_done();
}

/* A reading of the benchmark's own is taken for an end. So that end, or the next start, is unusual. */
static void check_site(uintptr_t site)
{
    static uintptr_t start_and_end[2];
    uintptr_t *usual = &start_and_end[thread.running != 0];
    *usual = *usual ? *usual : site;
    script->stray_reading = site != *usual;
    if (script->stray_reading)
        _exit(0);
    stop_if_done();
}

static void follow_children(int yes)
{
    is_counting = yes;
    INSTRBENCH_CHANGE_OPTION(yes ? "--trace-children=yes" : "--trace-children=no");
    INSTRBENCH_CHANGE_OPTION(yes ? "--child-silent-after-fork=no" : "--child-silent-after-fork=yes");
}

/* Processes that were started before a stretch may work for it: see measure/forkserver/helpers.py. */
static void see_to_helpers(const char *moment)
{
    int may_have_some = job->helpers && is_counting && script->threads == 1;
    if (may_have_some && (job->helpers == INSTRBENCH_ALL_HELPERS || instrbench_has_children()))
        instrbench_await_host(moment);
}

/* The heap tracker asks this, to leave out what a thread allocates while its clock stands. */
EXPORTED int instrbench_thread_is_paused(void)
{
    return thread.is_paused;
}

/* A stretch is the part of a loop between two pauses. */
static void start_stretch(enum role role)
{
    int64_t ahead = script->counted - (script->begun - 1);
    thread.running = role;
    thread.is_paused = 0;
    /* Simulated caches start empty, so the loop before has to be instrumented to fill them. */
    if (script->counted >= 0 && ahead >= 0 && ahead <= job->warm_caches)
        INSTRBENCH_START_INSTRUMENTATION();
    if (!running_threads++ && script->begun > script->first) {
        end_garbage();
        if (ahead >= 0)
            track(ahead ? INSTRBENCH_BEFORE_WARMUP : INSTRBENCH_BEFORE_COUNTED);
        if (!ahead)
            follow_children(1);
    }
    see_to_helpers("before");
    if (!ahead)
        INSTRBENCH_DUMP("set-up");
}

static void stop_stretch(const char *label)
{
    thread.running = 0;
    thread.is_paused = 1;
    if (is_counting)
        INSTRBENCH_DUMP(label);
    see_to_helpers("after");
    if (--running_threads || script->begun <= script->first || script->begun - 1 > script->counted)
        return;
    track(is_counting ? INSTRBENCH_AFTER_COUNTED : INSTRBENCH_AFTER_WARMUP);
    awaits_garbage = is_counting;
    follow_children(0);
}

static struct reader opening;

/* criterion's `iter` reads the clock around all its stretches. Its first reading begins a loop,
 * and the one that came last in the loop before ends it. Without marks, the rest come in pairs. */
static enum role role_inside_iter(struct reader reader)
{
    static uintptr_t latest, closing;
    if (reader.around != opening.around || reader.site == opening.site) {
        closing = reader.around == opening.around ? latest : 0;
        opening = reader;
        if (thread.running) /* That was the closing reading. */
            stop_stretch("set-up");
        if (in_loop)
            end_loop();
        begin_loop();
    }
    latest = reader.site;
    if (reader.site == closing)
        return END;
    if (!loop->sites)
        return AROUND;
    return script->marked || !in_loop ? OTHER : thread.running ? PAUSE : EITHER;
}

/* A framework reads the clock at a few places in a loop. Any further place is the benchmark's own. */
static void note_site(uintptr_t site)
{
    static uintptr_t seen[MOST_SITES];
    for (int i = 0; i < loop->sites; i++)
        if (seen[i] == site)
            return;
    if (loop->sites < MOST_SITES)
        seen[loop->sites++] = site;
}

/* Acts on a reading. Returns its role, which is OTHER if it is to get the true time. */
static enum role take(struct reader reader)
{
    static int64_t skipped;
    enum role role = reader.role ? reader.role : script->unmarked;
    script->marked |= role == START;
    if (reader.around && !reader.role && thread.running != START)
        role = role_inside_iter(reader);
    else if (role == EITHER && thread.running)
        role = thread.running == EITHER ? END : OTHER;
    if (role == OTHER || role == IGNORED)
        return OTHER;
    if (reader.pid != job_pid) /* A stray fork has come back to the framework. */
        _exit(0);
    script->readings++;
    if (role == START || role == EITHER) {
        if (!in_loop && script->begun < script->length && skipped++ < script->loops[script->begun].skip)
            return OTHER;
        if (script->same_sites && script->begun)
            check_site(reader.site);
        if (!in_loop)
            begin_loop();
        skipped = thread.has_finished = 0;
        if (!thread.running)
            start_stretch(role);
    } else if (thread.running) {
        if (script->same_sites && script->begun > 1)
            check_site(reader.site);
        stop_stretch("statement");
    }
    note_site(reader.site);
    if (role == END && in_loop && !thread.has_finished++ && ++finished_threads == script->threads)
        end_loop();
    return role == END && reader.around ? OTHER : role;
}

/* Catch2 and divan first measure the clock itself. Steady, long ticks make that quick. */
static int64_t ticked(int64_t now)
{
    static int64_t last;
    return last = now > last + script->tick ? now : last + script->tick;
}

/* Google Benchmark reads two clocks in a row, which gives away a pause that has been inlined. */
static void note_other_reading(clockid_t clock)
{
    int is_cpu = clock == CLOCK_THREAD_CPUTIME_ID || clock == CLOCK_PROCESS_CPUTIME_ID;
    script->hidden_pause |= thread.running && is_cpu && thread.last_clock == CLOCK_MONOTONIC;
    thread.last_clock = clock;
}

/* Results leave out this library's instructions, but not libc's. So libc is only called while
 * counting is off, and the lock is our own. */
__attribute__((noinline)) static enum role look_at_reading(void)
{
    static char is_locked;
    while (__atomic_test_and_set(&is_locked, __ATOMIC_ACQUIRE))
        if (is_tracking)
            usleep(100);
    int was_running = thread.running, was_in_loop = in_loop;
    thread.is_busy = 1;
    TOGGLE_COUNTING();
    if (job->timed && is_counting)
        instrbench_stop_clock(&stopwatch, &script->times);
    int64_t blocks = is_weighed() ? instrbench_weight() : 0;
    struct reader reader = {.depth = guest.entry ? -1 : 0, .pid = getpid()};
    _Unwind_Backtrace(visit, &reader);
    thread.true_time = instrbench_read_clock(CLOCK_MONOTONIC);
    TOGGLE_COUNTING(); /* now, since starting the instrumentation would turn it on */

    if (reader.role != START || !was_running)
        *(was_running ? &loop->blocks : was_in_loop ? &paused_blocks : &set_up_blocks) += blocks;
    enum role role = take(reader);

    TOGGLE_COUNTING();
    if (role && thread.running && is_counting)
        INSTRBENCH_ZERO();
    if (job->timed && is_counting)
        instrbench_start_clock(&stopwatch);
    if (is_weighed())
        instrbench_start_weighing();
    TOGGLE_COUNTING();
    thread.is_busy = 0;
    __atomic_clear(&is_locked, __ATOMIC_RELEASE);
    return role;
}

EXPORTED int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (!true_clock)
        true_clock = dlsym(RTLD_NEXT, "clock_gettime");
    if (!script || thread.is_busy)
        return true_clock(clock, time);
    int is_near = script->near || thread.running == START;
    int is_other = is_near && !may_be_marked(__builtin_frame_address(0));
    enum role role = is_other ? OTHER : look_at_reading();
    int64_t answer = role == END ? (survey_is_over ? AGES : loop->elapsed) : 0;
    /* criterion's loop seems to have begun earlier, and ends at the true time. */
    if (role && opening.around)
        answer = thread.true_time - (loop->sites <= 2 ? loop->elapsed : 0);
    if (role == OTHER) {
        note_other_reading(clock);
        if (!script->tick || script->begun || clock != CLOCK_MONOTONIC)
            return true_clock(clock, time);
        answer = ticked(instrbench_read_clock(clock));
    }
    time->tv_nsec = (answer % SECOND + SECOND) % SECOND;
    time->tv_sec = (answer - time->tv_nsec) / SECOND;
    return 0;
}

/* A forked child starts with a copy of its parent's counts, which must not be added twice. */
void instrbench_after_fork(void)
{
    if (is_counting)
        INSTRBENCH_DUMP("inherited");
    else if (job && job->helpers && script && script->counted >= 0)
        INSTRBENCH_START_INSTRUMENTATION();
    else
        INSTRBENCH_STOP_INSTRUMENTATION();
}

/* Each line holds a role, an address, a size, and the library. For the program that is "-". */
static void read_marks(const char *text)
{
    char path[4096];
    int used;
    for (struct mark *mark = marks; mark < marks + sizeof marks / sizeof *marks; mark++, text += used) {
        if (sscanf(text, "%lu %lu %lu %4095[^\n]%n", &mark->role, &mark->start, &mark->size, path, &used) < 4)
            break;
        struct link_map *object = dlopen(strcmp(path, "-") ? path : NULL, RTLD_LAZY | RTLD_NOLOAD);
        mark->start += guest.entry ? guest.base : object ? object->l_addr : 0;
        lowest = mark->start < lowest ? mark->start : lowest;
        highest = mark->start + mark->size > highest ? mark->start + mark->size : highest;
        mark_count++;
    }
}

static void *map_job_file(const char *name)
{
    int file = open(instrbench_job_file(name), O_RDWR);
    void *content = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return content;
}

/* What libc starts the program with. */
static struct {
    int (*start)(void *main, int argc, char **argv, void *, void *, void *, void *);
    void *main, *init, *fini, *loader_fini, *stack_end;
    char *path, **variables;
} program;

/* Each of the `words` has a space before it, as it may be empty. This does not return. */
static void run_program(void *words)
{
    static char *argv[MOST_ARGUMENTS + 1];
    int argc = 1;
    argv[0] = program.path;
    for (char *word = words; *word && argc < MOST_ARGUMENTS; word += strlen(word) + 1)
        argv[argc++] = word + 1;
    if (guest.entry)
        start_guest(argc, argv, program.variables);
    program.start(program.main, argc, argv, program.init, program.fini, program.loader_fini, program.stack_end);
}

static void run_job(void *unused)
{
    struct script *mapped = map_job_file("script");
    int output = open(instrbench_job_file("output"), O_WRONLY | O_APPEND);
    dup2(output, mapped->output);
    close(output);
    read_marks(map_job_file("marks"));
    track(INSTRBENCH_BEFORE_SETUP);
    script = mapped;
    job_pid = getpid();
    /* Callgrind would give the work of a thread that is waiting by then to the wrong function. And
     * a static program does not tell us when it forks a helper, which must be counted too. */
    if (script->threads > 1 || (guest.entry && script->counted >= 0))
        INSTRBENCH_START_INSTRUMENTATION();
    run_program(&script->loops[script->length]);
}

/* The file `idle` holds arguments with which the program starts its framework, and runs nothing. */
static void translate_framework(void)
{
    char words[1 << 16] = {0};
    int file = open(instrbench_job_file("../idle"), O_RDONLY);
    ssize_t size = read(file, words, sizeof words - 2);
    close(file);
    if (size > 0)
        run_and_rewind(run_program, words, (char *)program.variables);
}

/* The processes are forked here, before the program's own constructors have opened any file. The
 * arguments are `--instrbench-serve FOLDER`, and for a static program those of load_guest too. */
EXPORTED int __libc_start_main(void *main, int argc, char **argv, void *init, void *fini,
                               void *loader_fini, void *stack_end)
{
    program = (__typeof__(program)){dlsym(RTLD_NEXT, "__libc_start_main"), main, init, fini,
                                    loader_fini, stack_end, argv[0], argv + argc + 1};
    if (argc < 3 || strcmp(argv[1], "--instrbench-serve") != 0) /* It may be Valgrind's launcher. */
        return program.start(main, argc, argv, init, fini, loader_fini, stack_end);
    INSTRBENCH_STOP_INSTRUMENTATION();
    follow_children(0);
    char *own = strrchr(getenv("LD_PRELOAD"), ' ');
    if (own)
        *own = 0; /* This library comes last, and is not for the programs that a benchmark starts. */
    /* Else Google Benchmark starts itself again, and a profiler that criterion has is counted. */
    personality(personality(0xffffffff) | ADDR_NO_RANDOMIZE);
    sigset_t profiling;
    sigemptyset(&profiling);
    sigaddset(&profiling, SIGPROF);
    sigprocmask(SIG_BLOCK, &profiling, NULL);

    true_clock = dlsym(RTLD_NEXT, "clock_gettime");
    instrbench_open_server(argv[2]);
    if (argc == 6) {
        guest.our_clock = clock_gettime, guest.our_thread = &thread;
        load_guest(program.path = argv[3], strtoul(argv[4], NULL, 16), strtoul(argv[5], NULL, 16));
    } else if (INSTRBENCH_IS_UNDER_VALGRIND())
        translate_framework();
    job = instrbench_serve(!instrbench_has_threads());
    instrbench_on_aligned_stack(run_job, NULL);
    return 0;
}
