/* For a program that is counted only inside one function: where that function's code lies.
 *
 * A variable has a line for each of its symbols: "1140 11a2 /path/of/the/object". */
#include "tracker.h"

#include <stdlib.h>
#include <string.h>

static const char *symbols;

void read_wanted_function(void)
{
    symbols = getenv("INSTRBENCH_MEMORY_INSIDE");
}

int wants_one_function(void)
{
    return symbols != NULL;
}

int is_in_wanted_function(entry_id object, uint64_t address)
{
    for (const char *line = symbols, *next; line && (next = strchr(line, '\n')); line = next + 1) {
        char *rest;
        uint64_t start = strtoull(line, &rest, 16), end = strtoull(rest, &rest, 16);
        if (start <= address && address < end &&
            instrbench_intern(OBJECT, 0, rest + 1, next - rest - 1) == object)
            return 1;
    }
    return 0;
}
