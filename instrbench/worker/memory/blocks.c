/* The live blocks, by address. A block that is freed leaves nothing behind in the table. */
#include "tracker.h"

#include <sys/mman.h>

enum { FIRST_BITS = 10 };

static struct block *table;
static size_t count, capacity;
static int bits;

/* Blocks that lie close together get slots close together, which spares the processor's cache. */
static size_t home(uintptr_t address)
{
    return (((address >> 8) * 0x9E3779B97F4A7C15u >> (64 - bits)) + (address >> 4 & 15)) & (capacity - 1);
}

/* The slot that holds this address, or else the free one where it belongs. */
static size_t find(uintptr_t address)
{
    size_t slot = home(address);
    while (table[slot].address && table[slot].address != address)
        slot = (slot + 1) & (capacity - 1);
    return slot;
}

static int grow(void)
{
    struct block *old = table;
    size_t old_capacity = capacity;
    int new_bits = old ? bits + 1 : FIRST_BITS;
    void *at = mmap(NULL, sizeof *table << new_bits, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (at == MAP_FAILED)
        return 0;
    table = at;
    bits = new_bits;
    capacity = (size_t)1 << bits;
    for (size_t slot = 0; slot < old_capacity; slot++)
        if (old[slot].address)
            table[find(old[slot].address)] = old[slot];
    if (old)
        munmap(old, old_capacity * sizeof *old);
    return 1;
}

int add_block(struct block block)
{
    if (2 * count >= capacity && !grow())
        return 0;
    struct block *slot = &table[find(block.address)];
    count += !slot->address;
    *slot = block;
    return 1;
}

int remove_block(uintptr_t address, struct block *removed)
{
    size_t hole = count ? find(address) : 0, mask = capacity - 1;
    if (!count || !table[hole].address)
        return 0;
    *removed = table[hole];
    /* Each later block that a search would reach only through the hole moves into it. */
    for (size_t slot = (hole + 1) & mask; table[slot].address; slot = (slot + 1) & mask) {
        if (((slot - home(table[slot].address)) & mask) >= ((slot - hole) & mask)) {
            table[hole] = table[slot];
            hole = slot;
        }
    }
    table[hole].address = 0;
    count--;
    return 1;
}
