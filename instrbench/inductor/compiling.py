"""count_kernels: compile a function in a process of its own, and count what Inductor made of it."""

import os
import pickle
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from instrbench.errors import MeasurementError, ReadError, UsageError
from instrbench.host.processes import Guarded
from instrbench.host.scratch import cache_folder, temporary_folder
from instrbench.inductor.counting import graph_benchmarks, model_benchmark, run_choices
from instrbench.inductor.read import read_folder
from instrbench.inductor.read.graphs import Graph, name_graphs
from instrbench.inductor.read.logs import digest
from instrbench.inductor.read.module import Module, read_module
from instrbench.inductor.read.values import DTYPES, allocate
from instrbench.inductor.sending import require_picklable, require_torch
from instrbench.inductor.toolchain import MARCH, Toolchain
from instrbench.measure.failures import explain
from instrbench.measure.python import shipping
from instrbench.measure.run import count_all
from instrbench.results.artifact import Artifact

if TYPE_CHECKING:
    from instrbench.inductor.compile_worker import Watched

_COUNTERS = (
    "generated_kernel_count",
    "generated_cpp_vec_kernel_count",
    "ir_nodes_pre_fusion",
    "cpp_to_dtype_count",
    "num_bytes_accessed",
)

# torch makes a million objects as it is imported. Searching them for garbage, then and at the exit,
# would take nearly half of a small compile's time.
_START = """
import gc, sys
gc.disable()
from instrbench.inductor.compile_worker import main
gc.freeze()
gc.enable()
main(sys.argv[1])
gc.freeze()
"""

_CONFIGS = (
    "torch._dynamo.config",
    "torch._functorch.config",
    "torch._inductor.config",
    "torch.compiler.config",
    "torch.fx.experimental._config",
)
PINNED_CONFIG = {
    "cpp.march": MARCH,
    "cpp.simdlen": None,
    "cpp.threads": 1,
    "cpp.dynamic_threads": False,
    "cpp.vec_isa_ok": True,  # We have checked the host. torch's own check is slow.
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
    library_calls: bool = False,
) -> Artifact:
    """Count the kernels and graphs that `torch.compile(fn)(*inputs)` generates, and their total.

    It is compiled in another process, for AVX2 and one thread, with this process's torch settings.
    `backward` also takes the gradient of every output, and `compiled_autograd` has compiled
    autograd do that. The total and the graphs are called `name`, whatever `fn` is called, so that
    two versions match in a diff. `dynamic` and `options` are torch.compile's. The other keywords
    are those of `count_files`.
    """
    if not callable(fn):
        raise UsageError(f"`fn` must be a function or a module, not a {type(fn).__name__}.")
    if hasattr(fn, "_torchdynamo_orig_callable") or hasattr(fn, "_orig_mod"):
        raise UsageError(
            "`fn` is compiled already. Pass the plain function or module, and give what you gave "
            "torch.compile as `dynamic` and `options`."
        )
    settings, run_options = run_choices(None, timeout, repeats)
    require_torch("count_kernels")
    Toolchain.find()  # A host that cannot count is refused before the slow compile.
    options = {key.replace("-", "_"): value for key, value in (options or {}).items()}
    if fixed := sorted(options.keys() & PINNED_CONFIG):
        raise UsageError(
            f"The option {fixed[0]} is fixed, so that counts are the same on any machine. "
            "Leave it out of `options`."
        )
    from instrbench.inductor import torch_state

    state, configs = torch_state.capture("count_kernels"), _configs()
    remedy = "Pass plain tensors and modules, or record a TORCH_TRACE and use count_files."
    custom = {key: value for _, unsaved in configs.values() for key, value in unsaved.items()}
    require_picklable({"fn": fn, "options": options, "config": custom}, inputs, remedy)
    job = {
        "fn": fn,
        "args": inputs,
        "backward": backward,
        "compiled_autograd": compiled_autograd,
        "dynamic": dynamic,
        "options": options or None,
        "configs": configs,
        "pinned": PINNED_CONFIG,
        "state": state,
    }
    with temporary_folder() as folder:
        watched = _compile(job, folder)
        graphs = name_graphs(read_folder(folder / "trace"), name)
    if not any(graph.code for graph in graphs.values()):
        raise ReadError(
            "torch.compile generated no code, so no CPU kernel. Give a function that computes "
            "with its tensors, and check that Dynamo is not disabled."
        )
    # A compile without code has no ".inference" or the like, so its name would be the total's.
    graphs = {f"{n}.uncompiled" if n == name else n: graph for n, graph in graphs.items()}
    runs = {}
    for each, graph in graphs.items():
        graphs[each], runs[each] = _add_watched(graph, watched, library_calls)
    facts = {"graph_breaks": watched["graph_breaks"], "library_calls": library_calls}
    with graph_benchmarks(graphs, settings, library_calls, torch_state.of_libraries(state)) as made:
        return count_all([model_benchmark(name, made, runs, watched["eager"], facts)], run_options)


