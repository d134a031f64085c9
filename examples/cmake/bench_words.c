#include <instrbench.h>

#include "words.h"

enum { LENGTH = 20000 };

static char text[LENGTH + 1];
static const char *words[LENGTH];

int main(void)
{
    unsigned state = 1;
    for (int i = 0; i < LENGTH; i++) {
        state = state * 1664525 + 1013904223;
        text[i] = "etaoinshrdlucm  "[state >> 28];
    }

    INSTRBENCH_BEGIN("split");
    size_t count = split_words(text, words, LENGTH);
    keep(count);
    INSTRBENCH_END();

    INSTRBENCH_BEGIN("sort");
    sort_words(words, count);
    INSTRBENCH_END();
    return 0;
}
