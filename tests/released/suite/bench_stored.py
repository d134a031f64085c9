from instrbench import Timer, benchmark

copying = Timer(
    "memcpy(a, b, n); keep(a);",
    "static char a[9000], b[9000]; size_t n = 9000;",
    "#include <string.h>",
    language="c",
)
buffer = Timer("out = bytearray()\nfor _ in range(99): out += bytes(500)")


class Node:
    def __init__(self):
        self.owner = self


@benchmark
def hashed_by_address():
    return lambda: len({Node() for _ in range(2000)})
