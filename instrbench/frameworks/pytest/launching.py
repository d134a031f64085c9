"""What the worker needs to know to start pytest."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from instrbench.measure.python.launch import Runner

Plugin = tuple[str, str, str, str]  # an entry point's name and value, its distribution and version

RUNNER = "pytest_session"


@cache
def _installed() -> list[Plugin]:
    return sorted(
        (each.name, each.value, each.dist.name, each.dist.version)
        for each in entry_points(group="pytest11")
        if each.dist
    )


def plugins(is_wanted: Callable[[str], bool] = bool) -> tuple[Plugin, ...]:
    return tuple(plugin for plugin in _installed() if is_wanted(plugin[0]))


def runner_for_file(
    file: Path, root: Path, inifile: Path | None, args: tuple[str, ...], loaded: tuple[Plugin, ...]
) -> Runner:
    """It collects the whole file and no other, so that no selection of tests moves a count."""
    return Runner.of(
        RUNNER, paths=(file,), file=file, root=root, inifile=inifile, args=args, plugins=loaded
    )
