"""How near a model's total with library calls is to the whole compiled call under Callgrind."""

import runpy
import subprocess
import sys
from pathlib import Path

import torch

from instrbench import Timer
from instrbench.callgrind.valgrind import fixed_environment
from instrbench.inductor import count_kernels
from instrbench.inductor.compiling import PINNED_CONFIG, pinned_environment

MODEL = Path(__file__).resolve().parent.parent / "examples" / "torch_compile" / "transformer.py"
WITHIN = 0.15

# To find its precompiled header Inductor runs the preprocessor, which is slow under Valgrind.
SETUP = f"""
import torch._inductor.compile_fx
import runpy
torch._inductor.config.load_config({PINNED_CONFIG | {"cpp_cache_precompile_headers": False}!r})
torch.set_grad_enabled(False)
model, tokens = runpy.run_path({str(MODEL)!r})["make"]()
compiled = torch.compile(model)
compiled(tokens)
"""


def measure() -> list[dict]:
    model, tokens = runpy.run_path(str(MODEL))["make"]()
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
            "target": f"within {WITHIN:.0%}",
            "met": abs(total / whole - 1) <= WITHIN,
        }
    ]
