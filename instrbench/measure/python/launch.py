"""Starting the Python worker, in the same state every time."""

import marshal
import os
import select
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from instrbench.callgrind.failures import explain
from instrbench.errors import MeasurementError, ToolError
from instrbench.host.cache import cache_folder, full_disk_hint, new_folder
from instrbench.host.processes import Guarded, drain
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.environment import project_root
from instrbench.measure.forkserver.server import Server
from instrbench.measure.python import search_path
from instrbench.measure.python.aliases import Aliases

PACKAGE = search_path.real(__file__).parents[2]


@dataclass(frozen=True)
class Launch:
    """What a worker imports before it forks, and from where. Equal launches share a worker."""

    home: Path
    path: tuple[Path, ...]
    packages: tuple[tuple[str, Path], ...]  # found by name, not on the path
    imports: tuple[str, ...] = ()
    suite: Path | None = None
    # A suite's worker serves the run that listed its benchmarks, and no other.
    run: object = None
    failures: dict[object, str] = field(default_factory=dict, compare=False)

    @cached_property
    def projects(self) -> list[Path]:
        """The checkouts that the worker imports from, the benchmark's own first."""
        places = [self.home, *self.path, *(place.parent for _, place in self.packages)]
        found: list[Path] = []
        for place in places:
            outside = not search_path.is_standard(place) and not search_path.is_installed(place)
            if outside and not any(map(place.is_relative_to, found)):
                found.append(project_root(place))
        return [root for root in found if root != root.parent]

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases.of([*self.projects, *_virtual_environment()])


def check_extension() -> None:
    if not all(find_spec(f"instrbench.worker.{name}") for name in ("_native", "_pause")):
        raise ToolError(
            "Counting Python needs instrbench's C extension, which was not built when it was "
            "installed. Install a C compiler and Python's headers (`apt install gcc python3-dev`), "
            "and then install instrbench again with `--force-reinstall --no-cache-dir`."
        )


def rehearse(
    launch: Launch, environment: Mapping[str, str], patience: Callable[[], object] = bool
) -> dict[str, Any]:
    """Do the worker's imports without Valgrind, which fills the code cache, and return its report.

    `patience` is called now and then, and may raise.
    """
    check_extension()
    folder = new_folder()
    try:
        command = _configure(launch, folder, environment, Aliases(()))
        env = _interpreter_environment(environment)
        with Guarded([*command, "rehearse"], env=env, stderr=subprocess.PIPE) as guarded:
            printed = _wait(guarded.process, patience)
        report = read_report(folder)
        if report is None:
            reason = explain(guarded.process.returncode, "", printed, "Python")
            return {"error": reason + full_disk_hint(folder)}
        report["watched"] = [p for p in report.get("watched", ()) if not p.startswith(str(folder))]
        return report
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def start(launch: Launch, benchmark: Benchmark) -> tuple[Server, Callable[[], bool]]:
    """A worker under Valgrind, and a test of whether what it imported is still as it was."""
    environment = benchmark.process_environment
    failure_key = tuple(environment.items())
    if failure_key in launch.failures:
        raise MeasurementError(launch.failures[failure_key])
    watched: dict[str, object] = {}
    if launch.suite is None:
        rehearsal = rehearse(launch, environment)
        if "error" in rehearsal:
            raise MeasurementError(rehearsal["error"])
        watched = _stamps(rehearsal["watched"])
    try:
        server = _start_warm(launch, environment, benchmark)
    except MeasurementError as error:
        launch.failures[failure_key] = str(error)
        raise
    if launch.suite is None:
        watched |= _stamps(_libraries(server.pid))
    return server, lambda: _stamps(watched) == watched


def read_report(folder: Path) -> dict[str, Any] | None:
    with suppress(OSError, EOFError, ValueError):
        report: dict[str, Any] = marshal.loads((folder / "report").read_bytes())
        return report
    return None


