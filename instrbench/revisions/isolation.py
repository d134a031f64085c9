"""Making sure that a revision's benchmarks run its own code.

Code from the user's tree or from an installed copy would be the same on both sides, and every
change would pass.
"""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlparse

from instrbench.callgrind.valgrind import fixed_environment
from instrbench.errors import ToolError
from instrbench.host.project import project_root
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.compiled.code import CompiledCode
from instrbench.measure.program.invocation import Command
from instrbench.measure.python import search_path
from instrbench.measure.python.code import PythonCode
from instrbench.measure.python.launch import PACKAGE, Launch, dry_run_imports
from instrbench.measure.python.packages import package_versions
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import Symbol
from instrbench.revisions.checkout import Checkout

_SOURCE_FOLDERS = ("", "src", "lib", "python")
_CODE = (".py", ".pyc", ".so")
_MEASURING_ITSELF = ("instrbench.callgrind", "instrbench.model", "instrbench.store")
_SAME = "so both sides would count the same code"
_RELATIVE = "Name the project's files by paths relative to the suite, or to the working directory."


class ShadowingModule(NamedTuple):
    """A module that is found in place of the project's own: harmless, if nothing imports it."""

    origin: Path
    distributions: tuple[str, ...]


def check_before(
    copy: Checkout, benchmarks: Sequence[Benchmark[Any]]
) -> dict[str, ShadowingModule]:
    """Refuse what can be seen before counting, and return what hides the project's modules."""
    for benchmark in benchmarks:
        _check_paths(copy, benchmark)
    shadowing: dict[str, ShadowingModule] = {}
    for launch in {
        b.code.suite for b in benchmarks if isinstance(b.code, PythonCode) and b.code.suite
    }:
        report = dry_run_imports(launch, fixed_environment({}), benchmarks[0].cwd)
        imported = report.get("modules", ())
        code = launch.suite.read_text(errors="replace") if launch.suite else ""
        if copy.is_users(PACKAGE) and any(n.startswith(_MEASURING_ITSELF) for n in imported):
            raise ToolError(
                f"{launch.suite} counts instrbench itself, and the worker always imports the one "
                f"that is running, {_SAME}. Use `instrbench run` in each checkout, and `diff`."
            )
        for name in sorted(_own_modules(copy, launch)):
            origin = _origin(name, launch)
            if origin and copy.is_users(origin):
                raise ToolError(
                    f"An import hook leads `{name}` to your working tree ({origin}), {_SAME}. "
                    "Uninstall the package, and put its folder on the path: `PYTHONPATH=src`."
                )
            if origin and not origin.is_relative_to(copy.tree):
                if name in imported or re.search(rf"\b(?:import|from) +{name}\b", code):
                    raise _shadowed(name, origin)
                shadowing[name] = ShadowingModule(
                    origin, tuple(package_versions([name], launch.path))
                )
        opened = (path for path in report.get("watched", ()) if path.endswith(_CODE))
        _refuse_users(copy, f"The suite {launch.suite}", filter(os.path.exists, opened))
    return shadowing


def check_after(
    copy: Checkout, results: Mapping[str, CallgrindStats], shadowing: Mapping[str, ShadowingModule]
) -> Iterator[str]:
    """Refuse results that ran other code, and yield a note on each that may have."""
    for name, stats in results.items():
        files = {file for symbol in stats.costs.functions for file in (symbol.file, symbol.object)}
        files |= stats.source_text.keys()
        contexts = stats.call_tree.contexts if stats.call_tree else ()
        called = {Symbol.from_row(context.function).file for context in contexts}
        files |= called
        packages = stats.environment.packages if stats.environment else {}
        for module, shadow in shadowing.items():
            ran = any(file.startswith((f"{module}/", f"{module}.py")) for file in called)
            if ran or any(package in packages for package in shadow.distributions):
                raise _shadowed(module, shadow.origin)
        ours = str(PACKAGE / "worker")
        _refuse_users(copy, name, (file for file in files if not file.startswith(ours)))
        is_command = stats.definition and stats.definition.language == "command"
        if is_command and files and not any(f.startswith(f"{copy.tree}/") for f in files):
            yield (
                f"{name} ran no machine code from the checkout. If its program is the project's "
                "own, and no script, both sides ran one installed copy: name it by a relative path."
            )


