"""PyTorch's C++ Timer builds against torch unasked. Ours does for code that names it."""

import re
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from instrbench.measure.benchmark import Benchmark

_USES_TORCH = re.compile(r"\b(?:torch|at|c10)::|#\s*include\s*[<\"](?:torch|ATen|c10)/")


def add_if_used(benchmark: Benchmark) -> tuple[Benchmark, str]:
    """The benchmark with the installed torch's flags, and the header to include first."""
    task = benchmark.task
    code = "\n".join((task.global_setup, task.setup, task.stmt))
    if benchmark.definition.language != "c++" or not _USES_TORCH.search(code):
        return benchmark, ""
    spec = find_spec("torch")
    if not spec or not spec.origin or any("-ltorch" in flag for flag in benchmark.flags):
        return benchmark, ""
    torch = Path(spec.origin).parent
    headers = [torch / "include", torch / "include/torch/csrc/api/include"]
    flags = (
        *("-std=c++20", "-g1", *(f"-isystem{folder}" for folder in headers)),
        *benchmark.flags,
        *(f"-L{torch / 'lib'}", "-ltorch_cpu", "-lc10"),
    )
    return replace(benchmark, flags=flags), "torch/torch.h"
