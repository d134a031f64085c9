"""Runs that accept into one baseline at the same time."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import make_stats

from instrbench import Artifact
from instrbench.workflows.baseline import Baseline, Gate


@pytest.mark.parametrize("exists", [True, False])
def test_every_run_keeps_its_update(tmp_path, exists):
    path, names = tmp_path / "base.json", [f"n{index}" for index in range(8)]
    if exists:
        Artifact(dict.fromkeys([*names, "gone"], make_stats(100))).save(path)
    runs = []
    for name in names:  # All have read the file before any writes it.
        baseline, chosen = Baseline(path, ("*",)), {name, "gone"}.__contains__
        result = baseline.diff(Artifact({name: make_stats(200)}), Gate(), chosen)
        runs.append((baseline, result, Gate(), chosen))
    with ThreadPoolExecutor(len(runs)) as threads:
        list(threads.map(lambda run: Baseline.update(*run), runs))
    assert {n: stats.counts() for n, stats in Artifact.load(path).items()} == dict.fromkeys(
        names, 200
    )
    assert list(tmp_path.iterdir()) == [path]