def pinned_environment() -> dict[str, str]:
    """The variables under which torch generates the same code on every machine."""
    return {
        "ATEN_CPU_CAPABILITY": "avx2",
        "TORCHINDUCTOR_CPP_MARCH": MARCH,
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "PYTHONHASHSEED": "0",
        # Graphs in the user's own cache may lack the counter of bytes accessed.
        "TORCHINDUCTOR_CACHE_DIR": str(cache_folder("inductor")),
    }


def _configs() -> dict[str, tuple[bytes, dict[str, Any]]]:
    """Return each config module's saved settings, and the rest, such as custom passes."""
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    if dynamo and (dynamo._stance.stance != "default" or dynamo._stance.backend):
        raise UsageError(
            "torch.compiler.set_stance is active, and count_kernels cannot carry it to the "
            "process that compiles. Call count_kernels outside it."
        )
    configs = {}
    for name in filter(sys.modules.__contains__, _CONFIGS):
        config = sys.modules[name]
        keys = [key for key in getattr(config, "_save_config_ignore", ()) if key in config._config]
        values = {key: reduce(getattr, key.split("."), config) for key in sorted(keys)}
        unsaved = {k: v for k, v in values.items() if v != config._config[k].default}
        configs[name] = config.save_config(), unsaved
    return configs


def _compile(job: Mapping[str, Any], folder: Path) -> "Watched":
    references = shipping.find_references(job)
    (folder / "job").write_bytes(shipping.pack(job, references, os.fspath))
    environ = os.environ | pinned_environment()
    environ |= {
        "TORCH_TRACE": str(folder / "trace"),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    command = [sys.executable, "-P", "-c", _START, str(folder)]
    with Guarded(command, env=environ) as guarded:
        status, said = guarded.wait()
    if status or not (folder / "report").exists():
        raise MeasurementError(explain(status, "", said, "The process that compiles"))
    report: Watched | Exception = pickle.loads((folder / "report").read_bytes())
    if isinstance(report, Exception):
        raise report
    return report


def _add_watched(
    graph: Graph, watched: "Watched", library_calls: bool
) -> tuple[Graph, Counter[Module]]:
    """Add Inductor's counters to a graph's facts. Also return what its runs did, and how often."""
    assert isinstance(graph.frame.key, tuple)
    key = graph.frame.key[-1], graph.recompile, digest(graph.code)
    known, inputs = (watched["counters"][key], watched["runs"][key]) if graph.code else ({}, {})
    facts = {name: known.get(name) for name in _COUNTERS}
    # Inductor leaves this at 0 where it did not add the bytes up.
    facts["num_bytes_accessed"] = facts["num_bytes_accessed"] or None
    runs: Counter[Module] = Counter()
    for given, times in inputs.items():
        values = (allocate(x[0], x[1], DTYPES.get(x[2])) if type(x) is tuple else x for x in given)
        runs[read_module(graph.code, graph.origin, library_calls, tuple(values))] += times
    return replace(graph, facts={**graph.facts, **facts}), runs
