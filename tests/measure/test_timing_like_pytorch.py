"""One script, given our classes and then PyTorch's, yields the same fields and the same tables."""

import itertools
import os
import pickle
import random
import re
from importlib.util import find_spec

import pytest

import instrbench

pytestmark = [
    pytest.mark.torch,
    pytest.mark.skipif(not find_spec("torch") and not os.environ.get("CI"), reason="needs torch"),
]
FIELDS = (
    *("number_per_run", "raw_times", "times", "median", "mean", "iqr", "significant_figures"),
    *("has_warnings", "title", "as_row_name", "metadata", "stmt", "setup", "global_setup"),
    *("label", "sub_label", "description", "env", "num_threads"),
)


def measure(benchmark, seed):
    """Measurements on a clock that the statement moves by random amounts, and what it saw."""
    import torch

    draw, seen, now = random.Random(seed), [], [0.0]

    def clock():
        now[0] += 1e-9
        return now[0]

    def work(seconds, noise, threads):
        now[0] += seconds * (1 + noise * draw.random() ** 3)
        seen.append(threads)

    results = []
    envs = [["before", "afterwards"], [None]][seed % 2]
    for label, env, threads, size, way in itertools.product(
        ("dot", "a longer label"), envs, (2, 1), (1, 30, 700), ("mul/sum", "bmm")
    ):
        if draw.random() < 0.15:
            continue
        timer = benchmark.Timer(
            stmt="work(seconds, noise, torch.get_num_threads())",
            setup="\n    a = 1\n    b = 2\n" if size == 1 else "pass",
            timer=clock,
            globals={
                "work": work,
                "seconds": size * draw.choice((1, 1.05, 2.5, 6)) * 10.0 ** -(3 + seed % 3),
                "noise": draw.choice((0, 0.05, 0.5, 3)),
            },
            label=label,
            sub_label=f"[{size}]",
            description=way,
            env=env,
            num_threads=threads,
        )
        results.append(timer.timeit(draw.choice((1, 5))))
        results.append(timer.blocked_autorange(lambda *x: seen.append(x), min_run_time=0.01))
        results.append(timer.adaptive_autorange(max_run_time=0.03))
    return pickle.loads(pickle.dumps(results)), [*seen, torch.get_num_threads()]


def tables(benchmark, results):
    compare = benchmark.Compare(results[:7])
    compare.extend_results(results[7:])
    yield str(compare)
    for change in (
        compare.highlight_warnings,
        compare.trim_significant_figures,
        compare.colorize,
        lambda: compare.colorize(rowwise=True),
    ):
        change()
        yield str(compare)


def printed(result):
    return re.sub(r"^<.*>", "", repr(result))


@pytest.mark.parametrize("seed", range(4))
def test_the_same_script_on_both(seed):
    import torch.utils.benchmark as pytorch

    (ours, we_saw), (theirs, they_saw) = measure(instrbench, seed), measure(pytorch, seed)
    assert we_saw == they_saw
    ours += instrbench.Measurement.merge(ours)
    theirs += pytorch.Measurement.merge(theirs)
    for our, their in zip(ours, theirs, strict=True):
        for field in FIELDS:
            assert getattr(our, field) == pytest.approx(getattr(their, field), abs=1e-15), field
        assert printed(our) == printed(their)
    expected = list(tables(pytorch, theirs))
    assert list(tables(instrbench, ours)) == expected
    assert list(tables(instrbench, theirs)) == expected
