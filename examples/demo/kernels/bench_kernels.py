"""Four small kernels: two in C, one in C++ and one in Python."""

from settings_parser import parse

from instrbench import Timer, benchmark

matmul = [
    Timer(
        f"matmul({n}, a, b, c);",
        setup=f"static float a[{n} * {n}], b[{n} * {n}], c[{n} * {n}];",
        global_setup='#include "matmul.h"',
        language="c",
        sources=["matmul.c"],
        label="matmul",
        sub_label=f"n={n}",
    )
    for n in (16, 32, 64)
]

word_count = Timer(
    "for (int i = 0; i < 2000; i++) table_add(&table, words[i]);",
    setup="""
        static struct table table;
        static char words[2000][24];
        table_clear(&table);
        for (int i = 0; i < 2000; i++) snprintf(words[i], 24, "identifier_%d", i * i % 997);
    """,
    global_setup='#include <stdio.h>\n#include "table.h"',
    language="c",
    sources=["table.c"],
    rerun_setup=True,
)

sort = Timer(
    "std::sort(values.begin(), values.end());",
    setup="""
        std::vector<int> values(1000);
        for (int i = 0; i < 1000; i++) values[i] = i * 7919 % 1009;
    """,
    global_setup="#include <algorithm>\n#include <vector>",
    language="c++",
    rerun_setup=True,
)


@benchmark(python_functions=True)
def parse_settings():
    text = "\n".join(
        f"[server{s}]\n" + "\n".join(f"option{k} = {k * s}, on, /srv/{k}  # why" for k in range(20))
        for s in range(10)
    )
    return lambda: parse(text)
