/* A hash table that counts words. It holds fewer than SLOTS different ones. */
enum { SLOTS = 2048 };

struct table {
    const char *words[SLOTS];
    int counts[SLOTS];
};

void table_clear(struct table *table);
unsigned hash_word(const char *word);
void table_add(struct table *table, const char *word);
