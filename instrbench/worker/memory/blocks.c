/* The live blocks, by address. A block that is freed gives its room to the next. */
#include "tracker.h"

#include <sys/mman.h>

enum { FIRST_CAPACITY = 1 << 10, BUCKETS_PER_NODE = 4 };

/* Nodes are chained by their index. The first is never used, so that 0 ends a chain. */
static struct node {
    struct block block;
    uint32_t next;
} *nodes;
static uint32_t *buckets, capacity, used = 1, first_free;

/* Blocks that lie close together get buckets close together, which spares the processor's cache. */
static uint32_t *bucket_of(uintptr_t address)
{
    uint64_t of_its_page = (address >> 12) * 0x9E3779B97F4A7C15u >> 32;
    return &buckets[(of_its_page + (address >> 4 & 255)) & ((size_t)capacity * BUCKETS_PER_NODE - 1)];
}

static void *resized(void *old, size_t old_size, size_t size)
{
    return old ? mremap(old, old_size, size, MREMAP_MAYMOVE)
               : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void link_node(uint32_t index)
{
    uint32_t *bucket = bucket_of(nodes[index].block.address);
    nodes[index].next = *bucket;
    *bucket = index;
}

/* Every node is in use. */
static int grow(void)
{
    size_t larger = capacity ? 2 * (size_t)capacity : FIRST_CAPACITY;
    size_t per_node = BUCKETS_PER_NODE * sizeof *buckets;
    void *empty = larger > UINT32_MAX ? MAP_FAILED : resized(NULL, 0, larger * per_node);
    if (empty == MAP_FAILED)
        return 0;
    void *moved = resized(nodes, capacity * sizeof *nodes, larger * sizeof *nodes);
    if (moved == MAP_FAILED) {
        munmap(empty, larger * per_node);
        return 0;
    }
    if (buckets)
        munmap(buckets, capacity * per_node);
    nodes = moved;
    buckets = empty;
    capacity = larger;
    for (uint32_t index = 1; index < used; index++)
        link_node(index);
    return 1;
}

int add_block(struct block block)
{
    if (!first_free && used >= capacity && !grow())
        return 0;
    uint32_t index = first_free ? first_free : used++;
    first_free = first_free ? nodes[index].next : 0;
    nodes[index].block = block;
    link_node(index);
    return 1;
}

int remove_block(uintptr_t address, struct block *removed)
{
    if (!nodes)
        return 0;
    uint32_t *link = bucket_of(address);
    while (*link && nodes[*link].block.address != address)
        link = &nodes[*link].next;
    uint32_t index = *link;
    if (!index)
        return 0;
    *removed = nodes[index].block;
    *link = nodes[index].next;
    nodes[index].next = first_free;
    first_free = index;
    return 1;
}
