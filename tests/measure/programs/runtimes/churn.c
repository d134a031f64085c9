/* Allocates and frees in rounds, and sleeps for argv[1] microseconds while it frees. */
#include <stdlib.h>
#include <unistd.h>

enum { ROUNDS = 10, BLOCKS = 200 };

int main(int argc, char **argv)
{
    static void *volatile blocks[BLOCKS];
    int pause = atoi(argv[1]);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < BLOCKS; i++)
            blocks[i] = malloc(100 + i * 997);
        for (int i = 0; i < BLOCKS; i++) {
            free(blocks[i]);
            if (i == BLOCKS / 2)
                usleep(pause);
        }
    }
}
