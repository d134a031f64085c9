/* Compresses the text of bench_lz4.py as often as its argument says. */
#include <stdio.h>
#include <stdlib.h>

#include "lz4.h"

enum { N = 65536 };
static char text[N + 32], packed[LZ4_COMPRESSBOUND(N)];

int main(int argc, char **argv)
{
    for (int n = 0, at = 0; at < N; n++)
        at += sprintf(text + at, "row %d holds %d\n", n, n * n % 97);
    for (int runs = argc > 1 ? atoi(argv[1]) : 1; runs > 0; runs--)
        if (!LZ4_compress_default(text, packed, N, sizeof packed))
            return 1;
    return 0;
}