def _start_warm(launch: Launch, environment: Mapping[str, str], benchmark: Benchmark) -> Server:
    aliases = launch.aliases
    aliases.create()
    pause = find_spec("instrbench.worker._pause")
    assert pause is not None and pause.origin is not None
    for last_try in (False, True):
        folder = new_folder()
        (folder / "pause.so").symlink_to(pause.origin)
        preload = f"{folder}/pause.so {environment.get('LD_PRELOAD', '')}".strip()
        env = _interpreter_environment(environment) | {"LD_PRELOAD": preload}
        command = _configure(launch, folder, environment, aliases)
        server = Server([*command, "serve"], env, folder, benchmark)
        report = read_report(folder) or {}
        if not server.start_error and (last_try or not report.get("cold")):
            return server
        server.close()
        if server.start_error:
            reason = aliases.reveal(report.get("error", server.start_error))
            raise MeasurementError(reason + full_disk_hint(folder.parent))
    raise AssertionError("unreachable")


def _configure(
    launch: Launch, folder: Path, environment: Mapping[str, str], aliases: Aliases
) -> list[str]:
    """Write what worker/boot.py reads, and return the command that runs it, but for its mode."""
    version = f"{sys.implementation.cache_tag}-{sys.hexversion:x}{sys.abiflags}"
    (folder / "code").symlink_to(cache_folder(version))
    (folder / "instrbench").symlink_to(PACKAGE)
    hide = aliases.hide
    suite = None
    if launch.suite:
        root = search_path.package_root(launch.home)
        package = ".".join(launch.home.relative_to(root).parts)
        suite = package, launch.suite.stem, hide(launch.suite.with_suffix(""))
    prefix = search_path.real(sys.prefix)
    executable = search_path.real(os.path.dirname(sys.executable)) / os.path.basename(
        sys.executable
    )
    installed = (search_path.real(sysconfig.get_path("stdlib")), *search_path.site_folders())
    config = {
        "path": [hide(entry) for entry in launch.path],
        "packages": {name: hide(place) for name, place in launch.packages}
        | {"instrbench": f"{folder}/instrbench"},
        "pth_lines": [(hide(place), line) for place, line in search_path.pth_lines()],
        "installed": (f"{folder}/", *(hide(place) + "/" for place in installed)),
        "prefix": hide(prefix),
        "executable": hide(executable),
        "code_cache": f"{folder}/code",
        "environ": {name: value for name, value in environment.items() if name == "LD_PRELOAD"},
        "imports": launch.imports,
        "suite": suite,
    }
    # Version 2 writes the same bytes whatever else refers to these objects.
    (folder / "config").write_bytes(marshal.dumps(config, 2))
    # A virtual environment's interpreter would read its real path from pyvenv.cfg.
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    return [python, "-S", "-P", "-B", f"{folder}/instrbench/worker/boot.py", str(folder)]


def _virtual_environment() -> list[Path]:
    return [search_path.real(sys.prefix)] if sys.prefix != sys.base_prefix else []


def _interpreter_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """With the variables that this interpreter may be unable to start without."""
    needed = {}
    library = os.path.join(sys.base_prefix, "lib")
    if library in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        needed["LD_LIBRARY_PATH"] = library
    if home := os.environ.get("PYTHONHOME"):
        needed["PYTHONHOME"] = home
    return needed | dict(environment)


def _wait(process: subprocess.Popen[bytes], patience: Callable[[], object]) -> str:
    """Wait for the process, and return the end of what it printed."""
    assert process.stderr is not None
    os.set_blocking(process.stderr.fileno(), False)
    printed = b""
    while process.poll() is None:
        patience()
        select.select([process.stderr], [], [], 0.02)
        printed = drain(process.stderr.fileno(), printed)
    return drain(process.stderr.fileno(), printed).decode(errors="replace")


def _libraries(pid: int) -> set[str]:
    with suppress(OSError):
        lines = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).splitlines()
        return {line[line.index("/") :] for line in lines if ".so" in line and "/" in line}
    return set()


def _stamps(paths: Iterable[str]) -> dict[str, object]:
    """What shows that a file was changed, made or removed."""
    stamps: dict[str, object] = {}
    for path in paths:
        if path.startswith(("/proc/", "/sys/", "/dev/")):
            continue
        try:
            stat = os.stat(path)
        except (OSError, ValueError):
            stamps[path] = None
        else:
            # A path with a final slash was only tested for being a folder.
            stamps[path] = path.endswith("/") or (stat.st_ino, stat.st_size, stat.st_ctime_ns)
    return stamps