def _shadowed(name: str, by: Path) -> ToolError:
    return ToolError(
        f"`{name}` is imported from an installed copy ({by}) and not from each revision, {_SAME}. "
        "Install the project as editable (`pip install -e .`), or put the folder that holds "
        f"`{name}` on the path: `PYTHONPATH=src`. A build command must build in place, not install."
    )


def _refuse_users(copy: Checkout, who: str, files: Iterable[str]) -> None:
    if found := next(filter(copy.is_users, sorted(filter(os.path.isabs, files))), None):
        raise ToolError(
            f"{who} uses {search_path.real(found)} from your working tree and not from each "
            f"revision, {_SAME}. {_RELATIVE}"
        )


def _check_paths(copy: Checkout, benchmark: Benchmark[Any]) -> None:
    named = []
    if isinstance(code := benchmark.code, CompiledCode):
        named = [*code.sources, *(f.removeprefix("-I").removeprefix("-L") for f in code.flags)]
    paths = [str(benchmark.home / name) for name in named]
    if isinstance(command := benchmark.code, Command):
        program = shutil.which(command.argv[0]) or ""
        scripts = [word for word in command.argv[1:] if word.endswith((".py", ".sh"))]
        paths += [program, *scripts]
        editable = [*sys.path, *map(str, search_path.editable_packages().values())]
        if (
            os.path.dirname(program) == os.path.dirname(sys.executable)
            and "PYTHONPATH" not in benchmark.definition.environ
            and any(p and copy.is_users(p) for p in editable[0 if sys.flags.safe_path else 1 :])
        ):
            raise ToolError(
                f"{benchmark.name} starts {program}, which would import the project from your "
                f"working tree, {_SAME}. Give it `environ={{'PYTHONPATH': 'src'}}`."
            )
    _refuse_users(copy, benchmark.name, paths)


def _own_modules(copy: Checkout, launch: Launch) -> set[str]:
    """The top-level modules that the project provides, in this revision or in the user's tree."""
    roots = {copy.tree, project_root(launch.home)}
    roots |= {copy.top / r.relative_to(copy.tree) for r in roots if r.is_relative_to(copy.tree)}
    folders = [root / name for root in roots for name in _SOURCE_FOLDERS]
    folders += [entry for entry in launch.path if entry.is_relative_to(copy.tree)]
    names = {name for folder in folders for name in search_path.module_names(folder)}
    for site in search_path.site_folders():
        for record in site.glob("*.dist-info/direct_url.json"):
            with suppress(OSError, ValueError, KeyError):
                url = urlparse(json.loads(record.read_bytes())["url"])
                if url.scheme == "file" and copy.is_users(folder := unquote(url.path)):
                    # A wheel or an archive that is kept in the tree may be anybody's.
                    names |= _top_level(record.parent) if os.path.isdir(folder) else set()
    return {name for name in names if name.isidentifier() and not name.startswith("__")} - {
        *sys.stdlib_module_names,
        "instrbench",
    }


def _top_level(info: Path) -> set[str]:
    listings = [info / name for name in ("top_level.txt", "RECORD") if (info / name).exists()]
    lines = listings[0].read_text(errors="replace").splitlines() if listings else []
    return {line.partition("/")[0].partition(".")[0] for line in lines}


def _origin(name: str, launch: Launch) -> Path | None:
    """Where the worker finds a module: it has this process's import hooks, and its own path."""
    for finder in sys.meta_path:
        if search_path.is_table_finder(finder) or not hasattr(finder, "find_spec"):
            continue
        with suppress(Exception):  # Hooks are anybody's code.
            path = list(map(str, launch.path)) if finder is PathFinder else None
            if spec := finder.find_spec(name, path):
                place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
                return search_path.real(place) if os.path.isabs(place) else None
    return dict(launch.packages).get(name)
