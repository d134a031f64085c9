/* The C half of alternatives.py. prepare() comes first. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { WORDS = 16384, MANY = 200000 };

static uint64_t source[WORDS], target[WORDS];
static uint32_t values[MANY], kept[MANY];
static char text[16001];
static void *volatile escaped;
static volatile size_t words = WORDS, ten = 10, result;

void prepare(void)
{
    uint32_t state = 1;
    for (int i = 0; i < MANY; i++)
        values[i] = state = state * 1664525 + 1013904223;
    for (int i = 0; i < WORDS; i++)
        source[i] = 3 * i;
}

void clear_by_loop(void)
{
    for (size_t i = 0, n = words; i < n; i++)
        ((volatile uint64_t *)target)[i] = 0;
}

void clear_by_memset(void) { escaped = memset(target, 0, words * 8); }

void copy_by_loop(void)
{
    for (size_t i = 0, n = words; i < n; i++)
        ((volatile uint64_t *)target)[i] = source[i];
}

void copy_by_memcpy(void) { escaped = memcpy(target, source, words * 8); }

static void grow(int doubles)
{
    int *items = NULL;
    for (int count = 0, room = 0; count < 5000; count++) {
        if (count == room)
            items = realloc(items, (room += doubles ? room + 1 : 1) * sizeof *items);
        items[count] = count;
    }
    free(escaped = items);
}

void grow_by_one(void) { grow(0); }
void grow_by_doubling(void) { grow(1); }

void allocate_each(void)
{
    static void *nodes[2000];
    for (int i = 0; i < 2000; i++)
        escaped = nodes[i] = malloc(32);
    for (int i = 0; i < 2000; i++)
        free(nodes[i]);
}

void allocate_once(void)
{
    char *nodes = malloc(2000 * 32);
    for (int i = 0; i < 2000; i++)
        escaped = nodes + 32 * i;
    free(nodes);
}

void search_in_order(void)
{
    for (int i = 0; i < 2000; i++) {
        size_t at = 0;
        while (source[at] < values[i] % 768)
            at++;
        result = at;
    }
}

void search_by_halving(void)
{
    for (int i = 0; i < 2000; i++) {
        size_t low = 0, high = 256;
        while (low < high) {
            size_t middle = (low + high) / 2;
            if (source[middle] < values[i] % 768)
                low = middle + 1;
            else
                high = middle;
        }
        result = low;
    }
}

void append_by_strcat(void)
{
    text[0] = '\0';
    for (int i = 0; i < 2000; i++)
        escaped = strcat(text, "a word, ");
}

void append_at_the_end(void)
{
    char *end = text;
    for (int i = 0; i < 2000; i++)
        escaped = end = stpcpy(end, "a word, ");
}

void filter_by_branch(void)
{
    size_t count = 0;
    for (int i = 0; i < MANY; i++)
        if (values[i] < 1u << 30)
            kept[count++] = values[i];
    escaped = kept + count;
}

void filter_without_branch(void)
{
    size_t count = 0;
    for (int i = 0; i < MANY; i++) {
        kept[count] = values[i];
        count += values[i] < 1u << 30;
    }
    escaped = kept + count;
}

void divide_by_variable(void)
{
    size_t sum = 0, divisor = ten;
    for (size_t i = 0, n = words; i < n; i++)
        sum += source[i] / divisor;
    result = sum;
}

void divide_by_constant(void)
{
    size_t sum = 0;
    for (size_t i = 0, n = words; i < n; i++)
        sum += source[i] / 10;
    result = sum;
}
