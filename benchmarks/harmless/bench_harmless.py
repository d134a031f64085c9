"""Benchmarks that a harmless edit must not block, with those whose time is least steady."""

import re
from pathlib import Path

from instrbench import Timer

COMPUTING = (
    *("join_parts", "add_to_bytes", "copy_at_once", "pack_each", "append_to_list", "search_set"),
    *("insert_at_front", "tally_by_get", "sort_for_smallest", "sum_of_generator", "with_cache"),
    *("deep_copy", "format_by_percent", "plain_objects", "tree", "closure_recursion"),
    *("find_by_regex", "sum_along_an_axis", "with_temporaries"),
)
KERNELS = re.findall(r"NAMED\((\w+)\)[,}]", Path(__file__).with_name("kernels.cc").read_text())
WAITING = {
    "file_writes": "for _ in range(200): file.write(b'x' * 100)",
    "fsync": "file.write(b'x'); os.fsync(file.fileno())",
    "hand_off": "for _ in range(20): pool.submit(int).result()",
    "large_allocation": "bytearray(4 << 20)",
    "short_sleep": "time.sleep(0.0005)",
    "tiny": "len(alternatives.WORDS)",
}
SETUP = """
import alternatives, concurrent.futures, os, tempfile, time
file, pool = tempfile.TemporaryFile(buffering=0), concurrent.futures.ThreadPoolExecutor(1)
"""

python = [
    *(Timer(f"{name}()", f"from alternatives import {name}", label=name) for name in COMPUTING),
    *(Timer(stmt, SETUP, label=name) for name, stmt in WAITING.items()),
]
compiled = [
    Timer(
        "keep(kernel());",
        'auto kernel = prepare(getenv("KERNEL"));',
        "#include <cstdint>\n#include <cstdlib>\nuint64_t (*prepare(const char *))();",
        label=f"c++ {name}",
        language="c++",
        sources=["kernels.cc"],
        environ={"KERNEL": name},
    )
    for name in KERNELS
]
