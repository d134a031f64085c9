/* Removes what a forked child inherits from the history of its worker, apart from Python's objects. */
#include "native.h"

#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <stdint.h>
#include <sys/stat.h>
#include <unistd.h>

#include "instrbench.h"

#ifdef __GLIBC__
#if !__GLIBC_PREREQ(2, 33)
#define mallinfo2 mallinfo
#endif

enum { MIB = 1 << 20, LARGEST_CACHED = 1032, CACHED_OF_EACH = 8, ALIGNMENT = 16 * MIB };

/* Allocates, and never frees, until a block of this size comes from the top of the heap. */
static uintptr_t use_up(size_t size, uintptr_t top, size_t free_bytes)
{
    uintptr_t block = 0;
    for (size_t left = free_bytes / size + 2 * CACHED_OF_EACH; left; left--) {
        void *taken = malloc(size);
        keep(taken);
        if ((block = (uintptr_t)taken) - top < 256 * MIB)
            break;
    }
    return block;
}

/* What malloc costs depends on which free blocks it has. Afterwards it has none, and its next block
 * starts at a round address. */
void instrbench_drain_malloc(void)
{
    struct mallinfo2 before = mallinfo2();
    if (!before.arena) /* Another allocator has replaced glibc's. */
        return;
    /* glibc adapts these to its history. This is where a program that runs for long ends up. The
     * padding is only address space, and keeps the heap in one piece. */
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
    mallopt(M_TOP_PAD, 512 * MIB);

    /* No free block is this large, so the heap's top follows it. */
    size_t free_bytes = before.fordblks, larger = free_bytes + MIB;
    mallopt(M_MMAP_MAX, 0);
    uintptr_t top = (uintptr_t)malloc(larger) + larger, last = 0;
    mallopt(M_MMAP_MAX, 65536);
    /* Splitting a block and refilling the thread's cache can leave some for a second round. */
    for (int round = 0; round < 2; round++) {
        for (size_t size = MIB; size > LARGEST_CACHED; size /= 2)
            use_up(size, top, free_bytes);
        for (int size = LARGEST_CACHED; size > 16; size -= 16)
            last = use_up((size_t)size, top, free_bytes);
    }
    /* That last block took 32 bytes, and each block has 8 more than it was asked for. */
    void *padding = malloc(ALIGNMENT + (-(last + 32) % ALIGNMENT) - 8);
    keep(padding);
}
#else
void instrbench_drain_malloc(void) {}
#endif

/* A fork shares its parent's position in each open file, so one benchmark that reads a file would
 * leave it at the end for all that follow. This gives the process positions of its own. */
PyObject *instrbench_reopen_files(PyObject *module, PyObject *unused)
{
    for (int fd = 3; fd < 100; fd++) {
        struct stat status;
        int flags = fcntl(fd, F_GETFL);
        if (flags < 0 || (flags & O_ACCMODE) == O_WRONLY || fstat(fd, &status) < 0 ||
            !S_ISREG(status.st_mode))
            continue;
        char path[32];
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        int own = open(path, flags & (O_ACCMODE | O_APPEND));
        if (own < 0)
            continue;
        lseek(own, lseek(fd, 0, SEEK_CUR), SEEK_SET);
        dup3(own, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
        close(own);
    }
    Py_RETURN_NONE;
}
