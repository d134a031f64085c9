/* The tracker's lock, and the turns that threads take so that a peak is the same every time.
 *
 * One thread at a time may allocate or free. It keeps its turn until all threads sleep, have ended or
 * wait here. Then the oldest of those that wait goes on. That is one of the orders in which the
 * program could really run, and it does not depend on the machine's cores or load.
 *
 * System calls are made directly: libc's wrappers may allocate, or cancel the thread. */
#include "tracker.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Threads run freely from the moment that one of these is passed. A thread that spins until another
 * has allocated looks like one that works. The seconds are of the process's CPU time. */
enum { MOST_TURNS = 20000, MOST_SILENT_SECONDS = 1, MOST_SECONDS = 20 };

struct waiter {
    int thread, rank;
    struct waiter *next;
};

static pthread_t owner; /* of the lock. Unlike a thread's id, this lasts through a fork. */
static int turn, turns, given_up;
static unsigned long calls;
static struct waiter *waiters;

/* The id of a thread's clock is made from its own, so this needs no system call. A variable for
 * each thread would make glibc allocate more for every thread that is started. */
static int this_thread(void)
{
    clockid_t clock;
    pthread_getcpuclockid(pthread_self(), &clock);
    return ~(clock >> 3);
}

int lock(void)
{
    pthread_t thread = pthread_self(), holder = 0;
    while (!__atomic_compare_exchange_n(&owner, &holder, thread, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
        if (holder == thread)
            return 0;
        holder = 0;
        sched_yield();
    }
    return 1;
}

void unlock(void)
{
    __atomic_store_n(&owner, 0, __ATOMIC_RELEASE);
}

static int is_waiting(int thread)
{
    struct waiter *waiter = waiters;
    while (waiter && waiter->thread != thread)
        waiter = waiter->next;
    return waiter != NULL;
}

/* 4321 (its name) R 1 ... */
static int is_running(int tasks, const char *thread)
{
    char path[NAME_MAX + 8], status[64] = "";
    snprintf(path, sizeof path, "%s/stat", thread);
    int file = syscall(SYS_openat, tasks, path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    syscall(SYS_read, file, status, sizeof status - 4);
    syscall(SYS_close, file);
    const char *name_end = strrchr(status, ')');
    return name_end && (name_end[2] == 'R' || name_end[2] == 'D');
}

static int others_rest(void)
{
    static char listing[4096] __attribute__((aligned(8)));
    int tasks = syscall(SYS_openat, AT_FDCWD, "/proc/self/task", O_RDONLY | O_CLOEXEC), resting = 1;
    for (long size; resting && (size = syscall(SYS_getdents64, tasks, listing, sizeof listing)) > 0;) {
        for (long at = 0; resting && at < size;) {
            struct dirent64 *task = (struct dirent64 *)(listing + at);
            int thread = atoi(task->d_name);
            resting = !thread || is_waiting(thread) || !is_running(tasks, task->d_name);
            at += task->d_reclen;
        }
    }
    syscall(SYS_close, tasks);
    return resting;
}

static int may_go_on(const struct waiter *me)
{
    for (struct waiter *other = waiters; other; other = other->next)
        if (other->rank < me->rank)
            return 0;
    /* Twice, since a thread that was seen asleep may be woken by one that is seen later. */
    return others_rest() && others_rest();
}

static double cpu_seconds(void)
{
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void pause_unlocked(long tries)
{
    unlock();
    struct timespec nap = {.tv_nsec = tries < 200 ? 5000 * tries : 1000000};
    if (tries < 4)
        sched_yield();
    else
        syscall(SYS_nanosleep, &nap, NULL);
    lock();
}

static void wait_for_turn(int rank)
{
    int saved_errno = errno;
    struct waiter me = {this_thread(), rank, waiters};
    waiters = &me;
    double began = cpu_seconds(), last_call = began;
    for (long tries = 0; !given_up && !may_go_on(&me); tries++) {
        unsigned long calls_before = calls;
        pause_unlocked(tries);
        double now = cpu_seconds();
        last_call = calls == calls_before ? last_call : now;
        given_up |= now - last_call > MOST_SILENT_SECONDS || now - began > MOST_SECONDS;
    }
    struct waiter **link = &waiters;
    while (*link != &me)
        link = &(*link)->next;
    *link = me.next;
    errno = saved_errno;
}

void take_turn(void)
{
    int thread = this_thread();
    if (turn && turn != thread) {
        wait_for_turn(thread);
        given_up |= ++turns > MOST_TURNS;
        if (given_up)
            record->flags |= RACED;
    }
    turn = thread;
    calls++;
}

void let_others_finish(void)
{
    wait_for_turn(INT_MAX);
    turn = this_thread();
}

void forget_threads(void)
{
    turn = 0;
    waiters = NULL;
}
