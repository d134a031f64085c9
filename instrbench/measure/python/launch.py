"""What a Python worker imports, and the command that starts it in the same state every time."""

import hashlib
import itertools
import marshal
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from instrbench.errors import ToolError
from instrbench.host.processes import Deadline, Guarded
from instrbench.host.project import (
    is_installed,
    is_standard,
    package_root,
    project_root,
    real,
    site_folders,
    standard_folder,
)
from instrbench.host.scratch import (
    built_library,
    cache_folder,
    full_disk_hint,
    scratch_folder,
    temporary_folder,
)
from instrbench.measure.failures import explain
from instrbench.measure.python import search_path
from instrbench.measure.python.search_path import RunningTest
from instrbench.measure.valgrind import USUAL_THREADS

if TYPE_CHECKING:
    from instrbench.worker.messages import Report

PACKAGE = real(__file__).parents[2]
# `Path(__file__).parent.parent` must still lead somewhere when it leaves the project, so this many
# folders above a project are mirrored, each with this many entries at most.
_LEVELS = 3
_MOST_ENTRIES = 1000
_STEP = "_"


@dataclass(frozen=True)
class Aliases:
    """Symbolic links in the scratch folder that give these folders paths of one length.

    A longer `__file__` would move every object after it, and so change counts.
    """

    roots: tuple[Path, ...]  # the deepest first

    def create(self) -> None:
        for root in self.roots:
            link = _link(root)
            link.parent.mkdir(parents=True, exist_ok=True)
            _point(link, root)
            for mirror, above in zip(link.parents[:_LEVELS], root.parents, strict=False):
                with suppress(OSError), os.scandir(above) as entries:
                    for entry in itertools.islice(entries, _MOST_ENTRIES):
                        _point(mirror / entry.name, entry.path)

    def to_worker_path(self, path: Path | str) -> str:
        """`path` as the worker sees it."""
        path = Path(path)
        for root in self.roots:
            if path.is_relative_to(root):
                return str(_link(root) / path.relative_to(root))
        return str(path)

    def to_real_paths(self, text: str) -> str:
        """Replace the worker's paths in `text` with the real ones."""
        for root in self.roots:
            link = _link(root)
            mirrors = link, *link.parents[:_LEVELS]
            for mirror, folder in zip(mirrors, (root, *root.parents), strict=False):
                text = text.replace(str(mirror), str(folder))
        return text


def _link(root: Path) -> Path:
    name = hashlib.sha256(os.fsencode(root)).hexdigest()[:12]
    return scratch_folder().joinpath(f"at-{name}", *[_STEP] * _LEVELS)


def _point(link: Path, target: Path | str) -> None:
    with suppress(FileExistsError):
        link.symlink_to(target)


class Runner(NamedTuple):
    """The module that runs another tool's benchmarks in the worker, with its options."""

    name: str
    options: tuple[tuple[str, object], ...]  # plain values, paths, and tuples of those

    @classmethod
    def of(cls, name: str, **options: object) -> "Runner":
        return cls(name, tuple(options.items()))

    def adding(self, **options: object) -> "Runner":
        return Runner(self.name, (*self.options, *options.items()))

    def for_worker(self, seen: Callable[[Path], str]) -> tuple[str, dict[str, object]]:
        def plain(value: object) -> object:
            if isinstance(value, tuple):
                return tuple(map(plain, value))
            return seen(value) if isinstance(value, Path) else value

        return self.name, {key: plain(value) for key, value in self.options}


@dataclass(frozen=True)
class Launch:
    """What a worker imports before it forks, and from where. Equal launches share a worker."""

    home: Path
    path: tuple[Path, ...]
    packages: tuple[tuple[str, Path], ...]  # found by name, not on the path
    children: tuple[Path, ...] = ()  # the PYTHONPATH of the programs that it starts
    imports: tuple[str, ...] = ()
    suite: Path | None = None
    runner: Runner | None = None  # in place of a suite
    # The suite's variables that hold Timers, once they are known.
    timer_variables: tuple[str, ...] | None = None
    most_threads: int = USUAL_THREADS
    # A suite's worker serves the run that listed its benchmarks, and no other.
    run: object = None
    # The code that importing the suite read or looked for, whether or not it became a module.
    opened: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
    def projects(self) -> list[Path]:
        """The checkouts that the worker imports from, the benchmark's own first."""
        places = [self.home, *self.path, *(place.parent for _, place in self.packages)]
        found: list[Path] = []
        for place in places:
            outside = not is_standard(place) and not is_installed(place)
            if outside and not any(map(place.is_relative_to, found)):
                found.append(project_root(place))
        return [root for root in found if root != root.parent]

    @cached_property
    def aliases(self) -> Aliases:
        venv = [real(sys.prefix)] if sys.prefix != sys.base_prefix else []
        roots = sorted({*self.projects, *venv}, key=lambda root: (-len(root.parts), root))
        return Aliases(tuple(roots))


