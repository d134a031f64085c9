"""A Google Benchmark binary, against one plain Callgrind run of the same iterations."""

import subprocess
import sys
import tempfile
from pathlib import Path

from speed import median, row

SOURCE = """
#include <benchmark/benchmark.h>
#include <algorithm>
#include <vector>

static void BM_sort(benchmark::State &state)
{
    std::vector<int> input(state.range(0)), sorted;
    for (size_t i = 0; i < input.size(); i++)
        input[i] = i * 7919 % 1009;
    for (auto _ : state) {
        sorted = input;
        std::sort(sorted.begin(), sorted.end());
    }
}
BENCHMARK(BM_sort)->DenseRange(SIZE, SIZE + 49);
BENCHMARK_MAIN();
"""
# One iteration, twice. Every version takes a time of 0 for that.
PLAIN = ["./sorting", "--benchmark_min_time=0", "--benchmark_repetitions=2"]
CALLGRIND = ["valgrind", "-q", "--tool=callgrind", "--trace-children=yes"]


def against_plain_callgrind(folder, size):
    (folder / "sorting.cc").write_text(SOURCE)
    build = ["c++", "-O2", "-g", f"-DSIZE={size}", "sorting.cc", "-lbenchmark", "-o", "sorting"]
    subprocess.run(build, cwd=folder, check=True)
    plain = median([*CALLGRIND, *PLAIN], folder)
    ours = median([sys.executable, "-m", "instrbench", "run", "sorting", "-o", "out"], folder)
    work = f"50 Google Benchmark benchmarks that sort {size:,} ints, against plain Callgrind"
    figure = f"{ours / plain:.2f}x ({ours:.2f} s against {plain:.2f} s)"
    return row(work, figure)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        return [against_plain_callgrind(Path(folder), size) for size in (100, 1000, 10_000)]
