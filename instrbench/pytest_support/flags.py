"""Which of this pytest's flags the one inside the worker gets.

A project's own flags may choose what its fixtures make, so they must go along. Those that select,
distribute or report tests must not, since a count would then depend on them.
"""

import os
import shlex
from collections.abc import Iterator

import pytest

from instrbench.worker.runners.pytest_plugins import MUTED, REPLACED

_LEFT_OUT = {"_pytest", *MUTED, *REPLACED}
_PYTESTS_OWN = ("-o", "--override-ini", "-W", "--pythonwarnings", "--log-level")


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
    given = {"parser": recorder, "pluginmanager": config.pluginmanager}
    for hook in config.hook.pytest_addoption.get_hookimpls():
        if str(hook.function.__module__).partition(".")[0] not in _LEFT_OUT:
            hook.function(*(given[name] for name in hook.argnames))
    return recorder.flags
