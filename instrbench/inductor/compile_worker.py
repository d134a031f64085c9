"""The process in which `count_kernels` compiles. It leaves a trace, and what it watched."""

import logging
import pickle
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
from torch.utils._pytree import tree_leaves

from instrbench.errors import MeasurementError, UsageError
from instrbench.inductor import torch_state
from instrbench.inductor.compile_watch import unwatched, watching
from instrbench.worker.copies import unpack


def main(folder: Path) -> None:
    report: object
    try:
        job = unpack((folder / "job").read_bytes())
        _configure(job)
        with watching() as report:
            _run(job)
    except UsageError as error:
        report = error
    except (Exception, SystemExit) as error:
        report = MeasurementError(
            f"The compiled function raised {''.join(traceback.format_exception_only(error))}"
            "Check that torch.compile(fn)(*inputs) works without instrbench."
        )
    (folder / "report").write_bytes(pickle.dumps(report))


def _configure(job: dict[str, Any]) -> None:
    for module, (saved, unsaved) in job["configs"].items():
        import_module(module).load_config(saved)
        import_module(module).load_config(unsaved)
    torch._inductor.config.load_config(job["pinned"])
    # On a hit, this cache logs the backward graph too, though it may never be run.
    torch._functorch.config.enable_autograd_cache = False
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch_state.apply(job["state"])
    # Inductor adds up the bytes accessed only for this log.
    log = logging.getLogger("torch._inductor.compile_fx.__inductor_metrics")
    log.setLevel(logging.INFO)
    log.propagate = False
    log.handlers = [logging.NullHandler()]


def _run(job: dict[str, Any]) -> None:
    compiler = torch.compile(dynamic=job["dynamic"], options=job["options"])
    autograd = job["compiled_autograd"] or torch._dynamo.config.compiled_autograd
    with torch._dynamo.compiled_autograd._enable(compiler) if autograd else nullcontext():
        result = compiler(job["fn"])(*job["args"])
        if not job["backward"]:
            return
        outputs = [x for x in tree_leaves(result) if torch.is_tensor(x) and x.requires_grad]
        if not outputs:
            raise UsageError(
                "backward=True, but no output needs a gradient. Give an input or a parameter "
                "`requires_grad=True`, and do not call count_kernels under torch.no_grad()."
            )
        with unwatched():
            gradients = [torch.ones_like(x) for x in outputs]
        torch_state.apply({"autocast": False})  # Autocast is meant for the forward pass alone.
        torch.autograd.backward(outputs, gradients)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
