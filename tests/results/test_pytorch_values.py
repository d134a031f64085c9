"""Everything that torch 2.13 prints and computes for its own stored counts."""

import json
from dataclasses import replace

import pytest
from support import outside_data

from instrbench import CallgrindStats, FunctionCount, FunctionCounts, TaskSpec


def printed(value):
    return repr(value).split("\n")[1:]


@pytest.fixture
def computed():
    stored = json.loads(outside_data("torch/callgrind_artifacts.json").read_text())

    def table(key):
        rows = (row.split(" ", 1) for row in stored[key])
        return FunctionCounts(tuple(FunctionCount(int(n), f) for n, f in rows), "incl" in key)

    def stats(name, stmt):
        tables = [
            f"{of}_{kind}" for of in ("baseline", name) for kind in ("inclusive", "exclusive")
        ]
        return CallgrindStats(TaskSpec(stmt, "pass"), 1000, True, *map(table, tables), None)

    plain = stats("ones_no_data", "y = torch.ones(())")
    filled = stats("ones_with_data", "y = torch.ones((1,))")
    delta = filled.as_standardized().delta(plain.as_standardized())
    return {
        "no_data": printed(plain),
        "no_data.counts()": plain.counts(),
        "no_data.counts(denoise=True)": plain.counts(denoise=True),
        "no_data.stats()": printed(plain.stats()),
        "no_data.stats(inclusive=True)": printed(plain.stats(inclusive=True)),
        "no_data.stats() at linewidth 160": printed(replace(plain.stats(), _linewidth=160)),
        "no_data.stats() - no_data.baseline_exclusive_stats": printed(
            plain.stats() - plain.baseline_exclusive_stats
        ),
        "no_data.as_standardized().stats()": printed(plain.as_standardized().stats()),
        "delta, both standardized": printed(delta),
        "delta rows": [list(row) for row in delta],
        "delta[:5]": printed(delta[:5]),
        "delta, rows starting ???": printed(delta.filter(lambda name: name.startswith("???"))),
    }


def test_every_value_matches(computed):
    assert computed == json.loads(outside_data("torch/expected.json").read_text())
