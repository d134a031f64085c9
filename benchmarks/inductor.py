"""How much sooner a replay counts a graph than running torch.compile under Callgrind does."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from instrbench import Artifact, Timer
from instrbench.inductor.compiling import pinned_environment

MODEL = Path(__file__).resolve().parent.parent / "examples" / "torch_compile" / "model.py"

# Without the first, torch imports itself again to probe the CPU, which would flatter the replay.
QUICK_COMPILE = {"TORCHINDUCTOR_VEC_ISA_OK": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
SETUP = f"""
import torch._inductor.compile_fx
import runpy
model = runpy.run_path({str(MODEL)!r})
compiled, inputs = torch.compile(model["layer"]), model["make_inputs"]()
"""


def replay(folder: Path) -> tuple[float, int]:
    """The whole command's seconds with a warm build cache, and the graph's total."""
    command = [sys.executable, "-m", "instrbench", "inductor", "trace", "-o", "replay.json"]
    for _ in ("cold", "warm"):
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        seconds = time.perf_counter() - start
    return seconds, Artifact.load(folder / "replay.json")["layer.inference"].counts()


def real_call(environ: dict[str, str]) -> tuple[float, int]:
    """Seconds with Inductor's cache warm and only the call instrumented, and its kernels' total."""
    timer = Timer("compiled(*inputs)", SETUP, environ=environ, warmup=2, first_run=False)
    start = time.perf_counter()
    counts = timer.collect_callgrind(number=1).stats(inclusive=True)
    return time.perf_counter() - start, counts.filter(lambda name: ":kernel [" in name).sum()


def measure() -> list[dict]:
    environ = pinned_environment() | QUICK_COMPILE
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "cache")
        traced = os.environ | environ | {"TORCH_TRACE": str(folder / "trace")}
        subprocess.run([sys.executable, str(MODEL)], env=traced, check=True)
        ours, replayed = replay(folder)
        theirs, real = real_call(environ)
    return [
        {
            "work": "a graph that needs no libtorch, against torch.compile under Callgrind",
            "figure": f"{theirs / ours:.0f}x sooner ({ours:.1f} s against {theirs:.0f} s)",
        },
        {
            "work": "its count, replayed and inside the real call",
            "figure": f"{replayed:,} and {real:,}",
        },
    ]
