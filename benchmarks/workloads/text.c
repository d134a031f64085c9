#include <stdlib.h>
#include <string.h>

size_t copy_often(const char *text)
{
    size_t total = strlen(__FILE__);
    for (int i = 0; i < 100; i++) {
        char *copy = strdup(text + i % 9);
        total += strlen(copy) + (strcmp(copy, "a constant that follows __FILE__") > 0);
        free(copy);
    }
    return total;
}

const char *where(void)
{
    return __FILE__;
}
