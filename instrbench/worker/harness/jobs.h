/* The fork server and the counted region, shared by the Python worker and compiled benchmarks.
 * measure/forkserver/server.py is the other end. */
#ifndef INSTRBENCH_JOBS_H
#define INSTRBENCH_JOBS_H

#include <stdint.h>

/* One request, as it arrives on standard input. */
struct instrbench_job {
    int64_t id, number, warmup, rerun_setup, warm_caches;
    int64_t watched;     /* Whether to weigh the runs and free their garbage. */
    int64_t may_shorten; /* Whether a very long statement may end its warm-up early. */
    int64_t timed;       /* Whether it runs natively, and reports the time of the counted runs. */
};

/* Takes over standard input. Each job has a folder named after its id under `folder`. */
void instrbench_open_server(const char *folder);

/* Reports that the server is ready, then forks once per request and returns in each child.
 * Without `may_fork` it serves one request, in this process. */
const struct instrbench_job *instrbench_serve(int may_fork);

/* The path of a file in the current job's folder, valid until the next call. */
const char *instrbench_job_file(const char *name);

/* Sends an event of the current job: a name of up to 15 characters, and two numbers. */
void instrbench_report(const char *name, int64_t first, int64_t second);

/* How many blocks of code Valgrind has run in this process, counted or not. 0 outside Valgrind. */
int64_t instrbench_blocks_run(void);

/* Calls `function` on a page-aligned stack: string routines take other paths near a page's end. */
void instrbench_on_aligned_stack(void (*function)(void *), void *argument);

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

/* For a language with a cycle collector. In a watched job these are called between batches. */
struct instrbench_hooks {
    int (*find_garbage)(void); /* Returns whether there is any. It is never counted. */
    void (*free_garbage)(void);
    void (*after_first_batch)(void);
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
int instrbench_has_threads(void);
void instrbench_dump_afterwards(void);

#endif
