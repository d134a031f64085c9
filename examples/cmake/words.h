#ifndef WORDS_H
#define WORDS_H

#include <stddef.h>

/* Cuts `text` at its spaces, and returns how many words it stored. */
size_t split_words(char *text, const char **words, size_t most);

void sort_words(const char **words, size_t count);

#endif
