"""The process in which `count_kernels` compiles. It leaves a trace, and Inductor's counters."""

import json
import logging
import sys
import traceback
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import torch._dynamo.compiled_autograd
import torch._functorch.config
import torch._inductor.config
from torch._inductor.output_code import CompiledFxGraph
from torch.utils._pytree import tree_leaves

from instrbench.errors import UsageError
from instrbench.inductor.read.trace import digest
from instrbench.worker.copies import unpack


def main(folder: Path) -> None:
    report: dict[str, Any] = {"counters": {}}
    try:
        job = unpack((folder / "job").read_bytes())
        _configure(job)
        _watch_counters(report["counters"])
        _run(job)
    except UsageError as error:
        report["usage"] = str(error)
    except (Exception, SystemExit) as error:
        report["error"] = "".join(traceback.format_exception_only(error)).strip()
    (folder / "report").write_text(json.dumps(report))


def _configure(job: dict[str, Any]) -> None:
    for module, saved in job["configs"].items():
        import_module(module).load_config(saved)
    for name, value in job["pinned"].items():
        setattr(torch._inductor.config, name, value)
    # On a hit, this cache logs the backward graph too, though it may never be run.
    torch._functorch.config.enable_autograd_cache = False
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.set_grad_enabled(job["grad_enabled"])
    torch.set_default_dtype(job["default_dtype"])
    # Inductor adds up the bytes accessed only for this log.
    log = logging.getLogger("torch._inductor.compile_fx.__inductor_metrics")
    log.setLevel(logging.INFO)
    log.propagate = False
    log.handlers = [logging.NullHandler()]


def _watch_counters(counters: dict[str, dict[str, Any]]) -> None:
    """Inductor's totals are the process's, but a graph keeps its own share, in the cache too."""
    post_compile = CompiledFxGraph.post_compile

    def watched(graph: Any, *args: Any, **kwargs: Any) -> Any:
        if deltas := getattr(graph, "metrics_deltas", None):
            counters[digest(graph.source_code)] = vars(deltas)
        return post_compile(graph, *args, **kwargs)

    CompiledFxGraph.post_compile = watched


def _run(job: dict[str, Any]) -> None:
    options = {"dynamic": job["dynamic"], "options": job["options"]}
    compiler = torch.compile(**options)
    autograd = job["compiled_autograd"] or torch._dynamo.config.compiled_autograd
    with torch._dynamo.compiled_autograd._enable(compiler) if autograd else nullcontext():
        with torch.autocast("cpu", job["autocast"]) if job["autocast"] else nullcontext():
            result = compiler(job["fn"])(*job["args"])
        if not job["backward"]:
            return
        outputs = [x for x in tree_leaves(result) if torch.is_tensor(x) and x.requires_grad]
        if not outputs:
            raise UsageError(
                "backward=True, but no output needs a gradient. Give an input or a parameter "
                "`requires_grad=True`, and do not call count_kernels under torch.no_grad()."
            )
        torch.autograd.backward(outputs, [torch.ones_like(x) for x in outputs])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
