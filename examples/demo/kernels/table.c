#include "table.h"

#include <string.h>

void table_clear(struct table *table)
{
    memset(table, 0, sizeof *table);
}

__attribute__((noinline)) unsigned hash_word(const char *word)
{
    unsigned hash = 2166136261u;
    for (size_t i = 0; word[i]; i++) {
        unsigned char letter = word[i];
        hash = (hash ^ letter) * 16777619u;
    }
    return hash;
}

void table_add(struct table *table, const char *word)
{
    unsigned slot = hash_word(word) % SLOTS;
    while (table->words[slot] && strcmp(table->words[slot], word) != 0)
        slot = (slot + 1) % SLOTS;
    table->words[slot] = word;
    table->counts[slot]++;
}
