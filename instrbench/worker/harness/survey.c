/* The survey: up to a thousand further runs, which show whether the counted run is a typical one.
 *
 * They are weighed and not counted, which is ten times faster. A copy of the process makes them, so
 * they cannot move the count. That copy also finishes a test: once counting has begun Valgrind has to
 * translate all code anew, and pytest's teardown would then take longer than a small benchmark. */

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"
#include "instrbench_requests.h"
#include "jobs.h"

int instrbench_is_surveyor, instrbench_copy_goes_on;

static pid_t copy;
static int wake = -1;
static char is_copy, finishes_job;

int instrbench_make_copy(void)
{
    /* A copy would have no threads or children, and would fall behind a file or a connection. */
    int ends[2];
    if (instrbench_has_threads() || instrbench_has_children() || instrbench_has_opened_files() ||
        syscall(SYS_pipe2, ends, O_CLOEXEC) < 0)
        return 0;
    /* Unlike fork(), this runs no handlers, and gives a child that the user's wait() cannot see. */
    INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=no"); /* It weighs by its log. */
    pid_t pid = (pid_t)syscall(SYS_clone, 0, 0, 0, 0, 0);
    INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=yes");
    close(ends[pid == 0]);
    if (pid != 0) {
        wake = ends[1];
        if ((copy = pid) > 0)
            instrbench_report("copy", pid, 0);
        return 0;
    }
    ssize_t got;
    while ((got = read(ends[0], &finishes_job, 1)) < 0 && errno == EINTR)
        continue;
    if (got != 1) /* The process that counts has failed. */
        _exit(0);
    close(ends[0]);
    return is_copy = 1;
}

int instrbench_wake_copy(int may_finish)
{
    char finish = may_finish && instrbench_copy_goes_on;
    if (copy <= 0 || write(wake, &finish, 1) != 1)
        return 0;
    close(wake);
    if (finish)
        instrbench_report("stand-in", 0, 0);
    while (waitpid(copy, 0, __WALL) < 0 && errno == EINTR)
        continue;
    copy = 0;
    return finish;
}

/* The runs are weighed in steps that end at these totals. Those from 10 on are the possible windows. */
static const int STEPS[] = {0, 1, 3, 10, 20, 50, 100, 200, 500, 1000};
enum { LAST_STEP = sizeof STEPS / sizeof *STEPS - 1, LEAST_SECONDS = 3 };
/* What to spend on runs that look alike. Those that are seen to differ get ten times as much. The
 * time only bounds runs that work in the kernel, where there are no blocks. */
enum { MOST_BLOCKS = 1000 * 1000, MOST_CPU_NS = 250 * 1000 * 1000 };

static struct {
    int step, runs_left;
    int64_t counted;  /* What the twin of the counted run weighs. It is no part of any step. */
    int64_t usual;    /* One run after it. */
    int64_t overhead; /* Of weighing a step. */
    int64_t total, cpu_before;
    struct sigaction alarm_before;
} survey;

int instrbench_differs(double usual, double mean)
{
    return __builtin_fabs(mean - usual) > usual / 200 + 1;
}

void instrbench_start_survey(int64_t warmup_ns)
{
    /* A run may wait for ever for input that the one before it took. What was reported stands. */
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = SIG_DFL}, &survey.alarm_before);
    unsigned seconds = LEAST_SECONDS + (unsigned)(3 * warmup_ns / 1000000000);
    alarm(seconds);
    survey.cpu_before = instrbench_read_clock(CLOCK_PROCESS_CPUTIME_ID);
    survey.step = -1;
    survey.runs_left = 1;
    instrbench_report("surveying", seconds, 0);
}

/* Adds a step that weighed `blocks`, and returns whether the next one is worth its cost. */
static int add_step(int64_t blocks)
{
    int runs = STEPS[survey.step];
    if (runs == 0) {
        survey.counted = blocks;
        return 1;
    }
    if (runs == 3) { /* Two runs less one run is a run without the overhead. */
        survey.usual = blocks - survey.total;
        survey.overhead = survey.total - survey.usual;
        survey.total = survey.usual;
        instrbench_report("usual run", survey.usual, survey.counted);
    }
    survey.total += blocks - survey.overhead;
    if (runs < 10)
        return 1;
    instrbench_report("survey", runs, survey.total);
    if (survey.step == LAST_STEP)
        return 0;
    int64_t cpu = instrbench_read_clock(CLOCK_PROCESS_CPUTIME_ID) - survey.cpu_before;
    double growth = (double)STEPS[survey.step + 1] / runs;
    double share = instrbench_differs(survey.usual, (double)survey.total / runs) ? 10 : 1;
    return growth * survey.total <= share * MOST_BLOCKS && growth * cpu <= share * MOST_CPU_NS;
}

int instrbench_survey_goes_on(void)
{
    if (--survey.runs_left)
        return 1;
    if (survey.step >= 0 && !add_step(instrbench_weight()))
        return 0;
    survey.step++;
    survey.runs_left = survey.step ? STEPS[survey.step] - STEPS[survey.step - 1] : 1;
    instrbench_start_weighing();
    return 1;
}

void instrbench_end_survey(void)
{
    if (!(is_copy ? finishes_job : instrbench_copy_goes_on))
        _exit(0);
    if (survey.cpu_before) {
        alarm(0);
        sigaction(SIGALRM, &survey.alarm_before, 0);
    }
}

/* A trace makes a survey's runs natively, since a late one may read a file. Nothing can be weighed
 * there, so it takes every step that would fit the larger budget if all its blocks were slow. */
int instrbench_further_traced_runs(void)
{
    enum { SLOW_BLOCK_NS = 10 };
    static int runs, step;
    static int64_t user_before, cpu_before, deadline;
    struct rusage own;
    getrusage(RUSAGE_SELF, &own);
    int64_t user = own.ru_utime.tv_sec * 1000000000LL + own.ru_utime.tv_usec * 1000LL;
    user += instrbench_read_children(); /* Runs that wait for a child are not surveyed. */
    int64_t cpu = instrbench_read_clock(CLOCK_PROCESS_CPUTIME_ID);
    int64_t now = instrbench_read_clock(CLOCK_MONOTONIC);
    if (runs == 0)
        user_before = user, cpu_before = cpu, deadline = now + LEAST_SECONDS * 1000000000LL;
    if (runs >= 10 && (runs == STEPS[LAST_STEP] || now > deadline))
        return 0;
    if (runs == STEPS[step] && STEPS[++step] > 10) {
        double growth = (double)STEPS[step] / runs;
        if (growth * (user - user_before) > 10.0 * MOST_BLOCKS * SLOW_BLOCK_NS ||
            growth * (cpu - cpu_before) > 10.0 * MOST_CPU_NS)
            return 0;
    }
    int more = 1 + runs / 4; /* So the deadline is missed by a quarter at most. */
    more = more < STEPS[step] - runs ? more : STEPS[step] - runs;
    runs += more;
    return more;
}