def check_extension() -> None:
    if not all(map(built_library, ("native", "pause", "opened"))):
        raise ToolError(
            "Counting Python needs instrbench's C extension, which was not built when it was "
            "installed. Install a C compiler and Python's headers (`apt install gcc python3-dev`), "
            "and then install instrbench again with `--force-reinstall --no-cache-dir`."
        )


def dry_run_imports(
    launch: Launch,
    environment: Mapping[str, str],
    cwd: Path,
    deadline: Deadline | None = None,
    under: Iterable[str] = (),
) -> "Report":
    """Do the worker's imports without Valgrind, which fills the code cache, and report them."""
    check_extension()
    with temporary_folder() as folder:
        command = [*under, *configure(launch, folder, environment, Aliases(())), "dry-run"]
        with Guarded(command, env=interpreter_environment(environment), cwd=cwd) as process:
            status, printed = process.wait(deadline)
        if report := read_report(folder):
            return report
        return {"error": explain(status, "", printed, "Python") + full_disk_hint(folder)}


def read_report(folder: Path) -> "Report":
    """The report that a worker left in `folder`, or an empty one."""
    report: Report = {}
    with suppress(OSError, EOFError, ValueError):
        report = marshal.loads((folder / "report").read_bytes())
    return report


def configure(
    launch: Launch, folder: Path, environment: Mapping[str, str], aliases: Aliases
) -> list[str]:
    """Write what worker/boot.py reads, and return the command that runs it, but for its mode."""
    (folder / "code").symlink_to(code_cache())
    (folder / "instrbench").symlink_to(PACKAGE)
    seen = aliases.to_worker_path
    suite = None
    if file := launch.suite:
        package = ".".join(launch.home.relative_to(package_root(launch.home)).parts)
        suite = package, file.stem, seen(file.with_suffix("")), launch.timer_variables
    # These are set once Python has started, which would otherwise list PYTHONPATH's folders.
    later = {name: value for name, value in environment.items() if name == "LD_PRELOAD"}
    if launch.children and "PYTHONPATH" not in environment:
        later["PYTHONPATH"] = os.pathsep.join(map(seen, launch.children))
    programs, name = os.path.split(sys.executable)
    installed = (standard_folder(), *site_folders())
    config = {
        "path": [seen(entry) for entry in launch.path],
        "packages": {name: seen(place) for name, place in launch.packages}
        | {"instrbench": f"{folder}/instrbench"},
        "pth_lines": [(seen(place), line) for place, line in search_path.pth_lines()],
        "installed": (f"{folder}/", *(seen(place) + "/" for place in installed)),
        "prefix": seen(real(sys.prefix)),
        "executable": seen(real(programs) / name),
        "code_cache": f"{folder}/code",
        "environ": later,
        "imports": launch.imports,
        "suite": suite,
        "runner": launch.runner and launch.runner.for_worker(seen),
    }
    # Version 2 writes the same bytes whatever else refers to these objects.
    (folder / "config").write_bytes(marshal.dumps(config, 2))
    # A virtual environment's interpreter would read its real path from pyvenv.cfg.
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    return [python, "-S", "-P", "-B", f"{folder}/instrbench/worker/boot.py", str(folder)]


def code_cache() -> Path:
    """The folder in which workers keep compiled modules, by their sources' content."""
    return cache_folder(f"{sys.implementation.cache_tag}-{sys.hexversion:x}{sys.abiflags}")


def interpreter_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Add the variables that this interpreter may be unable to start without."""
    needed = {}
    library = os.path.join(sys.base_prefix, "lib")
    if library in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        needed["LD_LIBRARY_PATH"] = library
    if home := os.environ.get("PYTHONHOME"):
        needed["PYTHONHOME"] = home
    return needed | dict(environment)


@dataclass(frozen=True)
class PythonCode:
    stmt: str | None  # None for a callable
    setup: str | None
    prologue: str = ""  # CopyIfCallgrind's set-ups
    variables: tuple[str, ...] = ()  # the names in `globals`
    heap: str = "fresh"
    suite: Launch | None = None  # the worker that makes the callables and values itself...
    objects: Mapping[str, Any] = field(default_factory=dict)  # ...or else those, to be pickled
    name: str = ""  # as that worker knows it. The benchmark's own name has no secrets in it.
    test: RunningTest | None = None  # the test that they come from
    # Modules with these prefixes are imported for each job, so that more Timers share a worker.
    imported_late: tuple[str, ...] = ()
    # Where the suite's worker has a runner: which benchmark it is to run, and files for that.
    request: dict[str, Any] | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
