/* Lets a copy of the process finish a test, so that the one that counts never returns to Python.
 *
 * Once counting has begun, Valgrind has to translate all code anew, and the rest of a test with
 * pytest's teardown then takes longer than a small benchmark does. So a copy is made after the first
 * run, which still has its translations. It sleeps until the count is over. */
#include "native.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "jobs.h"

static int must_go_on, wake = -1;
static uint64_t open_at_start;
static pid_t stand_in;

static uint64_t open_descriptors(void)
{
    uint64_t open = 0;
    for (int fd = 0; fd < 64; fd++)
        open |= (uint64_t)(fcntl(fd, F_GETFD) >= 0) << fd;
    return open;
}

/* A copy would have no threads or children, and would fall behind a file or a connection. */
static int can_be_copied(void)
{
    siginfo_t info;
    int has_children = waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
    return !has_children && !instrbench_has_threads() && open_descriptors() == open_at_start;
}

static void await_end(void)
{
    while (waitpid(stand_in, NULL, __WALL) < 0 && errno == EINTR)
        continue;
    stand_in = 0;
}

PyObject *instrbench_expect_more_work(PyObject *module, PyObject *unused)
{
    must_go_on = 1;
    open_at_start = open_descriptors();
    Py_RETURN_NONE;
}

PyObject *instrbench_make_stand_in(PyObject *module, PyObject *unused)
{
    int ends[2];
    int is_under_valgrind = instrbench_blocks_run() > 0;
    if (!is_under_valgrind || !can_be_copied() || pipe2(ends, O_CLOEXEC) < 0)
        Py_RETURN_FALSE;
    /* Unlike fork(), this runs no handlers, and gives a child that the test's wait() cannot see. */
    pid_t pid = (pid_t)syscall(SYS_clone, 0, 0, 0, 0, 0);
    if (pid != 0) {
        close(ends[0]);
        stand_in = pid < 0 ? 0 : pid;
        wake = ends[1];
        Py_RETURN_FALSE;
    }
    close(ends[1]);
    char byte;
    ssize_t got;
    while ((got = read(ends[0], &byte, 1)) < 0 && errno == EINTR)
        continue;
    if (got != 1) /* The process that counts has died. */
        _exit(0);
    close(ends[0]);
    Py_RETURN_TRUE;
}

int instrbench_hand_over(void)
{
    if (!stand_in)
        return !must_go_on;
    if (write(wake, "", 1) != 1)
        return 0;
    instrbench_report("stand-in", 0, 0);
    await_end();
    return 1;
}

void instrbench_dismiss_stand_in(void)
{
    if (stand_in) {
        kill(stand_in, SIGKILL);
        await_end();
    }
    if (wake >= 0)
        close(wake);
    wake = -1;
}
