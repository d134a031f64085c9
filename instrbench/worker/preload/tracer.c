/* Runs a program, and lists every path that it or its descendants use. host/tracing.py is the
 * other end. It watches system calls, so it also sees the dynamic loader and static programs.
 *
 * This is a library only because setuptools builds no programs. It takes over the process that it
 * is preloaded into, whose arguments are: the log, the program's own LD_PRELOAD, and the command.
 * Each record of the log is a letter, a thread's id, a space, a text and a NUL. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#define ARCHITECTURE 0 /* Every call is then UNSEEN. */
#endif

enum kind {
    LOOKED = 's',
    OPENED = 'o',
    LISTED = 'l',
    MAPPED = 'm',   /* as code */
    EXECUTED = 'x', /* a program, or its loader */
    FORKED = 'f',   /* The text is the id of the new process or thread. */
    UNSEEN = '?',   /* It may use files in a way that cannot be followed. */
    CONNECTED = 'c' /* never logged: it becomes LOOKED or UNSEEN */
};
enum { NONE = -1, FAILED = 125, GET_SYSCALL_INFO = 0x420e };
enum { OPENAT2 = 437, FACCESSAT2 = 439, IO_URING_SETUP = 425 }; /* Older headers lack these. */

/* Which arguments of a system call are the descriptor of a folder, and a path from there. */
static const struct call {
    int number, kind, folder, path;
} CALLS[] = {
    {NONE, UNSEEN, NONE, NONE}, /* any call of another architecture */
    {SYS_openat, OPENED, 0, 1},
    {OPENAT2, OPENED, 0, 1},
    {SYS_getdents64, LISTED, 0, NONE},
    {SYS_mmap, MAPPED, 4, NONE},
    {SYS_connect, CONNECTED, NONE, 1},
    {SYS_faccessat, LOOKED, 0, 1},
    {FACCESSAT2, LOOKED, 0, 1},
    {SYS_statx, LOOKED, 0, 1},
    {SYS_readlinkat, LOOKED, 0, 1},
    {SYS_execveat, LOOKED, 0, 1},
    {SYS_mkdirat, LOOKED, 0, 1},
    {SYS_unlinkat, LOOKED, 0, 1},
    {SYS_fchmodat, LOOKED, 0, 1},
    {SYS_utimensat, LOOKED, 0, 1},
    {SYS_linkat, OPENED, 0, 1}, /* It can then be read by another name. */
    {SYS_renameat2, OPENED, 0, 1},
    {SYS_execve, LOOKED, NONE, 0},
    {SYS_chdir, LOOKED, NONE, 0},
    {SYS_statfs, LOOKED, NONE, 0},
    {SYS_getxattr, LOOKED, NONE, 0},
    {SYS_lgetxattr, LOOKED, NONE, 0},
    {SYS_listxattr, LOOKED, NONE, 0},
    {SYS_llistxattr, LOOKED, NONE, 0},
    {SYS_inotify_add_watch, LOOKED, NONE, 1},
    {IO_URING_SETUP, UNSEEN, NONE, NONE},
    {SYS_open_by_handle_at, UNSEEN, NONE, NONE},
    {SYS_chroot, UNSEEN, NONE, NONE},
    {SYS_mount, UNSEEN, NONE, NONE},
    {SYS_setns, UNSEEN, NONE, NONE},
#ifdef SYS_newfstatat
    {SYS_newfstatat, LOOKED, 0, 1},
    {SYS_renameat, OPENED, 0, 1},
#endif
#ifdef __x86_64__
    {SYS_open, OPENED, NONE, 0},
    {SYS_creat, OPENED, NONE, 0},
    {SYS_link, OPENED, NONE, 0},
    {SYS_rename, OPENED, NONE, 0},
    {SYS_getdents, LISTED, 0, NONE},
    {SYS_stat, LOOKED, NONE, 0},
    {SYS_lstat, LOOKED, NONE, 0},
    {SYS_access, LOOKED, NONE, 0},
    {SYS_readlink, LOOKED, NONE, 0},
    {SYS_mkdir, LOOKED, NONE, 0},
    {SYS_rmdir, LOOKED, NONE, 0},
    {SYS_unlink, LOOKED, NONE, 0},
    {SYS_chmod, LOOKED, NONE, 0},
#endif
};
enum { CALL_COUNT = sizeof CALLS / sizeof *CALLS };

