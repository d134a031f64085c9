"""Which of pytest's plugins and flags apply inside the worker.

A project's plugins must work, since its fixtures need them. But one that measures, distributes,
reorders or times out tests would be counted too, or would take the test away from the worker.
Such a plugin is muted: its flags, markers and fixtures remain, and its other hooks do not run.
"""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Generator, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

import pytest

# Packages, with the markers that they would have registered.
MUTED = {
    "instrbench": ("instrbench",),
    "pytest_cov": ("no_cover",),
    "pytest_dependency": ("dependency",),  # It would skip a test that runs without the others.
    "pytest_forked": ("forked",),
    "pytest_memray": ("limit_memory", "limit_leaks"),
    "pytest_randomly": (),
    "pytest_rerunfailures": ("flaky",),
    "pytest_sugar": (),
    "pytest_timeout": ("timeout",),
    "random_order": ("random_order",),
    "testmon": (),
    "xdist": ("xdist_group",),
}
# We take the place of these, installed or not. They are not even loaded: one of them runs git.
REPLACED = {"pytest_benchmark": ("benchmark",), "pytest_codspeed": ("codspeed_benchmark",)}

_PYTESTS_OWN = ("-o", "--override-ini", "-W", "--pythonwarnings", "--log-level")
_HARMLESS_HOOKS = ("pytest_addoption", "pytest_addhooks")
_THEIR_PREFIXES = ("--benchmark-", "--codspeed")
_THEIR_SWITCHES = (
    *("--benchmark-disable", "--benchmark-enable", "--benchmark-only", "--benchmark-skip"),
    "--codspeed",
)
# What test files import from them, for annotations.
_THEIR_MODULES = {"pytest_benchmark": ("fixture", "plugin"), "pytest_codspeed": ("plugin",)}


class Plugins:
    """Loads installed plugins from a list. pytest's own search lists every folder on the path."""

    def __init__(self, installed: Sequence[Sequence[str]]) -> None:
        self.installed = installed  # of each entry point: name, value, distribution and version

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_parse(self, pluginmanager: pytest.PytestPluginManager) -> None:
        register = pluginmanager.register

        def load(group: str, name: str | None = None) -> int:
            wanted = [each for each in self.installed if name in (None, each[0])]
            for entry, value, *_ in wanted:
                if not pluginmanager.has_plugin(entry) and not pluginmanager.is_blocked(entry):
                    pluginmanager.register(_load(value), entry)
            return len(wanted)

        vars(pluginmanager).update(
            load_setuptools_entrypoints=load,
            register=lambda plugin, name=None: register(_muted(plugin), name),
            list_plugin_distinfo=lambda: [
                (None, SimpleNamespace(project_name=distribution, version=version))
                for _, _, distribution, version in self.installed
            ],
        )
        if _is_installed("pytest_benchmark"):  # A conftest may implement its hooks.
            pluginmanager.add_hookspecs(import_module("pytest_benchmark.hookspec"))
        for package, modules in _THEIR_MODULES.items():
            if not _is_installed(package):
                _stand_in(package, modules)

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(
        self, parser: pytest.Parser, args: list[str]
    ) -> Generator[None, None, None]:
        """Accept the replaced plugins' flags, which projects keep in `addopts`."""
        yield
        given = (word.partition("=")[0] for word in args if word.startswith(_THEIR_PREFIXES))
        for flag in dict.fromkeys((*_THEIR_SWITCHES, *given)):
            how: Any = {"action": "store_true"} if flag in _THEIR_SWITCHES else {"nargs": "?"}
            with suppress(ValueError, argparse.ArgumentError):  # A conftest has added it.
                parser.addoption(flag, **how)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        # For these a conftest may skip its benchmarks, or give them a toy's input.
        vars(config.option).update(benchmark_skip=False, benchmark_disable=False)
        for markers in (*MUTED.values(), *REPLACED.values()):
            for marker in markers:
                config.addinivalue_line("markers", marker)


def _is_installed(package: str) -> bool:
    """A project's own folder of that name, which has no __init__.py, does not count."""
    spec = find_spec(package)
    return bool(spec and spec.origin)


def _load(entry_point: str) -> object:
    """The plugin that `package.module` or `package.module:attribute` names."""
    module, _, attributes = entry_point.partition(":")
    if module.partition(".")[0] in REPLACED:
        return ModuleType(module)
    plugin: object = import_module(module.strip())
    for name in filter(None, attributes.strip().split(".")):
        plugin = getattr(plugin, name)
    return plugin


def _muted(plugin: object) -> object:
    package = plugin.__name__.partition(".")[0] if isinstance(plugin, ModuleType) else None
    if package not in MUTED and package not in REPLACED:
        return plugin
    muted = ModuleType(f"muted_{package}")
    for name, value in vars(plugin).items() if package in MUTED else ():
        is_ours = name == "instructions"
        if name in _HARMLESS_HOOKS or not (name.startswith(("pytest_", "_")) or is_ours):
            setattr(muted, name, value)
    return muted


def _stand_in(package: str, modules: Sequence[str]) -> None:
    from importlib.machinery import ModuleSpec

    # The fixture needs the C extension. The rest of this module is also used where that is lacking.
    from instrbench.frameworks.pytest.inside.benchmark_fixture import (
        BenchmarkFixture,
        FixtureAlreadyUsed,
    )

    for name in (package, *(f"{package}.{module}" for module in modules)):
        made = sys.modules[name] = ModuleType(name)
        made.__spec__ = ModuleSpec(name, None)
        vars(made).update(BenchmarkFixture=BenchmarkFixture, FixtureAlreadyUsed=FixtureAlreadyUsed)
        setattr(sys.modules[package], name.rpartition(".")[2], made)


def named_plugins(config: pytest.Config) -> list[str]:
    """The plugins that were asked for by `-p` or by the environment."""
    named = [*config.option.plugins, *os.environ.get("PYTEST_PLUGINS", "").split(",")]
    return [name for name in map(str.strip, named) if name and not name.startswith("no:")]


def forwarded_flags(config: pytest.Config) -> tuple[str, ...]:
    """The flags of the user's pytest that the one inside the worker gets.

    A project's flags may choose what its fixtures make, so they go along. Those that select,
    distribute or report tests do not, since a count would then depend on them.
    """
    # A parser does not tell who added a flag, so the unwanted plugins fill a second one.
    unwanted = pytest.Parser(_ispytest=True)
    for hook in config.hook.pytest_addoption.get_hookimpls():
        if str(hook.function.__module__).partition(".")[0] in {"_pytest", *MUTED, *REPLACED}:
            hook.function(*(unwanted, config.pluginmanager)[: len(hook.argnames)])
    flags = {*_PYTESTS_OWN, *(_flags(config._parser) - _flags(unwanted))}
    kept, is_wanted = [word for name in named_plugins(config) for word in ("-p", name)], False
    given = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *config.invocation_params.args]
    for word in map(str, given):
        if word.startswith("-") and not word[1:2].isdigit():
            is_wanted = (word.partition("=")[0] if word.startswith("--") else word[:2]) in flags
        elif word in config.option.file_or_dir:
            is_wanted = False
        if is_wanted:
            kept.append(word)
    return tuple(kept)


def _flags(parser: pytest.Parser) -> set[str]:
    groups = (parser._anonymous, *parser._groups)
    return {name for group in groups for option in group.options for name in option.names()}
