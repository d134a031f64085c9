/* The fresh heap: size-class free lists at a fixed address, for Python's objects.
 *
 * What CPython's own allocator costs, and the addresses that it gives, depend on everything that the
 * process did before. This one starts empty in each benchmark. Blocks from before, and large ones,
 * stay with the old allocator. The global interpreter lock guards it.
 *
 * These functions' instructions are in users' counts: tests/worker/test_pinned_counts.py holds them. */
#include "native.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

/* Inside the range that Valgrind leaves to its client, and far above what that maps by itself. */
#define BASE ((uintptr_t)32 << 30)
#define SIZE ((uintptr_t)4 << 30)

enum {
    CHUNK = 1 << 16,
    STEP = 16,          /* Up to SMALL, classes are this far apart... */
    SMALL = 512,
    LARGEST = 2 << 20,  /* ...and from there to here, four to each doubling. */
    SMALL_CLASSES = SMALL / STEP + 1,
    CLASSES = SMALL_CLASSES + 4 * 12,
};

static struct size_class {
    void *free;
    uintptr_t next, end;
    size_t size;
} classes[CLASSES];
static uint8_t class_of_chunk[SIZE / CHUNK];
static uintptr_t top = BASE;
static PyMemAllocatorEx old_memory, old_objects;

static inline int is_ours(const void *block)
{
    return (uintptr_t)block - BASE < SIZE;
}

static inline struct size_class *class_of_size(size_t size)
{
    if (size <= SMALL)
        return &classes[(size + STEP - 1) / STEP];
    int power = 63 - __builtin_clzl(size - 1);
    return &classes[SMALL_CLASSES + 4 * (power - 9) + (((size - 1) >> (power - 2)) & 3)];
}

static inline struct size_class *class_of_block(const void *block)
{
    return &classes[class_of_chunk[((uintptr_t)block - BASE) / CHUNK]];
}

__attribute__((noinline)) static void *
instrbench_heap_grow(PyMemAllocatorEx *old, struct size_class *kind, size_t size)
{
    if (kind->next + kind->size > kind->end) {
        size_t chunks = (kind->size + CHUNK - 1) / CHUNK;
        if (top + chunks * CHUNK > BASE + SIZE)
            return old->malloc(old->ctx, size);
        memset(&class_of_chunk[(top - BASE) / CHUNK], (int)(kind - classes), chunks);
        kind->next = top;
        kind->end = top += chunks * CHUNK;
    }
    kind->next += kind->size;
    return (void *)(kind->next - kind->size);
}

static void *instrbench_heap_malloc(void *context, size_t size)
{
    PyMemAllocatorEx *old = context;
    if (size > LARGEST)
        return old->malloc(old->ctx, size);
    struct size_class *kind = class_of_size(size);
    void **block = kind->free;
    if (!block)
        return instrbench_heap_grow(old, kind, size);
    kind->free = *block;
    return block;
}

static void *instrbench_heap_calloc(void *context, size_t count, size_t each)
{
    PyMemAllocatorEx *old = context;
    size_t size;
    if (__builtin_mul_overflow(count, each, &size) || size > LARGEST)
        return old->calloc(old->ctx, count, each);
    void *block = instrbench_heap_malloc(old, size);
    return block ? memset(block, 0, size) : NULL;
}

static void instrbench_heap_free(void *context, void *block)
{
    PyMemAllocatorEx *old = context;
    if (is_ours(block)) {
        struct size_class *kind = class_of_block(block);
        *(void **)block = kind->free;
        kind->free = block;
    } else if (block) {
        old->free(old->ctx, block);
    }
}

static void *instrbench_heap_realloc(void *context, void *block, size_t size)
{
    PyMemAllocatorEx *old = context;
    if (!block)
        return instrbench_heap_malloc(old, size);
    if (!is_ours(block))
        return old->realloc(old->ctx, block, size);
    size_t room = class_of_block(block)->size;
    if (size <= room && (size > room / 2 || room == STEP))
        return block;
    void *moved = instrbench_heap_malloc(old, size);
    if (moved) {
        memcpy(moved, block, size < room ? size : room);
        instrbench_heap_free(old, block);
    }
    return moved;
}

/* These stand in front, so that a block is large from SMALL on, as in CPython: a buffer then grows
 * in place, and costs what malloc costs. Folding the two layers into one would save a few
 * instructions in every allocation, and so move every stored count of Python code. */
static PyMemAllocatorEx behind;

static void *instrbench_heap_small_malloc(void *context, size_t size)
{
    PyMemAllocatorEx *old = context;
    return size > SMALL ? old->malloc(old->ctx, size) : behind.malloc(old, size);
}

static void *instrbench_heap_small_calloc(void *context, size_t count, size_t each)
{
    PyMemAllocatorEx *old = context;
    size_t size;
    if (__builtin_mul_overflow(count, each, &size) || size > SMALL)
        return old->calloc(old->ctx, count, each);
    return behind.calloc(old, count, each);
}

static void *instrbench_heap_small_realloc(void *context, void *block, size_t size)
{
    PyMemAllocatorEx *old = context;
    if (size <= SMALL)
        return behind.realloc(old, block, size);
    if (!is_ours(block))
        return old->realloc(old->ctx, block, size);
    void *moved = old->malloc(old->ctx, size);
    if (moved) {
        memcpy(moved, block, class_of_block(block)->size);
        behind.free(old, block);
    }
    return moved;
}

/* Leaves the free blocks behind, here and in malloc. The next ones start at a round address. */
PyObject *instrbench_drain_heaps(PyObject *module, PyObject *unused)
{
    enum { ALIGNMENT = 16 << 20 };
    for (size_t i = 0; i < CLASSES; i++)
        classes[i] = (struct size_class){.size = classes[i].size};
    top += -top % ALIGNMENT;
    instrbench_drain_malloc();
    Py_RETURN_NONE;
}

static void replace(PyMemAllocatorDomain domain, PyMemAllocatorEx *old)
{
    PyMem_GetAllocator(domain, old);
    behind = (PyMemAllocatorEx){old, instrbench_heap_malloc, instrbench_heap_calloc,
                                instrbench_heap_realloc, instrbench_heap_free};
    PyMemAllocatorEx small = {old, instrbench_heap_small_malloc, instrbench_heap_small_calloc,
                              instrbench_heap_small_realloc, instrbench_heap_free};
    PyMem_SetAllocator(domain, &small);
}

PyObject *instrbench_use_fresh_heap(PyObject *module, PyObject *unused)
{
#ifdef Py_GIL_DISABLED
    Py_RETURN_FALSE;
#endif
    if (classes[0].size)
        Py_RETURN_TRUE;
    void *at = mmap((void *)BASE, SIZE, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (at != (void *)BASE) {
        if (at != MAP_FAILED)
            munmap(at, SIZE);
        Py_RETURN_FALSE;
    }
    for (size_t i = 0; i < SMALL_CLASSES; i++)
        classes[i].size = i ? i * STEP : STEP;
    replace(PYMEM_DOMAIN_MEM, &old_memory);
    replace(PYMEM_DOMAIN_OBJ, &old_objects);
    instrbench_drain_malloc();
    Py_RETURN_TRUE;
}
