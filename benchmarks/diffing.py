"""How long `instrbench diff` takes on large artifacts, and how that grows."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from instrbench import Artifact, CallgrindStats, TaskSpec
from instrbench.errors import EXIT_GATE_FAILED
from instrbench.results.costs import Costs, FunctionCost, Symbol

BENCHMARKS, FUNCTIONS = 1000, 500


def make_artifact(benchmarks: int, growth: int) -> Artifact:
    """Each benchmark has 500 out of 20,000 functions, and `growth` is added to every one."""
    symbols = [Symbol(f"src/file{n % 200}.c", f"function_{n}", "/app") for n in range(20_000)]
    results = {}
    for index in range(benchmarks):
        functions = {}
        for rank in range(FUNCTIONS):
            cost = (1000 + (index + rank) * 7 % 900 + growth,)
            functions[symbols[(index * 131 + rank) % len(symbols)]] = FunctionCost(cost, cost, 3)
        spec = TaskSpec(f"kernel_{index}();", "")
        results[f"kernel_{index}"] = CallgrindStats(spec, 1, costs=Costs(functions=functions))
    return Artifact(results)


def children_cpu_seconds() -> float:
    """Steadier than the clock on a busy machine. A diff uses one thread."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds(benchmarks: int, formats: list[str]) -> list[float]:
    """The whole command in each format, start-up and reading included; the best of two runs."""
    with tempfile.TemporaryDirectory() as folder:
        make_artifact(benchmarks, 0).save(Path(folder, "base.json"))
        make_artifact(benchmarks, 100).save(Path(folder, "head.json"))

        def once(format: str) -> float:
            command = [sys.executable, "-m", "instrbench", "diff", "base.json", "head.json"]
            start = children_cpu_seconds()
            done = subprocess.run([*command, "--format", format], cwd=folder, capture_output=True)
            if done.returncode != EXIT_GATE_FAILED:
                raise RuntimeError(f"The diff exited {done.returncode}: {done.stderr.decode()}")
            return children_cpu_seconds() - start

        return [min(once(format), once(format)) for format in formats]


def measure() -> list[dict]:
    formats = ["text", "json"]
    rows = []
    small, large = seconds(BENCHMARKS // 4, formats), seconds(BENCHMARKS, formats)
    for format, quarter, whole in zip(formats, small, large, strict=True):
        rows += [
            {
                "work": f"diff of {BENCHMARKS:,} x {FUNCTIONS} functions, all changed, as {format}",
                "figure": f"{whole:.1f} s of CPU",
            },
            {
                "work": f"the same against {BENCHMARKS // 4} benchmarks",
                "figure": f"{whole / quarter:.1f}x",
            },
        ]
    return rows
