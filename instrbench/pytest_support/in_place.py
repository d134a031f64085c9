"""Counting a test's calls where they stand: the worker runs the same test, up to that count.

A pickled call leaves behind whatever the test has patched, so it is only what is fallen back on.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from instrbench.define.spec import Spec
from instrbench.errors import MeasurementError
from instrbench.frameworks.pytest.instructions import Earlier, in_place
from instrbench.frameworks.pytest.launching import plugins, runner_for_file
from instrbench.measure.benchmark import Benchmark, Results, RunOptions
from instrbench.measure.python import search_path
from instrbench.measure.python.launch import Launch
from instrbench.measure.python.requests import Uncounted
from instrbench.measure.python.under_pytest import running_test
from instrbench.measure.run import count_all
from instrbench.measure.skips import Skipped
from instrbench.model.stats import CallgrindStats
from instrbench.passes import PASSES
from instrbench.pytest_support.flags import forwarded_flags, named_plugins
from instrbench.worker.runners.pytest_items import node_name, outline

_PICKLED = (
    "The call was pickled, so nothing that the test has patched reached it. To do that without "
    "this warning, mark the test `instrbench(in_place=False)`. It could not be counted in place:"
)
_DIFFERS = "The test gave the call other input under Valgrind, whose environment is fixed:"


def count_plainly(benchmark: Benchmark[Any]) -> CallgrindStats:
    return count_all([benchmark], RunOptions(passes=PASSES))[benchmark.name]


def count_block(
    item: pytest.Item, benchmark: Benchmark[Any], spec: Spec, earlier: Earlier
) -> CallgrindStats:
    return _attempt(_placed(item, benchmark, spec, earlier))[0]


def count_call(
    item: pytest.Item, benchmark: Benchmark[Any], spec: Spec, earlier: Earlier
) -> CallgrindStats:
    """In place if that makes the same call, else pickled, with a warning that says why."""
    stats, difference = _attempt(_placed(item, benchmark, spec, earlier, outline=outline(spec)))
    if stats.error is None:
        return stats
    pickled = count_plainly(benchmark)
    if pickled.error is None:
        reason = f"{_DIFFERS} {difference}" if difference else _summary(stats.error)
        return _warned(pickled, f"{_PICKLED} {reason}")
    if difference:
        return _warned(
            _attempt(_placed(item, benchmark, spec, earlier))[0], f"{_DIFFERS} {difference}"
        )
    if pickled.error.partition("\n")[0] in stats.error:
        return pickled
    return replace(stats, error=f"{stats.error}\nPickling the call failed too: {pickled.error}")


def _attempt(benchmark: Benchmark[Any]) -> tuple[CallgrindStats, str | None]:
    """The result, which may be a failure, and how the call differed there if it did."""
    difference = None

    def count(same: Benchmark[Any], options: RunOptions) -> Results:
        nonlocal difference
        try:
            return benchmark.target.count(same, options)
        except Skipped as reason:
            raise MeasurementError(f"Under Valgrind, the test was skipped: {reason}") from None
        except Uncounted as stopped:
            difference = stopped.answer
            raise

    stats = count_plainly(replace(benchmark, target=replace(benchmark.target, count=count)))
    return stats, difference


def _placed(
    item: pytest.Item, benchmark: Benchmark[Any], spec: Spec, earlier: Earlier, **more: object
) -> Benchmark[Any]:
    if not spec.options["cwd"]:  # If the test has changed folder, it will do so there too.
        benchmark = replace(benchmark, cwd=item.config.invocation_params.dir)
    return in_place(
        benchmark, _launch(item), node_name(item), earlier, runs_outside_too=True, **more
    )


def _launch(item: pytest.Item) -> Launch:
    """The same for all tests of a file, however this pytest was started."""
    config, file = item.config, _real(item.path)
    root, inifile = search_path.real(config.rootpath), config.inipath and _real(config.inipath)
    needed = search_path.providers(named_plugins(config))
    loaded = plugins(config.pluginmanager.has_plugin)
    return Launch(
        home=root,
        path=tuple(search_path.for_pickled_code([file.parent], needed, running_test())),
        packages=tuple(search_path.editable_packages().items()),
        runner=runner_for_file(file, root, inifile, forwarded_flags(config), loaded),
    )


def _real(file: Path) -> Path:
    """A file that is a link keeps its name, which is part of its tests' names."""
    return search_path.real(file.parent) / file.name


def _summary(error: str) -> str:
    return error.strip().partition("\n")[0]


def _warned(stats: CallgrindStats, warning: str) -> CallgrindStats:
    return replace(stats, warnings=(*stats.warnings, warning))
