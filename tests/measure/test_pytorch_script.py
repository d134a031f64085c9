"""A script for torch.utils.benchmark runs with only its import changed."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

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


@pytest.mark.torch
@pytest.mark.skipif(not find_spec("torch") and not os.environ.get("CI"), reason="needs torch")
def test_a_pytorch_script(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "10 runs per measurement, 1 thread" in done.stdout
