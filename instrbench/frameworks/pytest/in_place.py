"""Counting a call or block of the `instructions` fixture where it stands.

The worker starts a second pytest like this one, and runs the same test up to that count.
"""

import os
import shlex
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from instrbench.errors import MeasurementError
from instrbench.frameworks.pytest.collection import plugins, runner_for_file
from instrbench.frameworks.pytest.inside.items import node_name, outline
from instrbench.frameworks.pytest.inside.plugins import MUTED, REPLACED
from instrbench.frameworks.pytest.instructions import Earlier, in_place
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Skipped
from instrbench.measure.python import search_path
from instrbench.measure.python.jobs import Uncounted
from instrbench.measure.python.launch import Launch
from instrbench.measure.python.under_pytest import running_test
from instrbench.measure.run import count_all
from instrbench.results.stats import CallgrindStats
from instrbench.worker.spec import Spec

_LEFT_OUT = {"_pytest", *MUTED, *REPLACED}
_PYTESTS_OWN = ("-o", "--override-ini", "-W", "--pythonwarnings", "--log-level")
_PICKLE_IT = (
    "To count a pickled copy of the call instead, which sees nothing that the test has patched, "
    "mark the test `@pytest.mark.instrbench(in_place=False)`."
)


def count_in_place(
    item: pytest.Item, benchmark: Benchmark[Any], spec: Spec, earlier: Earlier, is_block: bool
) -> CallgrindStats:
    """Count in the worker's copy of the test. A failure is a result with an `error`."""
    target = benchmark.target

    def count(same: Benchmark[Any], options: RunOptions) -> Results:
        try:
            return target.count(same, options)
        except Skipped as reason:
            raise MeasurementError(f"Under Valgrind, the test was skipped: {reason}") from None
        except Uncounted as stopped:
            if not stopped.answer:
                raise
            problem = f"The test gave the call other input under Valgrind: {stopped.answer}"
            raise MeasurementError(problem) from None

    if not spec.options["cwd"]:  # If the test has changed folder, it will do so there too.
        benchmark = replace(benchmark, cwd=item.config.invocation_params.dir)
    request = {"runs_outside_too": True, "outline": None if is_block else outline(spec)}
    placed = in_place(benchmark, _launch(item), node_name(item), earlier, **request)
    stats = count_all([replace(placed, target=replace(target, count=count))], RunOptions())[
        placed.name
    ]
    if stats.error is None or is_block:
        return stats
    return replace(stats, error=f"{stats.error}\n{_PICKLE_IT}")


# Which of this pytest's flags the one inside the worker gets.
# A project's own flags may choose what its fixtures make, so they must go along. Those that select,
# distribute or report tests must not, since a count would then depend on them.
def named_plugins(config: pytest.Config) -> list[str]:
    """The plugins that were asked for by `-p` or by the environment."""
    named = [*config.option.plugins, *os.environ.get("PYTEST_PLUGINS", "").split(",")]
    return [name for name in map(str.strip, named) if name and not name.startswith("no:")]


def forwarded_flags(config: pytest.Config) -> tuple[str, ...]:
    words = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *config.invocation_params.args]
    plugins = (word for name in named_plugins(config) for word in ("-p", name))
    return (*plugins, *_wanted(list(map(str, words)), config))


def _wanted(words: list[str], config: pytest.Config) -> Iterator[str]:
    flags = {*_PYTESTS_OWN, *_projects_flags(config)}
    is_wanted = False
    for word in words:
        if word.startswith("-") and not word[1:2].isdigit():
            is_wanted = (word.partition("=")[0] if word.startswith("--") else word[:2]) in flags
        elif word in config.option.file_or_dir:
            is_wanted = False
        if is_wanted:
            yield word


class _Recorder:
    """Stands for pytest's parser, which does not tell who added a flag."""

    def __init__(self) -> None:
        self.flags: list[str] = []

    def addoption(self, *flags: str, **_: object) -> None:
        self.flags += flags

    def __getattr__(self, name: str) -> object:
        """`getgroup` leads back here, and `addini` does nothing."""
        return self.addoption if name == "_addoption" else lambda *_, **__: self


def _projects_flags(config: pytest.Config) -> list[str]:
    recorder = _Recorder()
    # The hooks have run before, and pytest refuses what they would register a second time.
    manager = copy(config.pluginmanager)
    vars(manager).update(dict.fromkeys(("add_hookspecs", "register"), lambda *_, **__: None))
    given = {"parser": recorder, "pluginmanager": manager}
    for hook in config.hook.pytest_addoption.get_hookimpls():
        if str(hook.function.__module__).partition(".")[0] not in _LEFT_OUT:
            hook.function(*(given[name] for name in hook.argnames))
    return recorder.flags


def _launch(item: pytest.Item) -> Launch:
    """The test's worker. It is the same for all tests of a file, however pytest was started."""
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
    """Follow the links in the folder's path. The file keeps its name, which is in its tests'."""
    return search_path.real(file.parent) / file.name
