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
BENCHMARK(BM_sort)->DenseRange(100, 149);
BENCHMARK_MAIN();
"""
# One iteration, twice. Every version takes a time of 0 for that.
PLAIN = ["./sorting", "--benchmark_min_time=0", "--benchmark_repetitions=2"]


def measure():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "sorting.cc").write_text(SOURCE)
        build = ["c++", "-O2", "-g", "sorting.cc", "-lbenchmark", "-pthread", "-o", "sorting"]
        subprocess.run(build, cwd=folder, check=True)
        plain = median(
            ["valgrind", "-q", "--tool=callgrind", "--trace-children=yes", *PLAIN], folder
        )
        ours = median([sys.executable, "-m", "instrbench", "run", "sorting", "-o", "out"], folder)
    figure = f"{ours / plain:.2f}x ({ours:.2f} s against {plain:.2f} s)"
    work = "50 small Google Benchmark benchmarks, against plain Callgrind"
    return [row(work, figure, "2x", ours <= 2 * plain)]
