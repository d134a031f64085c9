"""A C library, built from the sources in lz4libs/ with the level that the file `level` holds."""

from pathlib import Path

from instrbench import Timer

LEVEL = (Path(__file__).parent / "level").read_text().strip()
SETUP = """
enum { N = 65536 };
static char text[N + 32], packed[LZ4_COMPRESSBOUND(N)], unpacked[N];
for (int n = 0, at = 0; at < N; n++)
    at += sprintf(text + at, "row %d holds %d\\n", n, n * n % 97);
int size = LZ4_compress_default(text, packed, N, sizeof packed);
"""
STATEMENTS = {
    "compress": "keep(LZ4_compress_default(text, packed, N, sizeof packed));",
    "decompress": "keep(LZ4_decompress_safe(packed, unpacked, size, N));",
    "xxh32": "keep(XXH32(text, N, 0));",
}

timers = [
    Timer(
        statement,
        setup=SETUP,
        global_setup='#include <stdio.h>\n#include "lz4.h"\n#include "xxhash.h"',
        language="c",
        sources=["lz4libs/lz4.c", "lz4libs/xxhash.c"],
        flags=["-Ilz4libs", LEVEL],
        label=label,
    )
    for label, statement in STATEMENTS.items()
]
