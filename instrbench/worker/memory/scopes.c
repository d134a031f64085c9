/* The figures: which blocks are live, what each stack allocated in each scope, and the peaks. */
#include "tracker.h"

#include <string.h>
#include <sys/mman.h>

struct block {
    uintptr_t address;
    size_t size;
    int64_t number;        /* Blocks are numbered as they are allocated. */
    entry_id stack, place; /* Who allocated it, and which scopes were open. */
};

enum { FIRST_CAPACITY = 1 << 10, BUCKETS = 1 << 23 };

/* A hash table of the live blocks, by address. A freed block gives its node to the next.
 * Nodes are chained by their index. The first is never used, so that 0 ends a chain. */
static struct node {
    struct block block;
    uint32_t next;
} *nodes;
static uint32_t buckets[BUCKETS], capacity, used = 1, first_free;

/* Blocks that lie close together get buckets close together, which spares the processor's cache. */
static uint32_t *bucket_of(uintptr_t address)
{
    return &buckets[((address >> 4) + ((address >> 26) * 0x9E3779B97F4A7C15u >> 32)) % BUCKETS];
}

/* Doubles the room for nodes. */
static int grow(void)
{
    size_t size = capacity * sizeof *nodes;
    void *moved = nodes ? mremap(nodes, size, 2 * size, MREMAP_MAYMOVE)
                        : mmap(NULL, FIRST_CAPACITY * sizeof *nodes, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (moved == MAP_FAILED)
        return 0;
    nodes = moved;
    capacity = capacity ? 2 * capacity : FIRST_CAPACITY;
    return 1;
}

static int add_block(struct block block)
{
    if (!first_free && used >= capacity && (capacity > UINT32_MAX / 2 || !grow()))
        return 0;
    uint32_t index = first_free ? first_free : used++, *bucket = bucket_of(block.address);
    first_free = first_free ? nodes[index].next : 0;
    nodes[index] = (struct node){block, *bucket};
    *bucket = index;
    return 1;
}

static int remove_block(uintptr_t address, struct block *removed)
{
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

enum { MOST_OPEN = 256, LARGEST_REUSED = 512 };

/* A scope, whose key is its name. Its peak is the highest of any one entry. */
struct scope {
    int64_t entries, mapped, peak;
    int64_t peak_number, peak_entry; /* The block and the entry that reached it. */
};

/* One stack in one scope, which are the key.
 *
 * Copying every tally at every new peak would be slow. So a tally is brought up to date just before
 * it next changes: until then, `live` is still what it was at the peak. */
struct tally {
    int64_t allocations, bytes;
    int64_t held;        /* Allocated in the scope, less what the scope freed of that. */
    int64_t live, entry; /* The same, for this one entry. */
    int64_t at_peak, peak_number;
};

/* The scopes that are open at some moment, as a list. The struct is its own key. */
struct place {
    entry_id scope, outer;
};

static struct opened {
    entry_id scope, place;
    enum phase phase;
    int64_t entry;
    int64_t start, blocks_before; /* The level and the number of blocks when this entry began. */
    int depth;
} opened[MOST_OPEN];
static int open_count;
static int depth;     /* This also counts a region that is open inside itself. */
static int64_t level; /* The bytes that are live. */
static int64_t blocks, inherited_blocks;

void open_scope(const char *name, enum phase phase)
{
    static int64_t entries;
    entry_id scope = instrbench_intern(SCOPE, sizeof(struct scope), name, strlen(name));
    VALUE(struct scope, scope)->entries += phase == COUNTING;
    depth++;
    for (int i = 0; i < open_count; i++)
        if (opened[i].scope == scope)
            return;
    if (open_count == MOST_OPEN) {
        record->flags |= FULL;
        return;
    }
    struct place here = {scope, open_count ? opened[open_count - 1].place : 0};
    entry_id place = instrbench_intern(PLACE, 0, &here, sizeof here);
    opened[open_count++] = (struct opened){scope, place, phase, ++entries, level, blocks, depth};
}

void set_phase(enum phase phase)
{
    opened[open_count - 1].phase = phase;
}

void close_scope(void)
{
    if (open_count && opened[open_count - 1].depth == depth)
        open_count--;
    depth -= depth > 0;
}

int in_scope(void)
{
    return open_count > 0;
}

int is_counting(void)
{
    return open_count && opened[open_count - 1].phase == COUNTING;
}

/* A forked child counts from nothing, and the blocks that it inherited are not its own. */
void restart_scopes(void)
{
    clear_values(SCOPE);
    clear_values(TALLY);
    inherited_blocks = blocks;
    for (int i = 0; i < open_count; i++)
        opened[i].start = level;
}

static struct tally *tally_of(const struct opened *open, entry_id stack)
{
    entry_id key[] = {open->scope, stack};
    struct tally *tally = VALUE(struct tally, instrbench_intern(TALLY, sizeof *tally, key, sizeof key));
    const struct scope *scope = VALUE(struct scope, open->scope);
    if (tally->peak_number != scope->peak_number) {
        tally->at_peak = tally->entry == scope->peak_entry ? tally->live : 0;
        tally->peak_number = scope->peak_number;
    }
    if (tally->entry != open->entry) {
        tally->live = 0;
        tally->entry = open->entry;
    }
    return tally;
}

static void count_allocation(const struct opened *open, entry_id stack, int64_t size)
{
    struct tally *tally = tally_of(open, stack);
    tally->allocations++;
    tally->bytes += size;
    tally->held += size;
    tally->live += size;
    struct scope *scope = VALUE(struct scope, open->scope);
    if (level - open->start > scope->peak) {
        scope->peak = level - open->start;
        scope->peak_number = blocks;
        scope->peak_entry = open->entry;
    }
}

/* preload/loops.c has this. One thread of a benchmark binary may pause while the others count. */
__attribute__((weak, visibility("default"))) int instrbench_thread_is_paused(void);

void instrbench_allocated(void *address, size_t size)
{
    if (!address || (instrbench_thread_is_paused && is_counting() && instrbench_thread_is_paused()))
        return;
    struct block block = {(uintptr_t)address, size, ++blocks};
    if (open_count && opened[open_count - 1].phase <= COUNTING) {
        block.stack = current_stack();
        block.place = opened[open_count - 1].place;
    }
    if (wanted_symbols && !has_wanted_frame(block.stack))
        return;
    if (!add_block(block))
        record->flags |= FULL;
    level += size;
    for (int i = 0; i < open_count; i++)
        if (opened[i].phase == COUNTING)
            count_allocation(&opened[i], block.stack, size);
}

static int was_open(entry_id scope, entry_id place)
{
    while (place && VALUE(struct place, place)->scope != scope)
        place = VALUE(struct place, place)->outer;
    return place != 0;
}

/* The runs allocated this object only because Python's free lists were emptied before them. Left
 * alone, as in the instruction count, they find it there. */
static void take_back(const struct opened *open, struct tally *tally, struct block block)
{
    if (block.number <= open->blocks_before || block.size > LARGEST_REUSED)
        return;
    tally->allocations--;
    tally->bytes -= block.size;
    struct scope *scope = VALUE(struct scope, open->scope);
    if (scope->peak_entry == open->entry && block.number <= scope->peak_number) {
        scope->peak -= block.size;
        tally->at_peak -= block.size;
    }
}

/* Freeing its input must not hide a statement's leak, so only a scope's own blocks lower `held`.
 * Those of the warm-up are its own: a run that replaces the result of the last holds no more. */
void instrbench_freed(void *address)
{
    struct block block;
    if (!address || !remove_block((uintptr_t)address, &block))
        return;
    level -= block.size;
    if (block.number <= inherited_blocks)
        return;
    for (int i = 0; i < open_count; i++) {
        if (opened[i].phase != WARMING_UP && was_open(opened[i].scope, block.place)) {
            struct tally *tally = tally_of(&opened[i], block.stack);
            tally->held -= block.size;
            tally->live -= block.size;
            if (opened[i].phase == EMPTYING)
                take_back(&opened[i], tally, block);
        }
    }
}

void note_mapping(size_t size)
{
    for (int i = 0; i < open_count; i++)
        if (opened[i].phase == COUNTING)
            VALUE(struct scope, opened[i].scope)->mapped += size;
}
