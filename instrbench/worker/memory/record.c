/* The record: entries that are only ever added, and a private hash table that finds them by key. */
#include "tracker.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The file is sparse. An entry takes 16 bytes or more, so half of the slots stay free. */
enum { RECORD_BYTES = 32 << 20, SPARE_BYTES = 256, SLOTS = RECORD_BYTES / 8 };

/* The value follows, and then the key. */
struct entry {
    uint16_t kind, value_size;
    uint32_t key_size;
};

struct record *record;
static entry_id slots[SLOTS];
static uint32_t used; /* The record's own copy may be a parent's, while a child copies it. */
static char record_folder[PATH_MAX];

static uint32_t length(size_t value_size, size_t key_size)
{
    return (sizeof(struct entry) + value_size + key_size + 7) & ~7u;
}

int open_record(const char *folder)
{
    char path[sizeof record_folder + 32];
    if (folder)
        snprintf(record_folder, sizeof record_folder, "%s", folder);
    snprintf(path, sizeof path, "%s/memory.XXXXXX", record_folder);
    int file = mkostemp(path, O_CLOEXEC);
    if (file < 0)
        return 0;
    void *at = MAP_FAILED;
    if (write(file, record, used) == (ssize_t)used && ftruncate(file, RECORD_BYTES) == 0)
        at = mmap(record, RECORD_BYTES, PROT_READ | PROT_WRITE,
                  MAP_SHARED | (record ? MAP_FIXED : 0), file, 0);
    close(file);
    if (at == MAP_FAILED) {
        unlink(path);
        return 0;
    }
    record = at;
    record->used = used = used ? used : sizeof *record;
    record->pid = getpid();
    return 1;
}

static uint64_t hash(uint64_t sum, const unsigned char *key, size_t size)
{
    uint32_t word;
    for (; size >= sizeof word; size -= sizeof word, key += sizeof word) {
        memcpy(&word, key, sizeof word);
        sum = (sum + word) * 0x9E3779B97F4A7C15u;
    }
    while (size--)
        sum = (sum + *key++) * 0x9E3779B97F4A7C15u;
    return sum >> 40;
}

entry_id instrbench_intern(enum kind kind, size_t value_size, const void *key, size_t key_size)
{
    size_t slot = hash(kind, key, key_size) % SLOTS;
    for (entry_id id; (id = slots[slot]); slot = (slot + 1) % SLOTS) {
        struct entry *entry = VALUE(struct entry, id) - 1;
        if (entry->kind == kind && entry->key_size == key_size &&
            memcmp(VALUE(char, id) + value_size, key, key_size) == 0)
            return id;
    }
    /* The spare bytes take what is written to entries that found no room. */
    if (used + length(value_size, key_size) > RECORD_BYTES - SPARE_BYTES) {
        record->flags |= FULL;
        memset(VALUE(char, RECORD_BYTES - SPARE_BYTES), 0, SPARE_BYTES);
        return RECORD_BYTES - SPARE_BYTES;
    }
    entry_id id = used + sizeof(struct entry);
    *VALUE(struct entry, used) = (struct entry){kind, value_size, key_size};
    memcpy(VALUE(char, id) + value_size, key, key_size);
    record->used = used += length(value_size, key_size);
    return slots[slot] = id;
}

void *instrbench_value(entry_id id)
{
    return VALUE(void, id);
}

int record_is_crowded(void)
{
    return used > RECORD_BYTES / 4;
}

void clear_values(enum kind kind)
{
    for (uint32_t at = sizeof *record; at < used;) {
        struct entry *entry = VALUE(struct entry, at);
        if (entry->kind == kind)
            memset(entry + 1, 0, entry->value_size);
        at += length(entry->value_size, entry->key_size);
    }
}
