#include "words.h"

#include <stdlib.h>
#include <string.h>

size_t split_words(char *text, const char **words, size_t most)
{
    size_t count = 0;
    for (int in_word = 0; *text; text++) {
        if (*text == ' ')
            *text = '\0';
        else if (!in_word && count < most)
            words[count++] = text;
        in_word = *text != '\0';
    }
    return count;
}

static int compare_words(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

void sort_words(const char **words, size_t count)
{
    qsort(words, count, sizeof *words, compare_words);
}