static int log_file;

static void check(int holds, const char *what)
{
    if (holds)
        return;
    perror(what);
    _exit(FAILED);
}

/* A tracer that ends takes its programs with it, so a log with a gap is never taken for whole. */
static void record(int kind, pid_t thread, const char *text, const char *more)
{
    static char line[3 * PATH_MAX];
    int size = 1 + snprintf(line, sizeof line, "%c%d %s%s", kind, (int)thread, text, more);
    check(write(log_file, line, size) == size, "instrbench: writing the trace");
}

/* Records a path with its links resolved, as far as it exists. They may be gone later. */
static void record_real(int kind, pid_t thread, const char *path)
{
    char start[2 * PATH_MAX], link[32], real[PATH_MAX] = {0};
    int found;
    strcpy(start, path);
    while ((found = open(start[0] ? start : "/", O_PATH)) < 0) {
        check(start[0], "instrbench: resolving a path");
        *strrchr(start, '/') = 0;
    }
    snprintf(link, sizeof link, "/proc/self/fd/%d", found);
    if (readlink(link, real, sizeof real - 1) < 0)
        kind = UNSEEN;
    record(kind, thread, start[0] ? real : "", path + strlen(start));
    close(found);
}

static void record_path(int kind, pid_t thread, int folder, const char *name)
{
    static const char self[] = "/proc/self/";
    char path[2 * PATH_MAX];
    if (strncmp(name, self, sizeof self - 1) == 0)
        sprintf(path, "/proc/%d/%s", thread, name + sizeof self - 1);
    else if (name[0] == '/')
        strcpy(path, name);
    else if (folder == AT_FDCWD)
        sprintf(path, "/proc/%d/cwd/%s", thread, name);
    else
        sprintf(path, "/proc/%d/fd/%d%s%s", thread, folder, name[0] ? "/" : "", name);
    record_real(kind, thread, path);
    /* docs/../data is only found if docs is there. */
    for (char *up = path; (up = strstr(up, "/..")); *up++ = '/') {
        *up = 0;
        record_real(LOOKED, thread, path);
    }
}

static int open_proc(pid_t thread, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", thread, name);
    return open(path, O_RDONLY);
}

static void see_call(pid_t thread)
{
    struct { /* the kernel's ptrace_syscall_info */
        uint64_t unused[4], arguments[6];
        uint32_t index;
    } info = {0};
    if (syscall(SYS_ptrace, GET_SYSCALL_INFO, thread, sizeof info, &info) < 0)
        return record(UNSEEN, thread, "", "");
    struct call call = CALLS[info.index < CALL_COUNT ? info.index : 0];
    int folder = call.folder == NONE ? AT_FDCWD : (int)info.arguments[call.folder];
    if (call.kind == UNSEEN)
        return record(UNSEEN, thread, "", "");
    if (call.path == NONE)
        return record_path(call.kind, thread, folder, "");
    if (!info.arguments[call.path])
        return;

    char name[PATH_MAX] = {0};
    int memory = open_proc(thread, "mem");
    ssize_t size = pread(memory, name, sizeof name - 1, info.arguments[call.path]);
    close(memory);
    sa_family_t family;
    memcpy(&family, name, sizeof family);
    /* What a server answers may come from any file. glibc itself asks local ones, such as nscd. */
    if (size <= 0 || (call.kind == CONNECTED && family != AF_UNIX))
        record(UNSEEN, thread, "", "");
    else if (call.kind == CONNECTED)
        record_path(LOOKED, thread, folder, name + sizeof family);
    else if (name[0]) /* Otherwise it is about a file that is open already. */
        record_path(call.kind, thread, folder, name);
}

/* The kernel maps a new program and its loader without any system call. */
static void see_program(pid_t thread)
{
    FILE *maps = fdopen(open_proc(thread, "maps"), "r");
    if (!maps)
        return record(UNSEEN, thread, "", "");
    for (char line[2 * PATH_MAX], *path; fgets(line, sizeof line, maps);) {
        line[strcspn(line, "\n")] = 0;
        if ((path = strchr(line, '/')))
            record(EXECUTED, thread, path, "");
    }
    fclose(maps);
}

