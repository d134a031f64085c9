/* The fork loop. It allocates nothing, so every child starts from the same memory. */
#include <alloca.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "instrbench_requests.h"
#include "jobs.h"

enum { MOST_CHILDREN = 4096, PAGE = 4096, REAP_EVERY_MS = 50, DUMP_SIGNAL = 62 };

static char server_folder[1024], events[1100];
static int requests = -1;
static struct instrbench_job job; /* Job 0 is the server's own start. */
static struct {
    pid_t pid;
    int64_t id;
} children[MOST_CHILDREN];
static int running, is_forking_job;
static uint64_t open_at_start;

static void die(const char *what)
{
    perror(what);
    _exit(125);
}

static void redirect(int target, const char *path, int flags)
{
    int fd = open(path, flags);
    if (fd < 0 || dup2(fd, target) < 0)
        die(path);
    close(fd);
}

static void after_fork(void)
{
    if (!is_forking_job)
        instrbench_after_fork();
}

/* measure/forkserver/helpers.py asks a forked helper for its counts before and after each run. */
static void instrbench_dump_helper(int signal)
{
    INSTRBENCH_CHANGE_OPTION("--trace-children=yes");
    INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=no");
    INSTRBENCH_DUMP("helper");
}

void instrbench_open_server(const char *folder)
{
    struct sigaction action = {.sa_handler = instrbench_dump_helper, .sa_flags = SA_RESTART};
    sigaction(DUMP_SIGNAL, &action, 0);
    pthread_atfork(0, 0, after_fork);
    snprintf(server_folder, sizeof server_folder, "%s", folder);
    requests = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 100);
    redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
}

const char *instrbench_job_file(const char *name)
{
    static char path[sizeof server_folder + 64];
    snprintf(path, sizeof path, "%s/%08lx/%s", server_folder, (unsigned long)job.id, name);
    return path;
}

static void select_job(int64_t id)
{
    job.id = id;
    snprintf(events, sizeof events, "%s", instrbench_job_file("events"));
}

/* It also runs while instrumented, where every new line of libc costs time, so it formats nothing. */
void instrbench_report(const char *name, int64_t first, int64_t second)
{
    struct {
        char name[16];
        int64_t first, second;
    } event = {{0}, first, second};
    for (size_t i = 0; i < sizeof event.name - 1 && name[i]; i++)
        event.name[i] = name[i];
    /* A job that was given up has no reader, and perhaps no folder. */
    int fd = open(events, O_RDWR);
    if (fd < 0)
        return;
    if (write(fd, &event, sizeof event) != (ssize_t)sizeof event)
        die("instrbench: reporting");
    close(fd);
}

void instrbench_await_host(const char *name)
{
    char byte;
    int fd = open(instrbench_job_file("resume"), O_RDWR);
    instrbench_report(name, 0, 0);
    while (read(fd, &byte, 1) < 0 && errno == EINTR)
        continue;
    close(fd);
}

static const char *own_file(const char *name)
{
    static char path[sizeof server_folder + 64];
    snprintf(path, sizeof path, "%s/%s.%d", server_folder, name, (int)getpid());
    return path;
}

int64_t instrbench_size_of(const char *file)
{
    struct stat status;
    return stat(own_file(file), &status) == 0 ? status.st_size : 0;
}

/* Valgrind counts blocks for its scheduler, and tells only its log: "scheduler: 1,234 event checks".
 * Both readings are parsed afterwards, so that weighing adds the same few blocks every time. */
static off_t weighing_starts_at;

void instrbench_start_weighing(void)
{
    weighing_starts_at = instrbench_size_of("log");
    INSTRBENCH_MONITOR("v.info stats");
}

int64_t instrbench_weight(void)
{
    INSTRBENCH_MONITOR("v.info stats");
    static const char label[] = " event checks";
    static char text[1 << 16];
    int fd = open(own_file("log"), O_RDONLY);
    ssize_t size = pread(fd, text, sizeof text - 1, weighing_starts_at);
    close(fd);
    text[size < 0 ? 0 : size] = 0;

    int64_t readings[2] = {0, 0};
    char *at = text;
    for (int i = 0; i < 2 && (at = strstr(at + 1, label)); i++) {
        int64_t unit = 1;
        for (char *digit = at - 1; *digit != ' '; digit--)
            if (*digit != ',') {
                readings[i] += unit * (*digit - '0');
                unit *= 10;
            }
    }
    return readings[1] ? readings[1] - readings[0] : 0;
}

int instrbench_has_threads(void)
{
    struct stat tasks; /* A folder has two links, and one more for each folder in it. */
    return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink > 3;
}

int instrbench_has_children(void)
{
    siginfo_t info;
    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static uint64_t open_descriptors(void)
{
    uint64_t open = 0;
    for (int fd = 0; fd < 64; fd++)
        open |= (uint64_t)(fcntl(fd, F_GETFD) >= 0) << fd;
    return open;
}

int instrbench_has_opened_files(void)
{
    return open_descriptors() != open_at_start;
}

static void reap(void)
{
    for (int i = running - 1; i >= 0; i--) {
        int status;
        if (waitpid(children[i].pid, &status, WNOHANG) != children[i].pid)
            continue;
        select_job(children[i].id);
        instrbench_report("status", WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status), 0);
        children[i] = children[--running];
    }
}

/* A child's end interrupts poll(). The timeout is for one that comes just before it. */
static void interrupt_poll(int signal) {}

static void await_request(void)
{
    for (;;) {
        struct pollfd ready = {.fd = requests, .events = running < MOST_CHILDREN ? POLLIN : 0};
        int found = poll(&ready, 1, running ? REAP_EVERY_MS : -1);
        if (found < 0 && errno != EINTR)
            die("instrbench: poll");
        reap();
        if (found > 0)
            break;
    }
    if (read(requests, &job, sizeof job) != (ssize_t)sizeof job)
        _exit(0);
    select_job(job.id);
}

const struct instrbench_job *instrbench_serve(int may_fork)
{
    INSTRBENCH_ZERO(); /* Or each copy that never counts would write out the loader's work. */
    select_job(0);
    instrbench_report("ready", may_fork, 0);
    redirect(STDERR_FILENO, "/dev/null", O_WRONLY);
    INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=no");
    struct sigaction action = {.sa_handler = interrupt_poll, .sa_flags = SA_RESTART}, users;
    sigaction(SIGCHLD, may_fork ? &action : 0, &users);
    is_forking_job = 1;
    for (;;) {
        await_request();
        pid_t pid = may_fork ? fork() : 0;
        if (pid == 0)
            break;
        if (pid < 0) {
            instrbench_report("unforked", errno, 0);
            continue;
        }
        children[running].pid = pid;
        children[running++].id = job.id;
    }
    INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=yes");
    sigaction(SIGCHLD, &users, 0);
    close(requests);
    redirect(STDERR_FILENO, instrbench_job_file("stderr"), O_WRONLY);
    is_forking_job = 0;
    open_at_start = open_descriptors(); /* Only now: Valgrind opens a log in each child. */
    instrbench_report("pid", getpid(), 0);
    return &job;
}

void instrbench_on_aligned_stack(void (*function)(void *), void *argument)
{
    char *padding = alloca((uintptr_t)__builtin_frame_address(0) % PAGE + PAGE);
    keep(padding);
    function(argument);
    keep(padding);
}
