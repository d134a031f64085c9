"""Runs the benchmarks named, or all of them, and prints a Markdown table for each."""

import sys
from importlib import import_module

from tabulate import tabulate

BENCHMARKS = (
    "speed",
    "repeatability",
    "fidelity",
    "reader",
    "diffing",
    "existing_suites",
    "frameworks",
    "comparing",
    "reaching",
    "second_compare",
    "memory",
    "clock",
    "html_report",
    "inductor",
    "inductor_model",
    "compile_time",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(
            f"There is no benchmark {', '.join(unknown)}. Choose from {', '.join(BENCHMARKS)}."
        )
    for name in sys.argv[1:] or BENCHMARKS:
        rows = import_module(name).measure()
        cells = [(row["work"], row["figure"]) for row in rows]
        table = tabulate(cells, ("work", "measured"), "github", disable_numparse=True)
        print(f"\n## {name}\n\n{table}", flush=True)