static void follow(void)
{
    int status;
    for (pid_t thread; (thread = waitpid(-1, &status, __WALL)) > 0;) {
        if (!WIFSTOPPED(status))
            continue;
        int event = status >> 16, signal = WSTOPSIG(status);
        unsigned long child = 0;
        char text[32];
        if (event == PTRACE_EVENT_SECCOMP) {
            see_call(thread);
        } else if (event == PTRACE_EVENT_EXEC) {
            see_program(thread);
        } else if (event && event != PTRACE_EVENT_STOP) {
            ptrace(PTRACE_GETEVENTMSG, thread, 0, &child);
            snprintf(text, sizeof text, "%lu", child);
            record(FORKED, thread, text, "");
        }
        int is_suspended = event == PTRACE_EVENT_STOP && signal != SIGTRAP;
        ptrace(is_suspended ? PTRACE_LISTEN : PTRACE_CONT, thread, 0, (long)(event ? 0 : signal));
    }
}

/* The tracer is a grandchild, so that the program keeps this process and has no child to wait for. */
static void start_tracer(void)
{
    enum {
        OPTIONS = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
                  PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL
    };
    pid_t program = getpid(), tracer;
    int ends[2];
    check(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "instrbench: socketpair");
    if (fork() == 0) {
        if (fork() != 0)
            _exit(0);
        close(ends[0]);
        tracer = getpid();
        check(write(ends[1], &tracer, sizeof tracer) > 0 && read(ends[1], &tracer, 1) > 0, "fork");
        check(ptrace(PTRACE_SEIZE, program, 0, OPTIONS) == 0, "instrbench: ptrace");
        record_path(OPENED, program, STDIN_FILENO, "");
        check(write(ends[1], "", 1) > 0, "instrbench: ptrace");
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
            close(fd);
        follow();
        _exit(0);
    }
    close(ends[1]);
    wait(NULL);
    check(read(ends[0], &tracer, sizeof tracer) > 0, "instrbench: fork");
    prctl(PR_SET_PTRACER, tracer); /* Yama otherwise lets only an ancestor trace. */
    check(write(ends[0], "", 1) > 0 && read(ends[0], &tracer, 1) > 0, "instrbench: ptrace");
    close(ends[0]);
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF(test, value, skip_if_so, skip_if_not) \
    BPF_JUMP(BPF_JMP | test | BPF_K, value, skip_if_so, skip_if_not)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

/* Makes the kernel stop at CALLS, with the call's index. All others run at full speed. */
static void filter_calls(void)
{
    enum { FIRST = 9 };
    struct sock_filter steps[FIRST + 2 * CALL_COUNT + 1] = {
        LOAD(arch),
        IF(BPF_JEQ, ARCHITECTURE, 1, 0),
        RETURN(SECCOMP_RET_TRACE),
        LOAD(nr),
        IF(BPF_JEQ, SYS_mmap, 0, 3),
        LOAD(args[2]),
        IF(BPF_JSET, PROT_EXEC, 1, 0),
        RETURN(SECCOMP_RET_ALLOW),
        LOAD(nr),
    };
    struct sock_filter *next = steps + FIRST;
    for (int index = 0; index < CALL_COUNT; index++) {
        *next++ = (struct sock_filter)IF(BPF_JEQ, CALLS[index].number, 0, 1);
        *next++ = (struct sock_filter)RETURN(SECCOMP_RET_TRACE | index);
    }
    *next = (struct sock_filter)RETURN(SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "instrbench: prctl");
    check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0, "instrbench: seccomp");
}

__attribute__((constructor)) static void run_traced(int count, char **arguments)
{
    check(count > 3, "instrbench: the tracer's arguments");
    log_file = open(arguments[1], O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    check(log_file >= 0, arguments[1]);
    if (arguments[2][0])
        setenv("LD_PRELOAD", arguments[2], 1);
    else
        unsetenv("LD_PRELOAD");
    start_tracer();
    filter_calls();
    execvp(arguments[3], arguments + 3);
    check(0, arguments[3]);
}
