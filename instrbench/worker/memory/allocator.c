/* Stands in front of libc's allocator, or whichever library provides malloc.
 *
 * The lock is held across the real call, so that no other thread gets an address before it has been
 * noted as free, and so that an allocator that calls another counts once. */
#include "tracker.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Runtimes map smaller pieces for their own needs, as Python does for its frames. */
enum { SMALLEST_MAPPING = 64 << 10 };

EXPORTED void *instrbench_noted(int entered, void *block, size_t size)
{
    if (entered) {
        int saved_errno = errno;
        instrbench_allocated(block, size);
        instrbench_leave();
        errno = saved_errno;
    }
    return block;
}

/* Defines a function that calls libc's function of its name, and counts a block of `size`. */
#define COUNTED(name, parameters, ...)                                                            \
    EXPORTED void *name parameters                                                                \
    {                                                                                             \
        __auto_type next = NEXT(name);                                                            \
        int entered = instrbench_enter();                                                         \
        return instrbench_noted(entered, next(__VA_ARGS__), size);                                \
    }

COUNTED(malloc, (size_t size), size)
COUNTED(valloc, (size_t size), size)
COUNTED(pvalloc, (size_t size), size)
COUNTED(memalign, (size_t alignment, size_t size), alignment, size)
COUNTED(aligned_alloc, (size_t alignment, size_t size), alignment, size)

EXPORTED void *calloc(size_t count, size_t each)
{
    /* Before glibc 2.34 dlsym calls calloc, and does without if that fails. */
    static __typeof__(calloc) *next;
    static volatile int finding;
    if (!next && !finding) {
        finding = 1;
        next = dlsym(RTLD_NEXT, "calloc");
    }
    if (!next)
        return NULL;
    int entered = instrbench_enter();
    return instrbench_noted(entered, next(count, each), count * each);
}

EXPORTED void *realloc(void *old, size_t size)
{
    __auto_type next = NEXT(realloc);
    int entered = instrbench_enter();
    void *block = next(old, size);
    if (entered && (block || size == 0))
        instrbench_freed(old);
    return instrbench_noted(entered, block, size);
}

EXPORTED void free(void *block)
{
    if (!block)
        return;
    __auto_type next = NEXT(free);
    int entered = instrbench_enter();
    next(block);
    if (entered) {
        instrbench_freed(block);
        instrbench_leave();
    }
}

EXPORTED int posix_memalign(void **block, size_t alignment, size_t size)
{
    __auto_type next = NEXT(posix_memalign);
    int entered = instrbench_enter(), error = next(block, alignment, size);
    instrbench_noted(entered, error ? NULL : *block, size);
    return error;
}

/* Memory that the program maps for itself is no allocation, but the sign of an unseen allocator. */
EXPORTED void *mmap(void *at, size_t size, int protection, int flags, int file, off_t offset)
{
    int is_heap = (flags & (MAP_ANONYMOUS | MAP_STACK)) == MAP_ANONYMOUS && protection & PROT_WRITE;
    if (is_heap && size >= SMALLEST_MAPPING && instrbench_enter()) {
        note_mapping(size);
        instrbench_leave();
    }
    return (void *)syscall(SYS_mmap, at, size, protection, flags, file, offset);
}

EXPORTED __typeof__(mmap64) mmap64 __attribute__((alias("mmap")));
