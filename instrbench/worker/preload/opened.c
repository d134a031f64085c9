/* Preloaded into the dry run of a worker's imports, never into a count. It lists the files that C
 * code opens to read, which Python's audit hooks do not see: a change to one makes a worker stale.
 * The paths go to the file $INSTRBENCH_OPENED, each followed by a NUL. */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#define ALIAS(of) __attribute__((alias(#of)))

static void list(const char *path)
{
    const char *name = getenv("INSTRBENCH_OPENED");
    int file = name ? syscall(SYS_openat, AT_FDCWD, name, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (file < 0)
        return;
    syscall(SYS_write, file, path, strlen(path) + 1);
    close(file);
}

/* The name as given shows a file that was missing, or a link that is moved. The descriptor's shows
 * the file itself, whichever folder the name started from. */
static void note(int folder, const char *path, int opened)
{
    int error = errno;
    char link[32], real[PATH_MAX] = {0};
    if (error != EFAULT && (folder == AT_FDCWD || path[0] == '/'))
        list(path);
    snprintf(link, sizeof link, "/proc/self/fd/%d", opened);
    if (opened >= 0 && readlink(link, real, sizeof real - 1) > 0)
        list(real);
    errno = error;
}

static int open_and_note(int folder, const char *path, int flags, mode_t mode)
{
    int opened = syscall(SYS_openat, folder, path, flags, mode);
    if ((flags & O_ACCMODE) != O_WRONLY && !(flags & (O_TRUNC | O_EXCL | O_DIRECTORY)))
        note(folder, path, opened);
    return opened;
}

/* Where no mode was passed, the kernel ignores what is read in its place. */
int openat(int folder, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return open_and_note(folder, path, flags, mode);
}

int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return open_and_note(AT_FDCWD, path, flags, mode);
}

/* Fortified builds call this. */
int __open_2(const char *path, int flags) { return open_and_note(AT_FDCWD, path, flags, 0); }

FILE *fopen(const char *path, const char *mode)
{
    FILE *file = ((__typeof__(fopen) *)dlsym(RTLD_NEXT, "fopen"))(path, mode);
    if (mode[0] == 'r')
        note(AT_FDCWD, path, file ? fileno(file) : -1);
    return file;
}

int openat64(int, const char *, int, ...) ALIAS(openat);
int open64(const char *, int, ...) ALIAS(open);
int __open64_2(const char *, int) ALIAS(__open_2);
FILE *fopen64(const char *, const char *) ALIAS(fopen);
