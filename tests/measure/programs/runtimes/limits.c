/* Does what argv[1] names: things that work on a real machine, and not under Valgrind. */
#include <string.h>

__attribute__((noipa)) static int recurse(int depth)
{
    volatile char page[4096];
    page[0] = 0;
    return depth ? recurse(depth - 1) + page[0] : 0;
}

int main(int argc, char **argv)
{
    if (!strcmp(argv[1], "recurse"))
        return recurse(30000);
    return 3;
}
