"""How near a model's total with library calls is to the whole compiled call under Callgrind."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import torch

from instrbench import Timer
from instrbench.inductor import count_kernels
from instrbench.inductor.compiling import PINNED_CONFIG, pinned_environment
from instrbench.measure.valgrind import fixed_environment

EXAMPLES = Path(__file__).resolve().parent.parent / "examples" / "torch_compile"

# To find its precompiled header Inductor runs the preprocessor, which is slow under Valgrind.
SETUP = f"""
import torch._inductor.compile_fx
import sys
sys.path.append({str(EXAMPLES)!r})
from transformer import make
torch._inductor.config.load_config({PINNED_CONFIG | {"cpp_cache_precompile_headers": False}!r})
torch.set_grad_enabled(False)
model, tokens = make()
compiled = torch.compile(model)
compiled(tokens)
"""


def measure() -> list[dict]:
    sys.path.append(str(EXAMPLES))
    model, tokens = import_module("transformer").make()
    with torch.no_grad():
        artifact = count_kernels(model, tokens, library_calls=True)
    total = artifact["model"].counts()
    kernels = sum(
        stats.counts() * stats.facts["calls_per_graph"]
        for stats in artifact.values()
        if "kernel" in stats.facts and "operator" not in stats.facts
    )
    # Compiling natively first leaves only cache hits for Valgrind.
    environ = pinned_environment()
    subprocess.run([sys.executable, "-c", SETUP], env=fixed_environment(environ), check=True)
    timer = Timer("compiled(tokens)", SETUP, environ=environ, warmup=1, first_run=False)
    whole = timer.collect_callgrind(number=1).counts()
    return [
        {
            "work": "a two-layer transformer's total with library calls, against the whole call",
            "figure": f"{total / whole:.1%} ({total:,} of {whole:,}; kernels alone {kernels:,})",
        }
    ]
