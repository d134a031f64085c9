"""The same additions in two orders: about equal instructions, very different cache misses."""

from instrbench import Timer

traversals = [
    Timer(
        f"keep({function}(matrix));",
        setup="static int matrix[512][512];",
        global_setup=f"long {function}(int (*)[512]);",
        language="c",
        sources=["traversal.c"],
        flags=["-fno-tree-vectorize"],
        simulate=["cache"],
        label=function,
    )
    for function in ("by_rows", "by_columns")
]
