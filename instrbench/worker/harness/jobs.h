/* The fork server and the counted region, shared by the Python worker and compiled benchmarks.
 * measure/forkserver/server.py is the other end. */
#ifndef INSTRBENCH_JOBS_H
#define INSTRBENCH_JOBS_H

#include <stdint.h>

enum instrbench_survey { INSTRBENCH_NO_SURVEY, INSTRBENCH_SURVEY_TOO, INSTRBENCH_SURVEY_ONLY };
enum instrbench_helpers { INSTRBENCH_NO_HELPERS, INSTRBENCH_OWN_HELPERS, INSTRBENCH_ALL_HELPERS };

/* One request, as it arrives on standard input. */
struct instrbench_job {
    int64_t id, number, warmup, rerun_setup, warm_caches;
    int64_t in_a_row;    /* Whether the counted runs share one set-up, even with `rerun_setup`. */
    int64_t watched;     /* Whether to weigh the runs and free their garbage. */
    int64_t may_shorten; /* Whether a very long statement may end its warm-up early. */
    int64_t timed;       /* Whether it runs natively, and reports the time of the counted runs. */
    int64_t survey;      /* Whether to look for later runs that differ: see survey.c. */
    int64_t helpers;     /* Whose forked processes to count: nobody's, the job's, the server's too. */
};

/* server.c */

/* Takes over standard input. Each job has a folder named after its id under `folder`. */
void instrbench_open_server(const char *folder);

/* Reports that the server is ready, then forks once per request and returns in each child.
 * Without `may_fork` it serves one request, in this process. */
const struct instrbench_job *instrbench_serve(int may_fork);

/* The path of a file in the current job's folder, valid until the next call. */
const char *instrbench_job_file(const char *name);

/* Sends an event of the current job: a name of up to 15 characters, and two numbers. */
void instrbench_report(const char *name, int64_t first, int64_t second);

/* Sends an event, and waits until instrbench has acted on it. */
void instrbench_await_host(const char *name);

/* The size of this process's "log" or "profile". */
int64_t instrbench_size_of(const char *file);

/* Weighs the code between these two calls in Valgrind's blocks, which are counted even where
 * instructions are not. A block is about five instructions. Outside Valgrind all weighs 0. */
void instrbench_start_weighing(void);
int64_t instrbench_weight(void);

int instrbench_has_threads(void);
int instrbench_has_children(void);
int instrbench_has_opened_files(void); /* that are still open, since the job began */

/* Calls `function` on a page-aligned stack: string routines take other paths near a page's end. */
void instrbench_on_aligned_stack(void (*function)(void *), void *argument);

/* region.c */

/* A statement is driven like this, and its counted runs are dumped under `label`:
 *
 *     instrbench_begin(job, label);
 *     while (instrbench_wants_setup()) {
 *         set-up
 *         while ((runs = instrbench_next_batch()))
 *             do statement while (--runs);
 *     }
 */
void instrbench_begin(const struct instrbench_job *job, const char *label);
int instrbench_wants_setup(void);
long instrbench_next_batch(void);

/* Stops counting, for a process that goes on working after its statement. */
void instrbench_end(void);

/* Call in the child of any fork but a job's own. */
void instrbench_after_fork(void);

/* For Python. In a watched job these are called between batches. */
struct instrbench_hooks {
    int (*find_garbage)(void); /* Returns in how many steps it is freed. Never counted. */
    void (*free_garbage)(void);
    void (*after_first_batch)(void);
    void (*await_host)(const char *name); /* It lets other threads run meanwhile. */
};
extern const struct instrbench_hooks *instrbench_hooks;

/* The memory pass preloads a library that has this function. Otherwise it is null. */
enum instrbench_moment {
    INSTRBENCH_BEFORE_SETUP,
    INSTRBENCH_BEFORE_WARMUP,
    INSTRBENCH_AFTER_WARMUP,
    INSTRBENCH_BEFORE_COUNTED,
    INSTRBENCH_AFTER_COUNTED,
    INSTRBENCH_AFTER_GARBAGE, /* that the counted runs left */
};
__attribute__((weak, visibility("default"))) void instrbench_track(enum instrbench_moment,
                                                                   const char *job_folder);

/* Threads that go on working when the statement has returned are left out of its count. This lets
 * them run for a moment, and dumps what they did. */
void instrbench_dump_afterwards(void);

/* survey.c */

extern int instrbench_is_surveyor;  /* Whether this process makes the runs that are not counted. */
extern int instrbench_copy_goes_on; /* Set it to have a copy finish the job, survey or not. */

/* Makes a sleeping copy of this process, if that is safe. Returns 1 in the copy, once it is woken. */
int instrbench_make_copy(void);

/* Wakes the copy, and waits for its end. Returns whether it has also finished the job, which it
 * does only if it `may_finish`. */
int instrbench_wake_copy(int may_finish);

/* `instrbench_survey_goes_on` comes before each run of a survey. `instrbench_end_survey` returns
 * only in a process that has to finish the job. */
void instrbench_start_survey(int64_t warmup_ns);
int instrbench_survey_goes_on(void);
void instrbench_end_survey(void);

/* Called when a native job with `survey` has made its runs. Returns how many more to make. */
int instrbench_further_traced_runs(void);

/* Whether runs that weigh `mean` on average differ from one that weighs `usual`. */
int instrbench_differs(double usual, double mean);

#endif
