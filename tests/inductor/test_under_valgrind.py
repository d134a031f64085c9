"""Timers that import torch under Valgrind. That is slow, so they run here and share a worker."""

from dataclasses import replace

import pytest

from instrbench import Timer
from instrbench.inductor.compiling import PINNED_CONFIG, pinned_environment
from instrbench.inductor.sending import torch_benchmark
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.choices import from_spec
from instrbench.measure.python.imports import choose_worker
from instrbench.measure.python.launch import dry_run_imports
from instrbench.measure.run import count_all

pytestmark = [
    pytest.mark.torch,
    pytest.mark.xdist_group("torch"),
    pytest.mark.usefixtures("one_worker"),
]

SCRIPT = """
import torch
from instrbench import CopyIfCallgrind, FunctionCounts, Language, Timer

def stats(stmt):
    values = {"n": CopyIfCallgrind(8)}
    timer = Timer(stmt, "x = torch.ones(n)", globals=values, label="add", env="tag")
    return timer.collect_callgrind(number=10, collect_baseline=True)

once, twice = stats("x + x"), stats("x + x + x")
print(once)
delta = twice.as_standardized().delta(once.as_standardized()).denoise()
added = FunctionCounts(delta.filter(lambda name: "at::" in name)._data, inclusive=False)
assert 1.8 < twice.counts(denoise=True) / once.counts(denoise=True) < 2.2
assert added.sum() > 0 and once.task_spec.title == "add"

cpp = Timer("std::sort(v.begin(), v.end());", "std::vector<int> v(99);", language=Language.CPP)
first, second = cpp.collect_callgrind(number=5, repeats=2)
assert first.counts() == second.counts() > 5 * 99
"""

# To find its precompiled header Inductor runs the preprocessor, which is slow under Valgrind.
COMPILE = """
import torch
__import__("os").environ.update({environ!r})
import torch._inductor.config
torch._inductor.config.load_config({config!r} | {{"cpp_cache_precompile_headers": False}})
compiled, x = torch.compile(lambda x: x.relu()), torch.randn(16, 64)
compiled(x)
"""


def test_a_script_for_pytorchs_timer_runs_with_only_its_import_changed(capsys):
    exec(SCRIPT, {"__name__": "__main__"})
    assert "10 runs per measurement, 1 thread" in capsys.readouterr().out


def test_replay_equals_the_count_inside_a_real_call(rectified, tmp_path):
    setup = COMPILE.format(environ=pinned_environment(), config=PINNED_CONFIG)
    timer = Timer("compiled(x)", setup, warmup=1)

    # Compiling natively first leaves only cache hits for Valgrind, of kernels and of bytecode.
    (tmp_path / "compiles.py").write_text(setup)
    benchmark = from_spec(timer.spec)
    launch, *_ = choose_worker(benchmark.code, benchmark.home)
    natively = replace(launch, path=(tmp_path, *launch.path), imports=("compiles",))
    assert "error" not in dry_run_imports(natively, benchmark.process_environment, tmp_path)

    real = timer.collect_callgrind(number=1, collect_baseline=False).stats(inclusive=True)
    (kernel,) = real.filter(lambda name: ":kernel [" in name)
    assert kernel.count == rectified["model.inference/cpp_fused_relu_0"].counts()


@pytest.mark.slow
def test_compile_time_can_be_gated(torch):
    def compile_once():
        torch.compile(lambda x: x.relu() * x, backend="eager")(torch.ones(16))

    timer = Timer(compile_once, setup=torch._dynamo.reset, warmup=1, first_run=False)
    (stats,) = count_all([torch_benchmark("compile", timer)], RunOptions(repeats=2)).values()
    assert stats.counts() > 5_000_000  # A call that found its compiled code costs a hundredth.
    assert max(stats.repeats) / min(stats.repeats) < 1.001
    assert [warning for warning in stats.warnings if "varied" not in warning] == []
