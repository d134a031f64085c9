"""count_kernels: compile a function in a process of its own, and count what Inductor made of it."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from instrbench.callgrind.failures import explain
from instrbench.errors import MeasurementError, ReadError, UsageError
from instrbench.host.cache import cache_folder
from instrbench.host.processes import Guarded
from instrbench.host.scratch import temporary_folder
from instrbench.inductor.counting import count_graphs, run_choices
from instrbench.inductor.read.graphs import Graph, name_graphs
from instrbench.inductor.read.inputs import read_folder
from instrbench.inductor.read.trace import digest
from instrbench.inductor.replay.toolchain import MARCH, Toolchain
from instrbench.inductor.sending import require_picklable, require_torch
from instrbench.measure.python import shipping
from instrbench.store.artifact import Artifact

_COUNTERS = (
    "generated_kernel_count",
    "generated_cpp_vec_kernel_count",
    "ir_nodes_pre_fusion",
    "cpp_to_dtype_count",
    "num_bytes_accessed",
)

_CONFIGS = ("torch._dynamo.config", "torch._functorch.config", "torch._inductor.config")
PINNED_CONFIG = {
    "cpp.march": MARCH,
    "cpp.simdlen": None,
    "cpp.threads": 1,
    "cpp.dynamic_threads": False,
    "cpp.vec_isa_ok": True,  # The host is checked already; torch would import itself again to see.
    "cpp_wrapper": False,
    "compile_threads": 1,
}


def count_kernels(
    fn: Callable[..., object],
    *inputs: object,
    backward: bool = False,
    name: str = "model",
    compiled_autograd: bool = False,
    dynamic: bool | None = None,
    options: Mapping[str, Any] | None = None,
    timeout: float | None = None,
    repeats: int = 1,
    method: int | None = None,
) -> Artifact:
    """Count the kernels and graphs that `torch.compile(fn)(*inputs)` generates.

    It is compiled in another process, for AVX2 and one thread, with this process's torch settings.
    `backward` also takes the gradient of every output, and `compiled_autograd` has compiled
    autograd do that. The graphs are called `name`, whatever `fn` is called, so that two versions
    match in a diff. `dynamic` and `options` are torch.compile's. A kernel that runs for `timeout`
    seconds fails. Each result is the median of `repeats` counts. `method` is a Timer's.
    """
    if not callable(fn):
        raise UsageError(f"`fn` must be a function or a module, not a {type(fn).__name__}.")
    if hasattr(fn, "_torchdynamo_orig_callable") or hasattr(fn, "_orig_mod"):
        raise UsageError(
            "`fn` is compiled already. Pass the plain function or module, and give what you gave "
            "torch.compile as `dynamic` and `options`."
        )
    choices = run_choices(None, timeout, repeats, method)
    require_torch("count_kernels")
    Toolchain.find()  # A host that cannot count is refused before the slow compile.
    options = {key.replace("-", "_"): value for key, value in (options or {}).items()}
    if fixed := sorted(options.keys() & PINNED_CONFIG):
        raise UsageError(
            f"The option {fixed[0]} is fixed, so that counts are the same on any machine. "
            "Leave it out of `options`."
        )
    remedy = "Pass plain tensors and modules, or record a TORCH_TRACE and use count_files."
    require_picklable({"Something that `fn` uses": fn, "An option": options}, inputs, remedy)
    job = {
        "fn": fn,
        "args": inputs,
        "backward": backward,
        "compiled_autograd": compiled_autograd,
        "dynamic": dynamic,
        "options": options or None,
        **_settings(),
    }
    with temporary_folder() as folder:
        counters = _compile(job, folder)
        graphs = [_with_counters(graph, counters) for graph in read_folder(folder / "trace")]
    if not any(graph.code for graph in graphs):
        raise ReadError(
            "torch.compile generated no code, so no CPU kernel. Give a function that computes "
            "with its tensors, and check that Dynamo is not disabled."
        )
    return count_graphs(name_graphs(graphs, name), *choices)


def pinned_environment() -> dict[str, str]:
    """The variables under which torch generates the same code on every machine."""
    return {
        "ATEN_CPU_CAPABILITY": "avx2",
        "TORCHINDUCTOR_CPP_MARCH": MARCH,
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "PYTHONHASHSEED": "0",
        # A cache of our own holds only graphs whose bytes accessed were added up.
        "TORCHINDUCTOR_CACHE_DIR": str(cache_folder("inductor")),
    }


def _settings() -> dict[str, Any]:
    """What of this process's state decides the code that torch.compile would generate."""
    import torch

    return {
        "configs": {n: sys.modules[n].save_config() for n in _CONFIGS if n in sys.modules},
        "pinned": PINNED_CONFIG,
        "grad_enabled": torch.is_grad_enabled(),
        "default_dtype": torch.get_default_dtype(),
        "autocast": torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None,
    }


def _compile(job: Mapping[str, Any], folder: Path) -> dict[str, dict[str, Any]]:
    """Run the worker, and return Inductor's counters by the hash of each graph's code."""
    references = shipping.find_references(job)
    (folder / "job").write_bytes(shipping.pack(job, references, os.fspath))
    environ = os.environ | pinned_environment()
    environ |= {
        "TORCH_TRACE": str(folder / "trace"),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    command = [sys.executable, "-P", "-m", "instrbench.inductor.compile_worker", str(folder)]
    with Guarded(command, env=environ) as guarded:
        status, said = guarded.wait()
    if status or not (folder / "report").exists():
        raise MeasurementError(explain(status, "", said, "The process that compiles"))
    report = json.loads((folder / "report").read_text())
    if "usage" in report:
        raise UsageError(report["usage"])
    if "error" in report:
        raise MeasurementError(
            f"The compiled function raised {report['error']}\n"
            "Check that torch.compile(fn)(*inputs) works without instrbench."
        )
    counters: dict[str, dict[str, Any]] = report["counters"]
    return counters


def _with_counters(graph: Graph, counters: Mapping[str, Mapping[str, Any]]) -> Graph:
    known = counters.get(digest(graph.code), {})
    facts = {name: known.get(name) for name in _COUNTERS}
    # Inductor leaves this at 0 where it did not add the bytes up.
    facts["num_bytes_accessed"] = facts["num_bytes_accessed"] or None
    return replace(graph, facts={**graph.facts, **facts})
