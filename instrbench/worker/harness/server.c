/* The fork loop. It allocates nothing, so every child starts from the same memory. */
#include <alloca.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "instrbench_requests.h"
#include "jobs.h"

enum { MOST_CHILDREN = 4096, PAGE = 4096, REAP_EVERY_MS = 2 };

static char server_folder[1024], events[1100], log_path[1100];
static int requests = -1;
static struct instrbench_job job; /* Job 0 is the server's own start. */
static struct {
    pid_t pid;
    int64_t id;
} children[MOST_CHILDREN];
static int running;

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

void instrbench_open_server(const char *folder)
{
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

/* Valgrind counts blocks for its scheduler, and tells only its log: "scheduler: 1,234 event checks".
 * Unlike a count of instructions, that needs no instrumentation, which is what takes time. */
int64_t instrbench_blocks_run(void)
{
    static const char label[] = "scheduler: ";
    static char text[2048];
    int fd = open(log_path, O_RDONLY);
    if (fd < 0)
        return 0;
    off_t end = lseek(fd, 0, SEEK_END);
    INSTRBENCH_MONITOR("v.info stats");
    ssize_t size = pread(fd, text, sizeof text, end), at = 0;
    close(fd);
    for (size_t matched = 0; at < size && label[matched]; at++)
        matched = text[at] == label[matched] ? matched + 1 : 0;
    int64_t blocks = 0;
    for (; at < size && text[at] != ' '; at++)
        blocks = text[at] == ',' ? blocks : 10 * blocks + (text[at] - '0');
    return blocks;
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

static void await_request(void)
{
    for (;;) {
        struct pollfd ready = {.fd = requests, .events = running < MOST_CHILDREN ? POLLIN : 0};
        int found = poll(&ready, 1, running ? REAP_EVERY_MS : -1);
        reap();
        if (found < 0 && errno != EINTR)
            die("instrbench: poll");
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
    close(requests);
    redirect(STDERR_FILENO, instrbench_job_file("stderr"), O_WRONLY);
    snprintf(log_path, sizeof log_path, "%s/log.%d", server_folder, (int)getpid());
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
