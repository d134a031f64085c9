"""The worker's start: take on the caller's environment, import, and then serve jobs."""

from __future__ import annotations

import gc
import marshal
import os
import site
import sys

from instrbench.worker import suite

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, NoReturn

    from instrbench.worker.job import Run
    from instrbench.worker.messages import Report
    from instrbench.worker.spec import Spec

    Locate = Callable[[str, str], ModuleSpec | None]
    Specs = Sequence[tuple[str, Spec]]


def main(
    folder: str,
    config: dict[str, Any],
    compiled: list[str],
    users_modules: list[ModuleType],
    locate: Locate,
) -> NoReturn:
    """Serve under Valgrind or, to fill the code cache and list a suite, make a dry run."""
    gc.disable()
    is_dry_run = sys.argv[2] == "dry-run"
    watched: set[str] = set()
    if is_dry_run:
        _watch_files(watched)
    from instrbench.worker import _native, job

    if not is_dry_run:
        _native.open_server(os.fsencode(folder))

    def serve(run: Run | None, found: Report, specs: Specs = ()) -> NoReturn:
        report: Report = {"cold": bool(compiled), "modules": list(sys.modules)}
        report["compiler"] = _native.COMPILER
        report["values"] = {
            name: suite.settings_of(sys.modules[name]) for name in config["imports"]
        }
        report["files"] = job.module_files(0)
        report.update(found)
        if is_dry_run:
            report["watched"] = sorted(path for path in watched if not path.startswith(folder))
            report["benchmarks"] = suite.describe(list(specs))
            _end(folder, report)
        # A child would hang on a lock that another thread held when it was forked.
        may_fork = len(os.listdir("/proc/self/task")) == 1
        _write(folder, report)
        _steady_type_versions(users_modules)
        job.serve(dict(specs), compiled, may_fork, run)

    try:
        _adopt_environment(config)
        for name in config["imports"]:
            __import__(name)
        if config["runner"]:
            from instrbench.worker.counting import start

            name, options = config["runner"]
            serve(None, {"found": start(name, options, folder, None if is_dry_run else serve)})
        specs, timer_variables = (
            suite.load(locate, *config["suite"]) if config["suite"] else ([], [])
        )
        serve(None, {"timer_variables": timer_variables}, specs)
    except BaseException as error:
        from instrbench.worker.tracebacks import describe

        failure: Report = {"error": describe(error, {})}
        if isinstance(error, ImportError):
            failure["missing"] = error.name
        _end(folder, failure)


def _write(folder: str, report: Report) -> None:
    data = marshal.dumps(report)  # type: ignore[arg-type]
    with open(folder + "/report", "wb", buffering=0) as file:
        if file.write(data) < len(data):
            raise OSError(f"Only part of {file.name} was written. Free some space on that disk.")


def _end(folder: str, report: Report) -> NoReturn:
    _write(folder, report)
    os._exit(0)


def _steady_type_versions(users_modules: list[ModuleType]) -> None:
    from instrbench.worker import _native

    for module in users_modules:
        for value in list(vars(module).values()):
            if issubclass(type(value), type) and vars(value).get("__module__") == module.__name__:
                _native.forget_type_version(value)
    _native.round_type_versions()


def _adopt_environment(config: dict[str, Any]) -> None:
    """Do what the `site` module would, with the paths that the caller chose."""
    sys.argv[:] = ["instrbench"]
    # multiprocessing would run boot.py again in a process that it spawns.
    sys.modules["instrbench.worker.boot"] = sys.modules["__main__"]
    sys.modules["__main__"] = type(sys)("__main__")
    sys.prefix = sys.exec_prefix = config["prefix"]
    sys.executable = config["executable"]
    site.PREFIXES[:] = [sys.prefix]
    os.environ.pop("LD_PRELOAD", None)
    os.environ.update(config["environ"])
    site.setquit()
    for sitedir, line in config["pth_lines"]:
        _run_pth_line(sitedir, line)


def _run_pth_line(sitedir: str, line: str) -> None:
    # Old namespace packages read `sitedir` from the frame that runs their line.
    try:
        exec(line)
    except Exception as error:
        print(f"Error in a .pth file in {sitedir}: {error!r}", file=sys.stderr)


def _watch_files(watched: set[str]) -> None:
    """Collect what importing reads or looks for: a change to any of it makes a worker stale."""

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            reads = args[2] & os.O_ACCMODE == os.O_RDONLY
        else:
            reads = event in ("instrbench.probe", "os.listdir", "os.scandir")
        if reads and isinstance(args[0], str | bytes | os.PathLike):
            watched.add(os.fsdecode(args[0]))

    def watching(look: Callable[..., Any]) -> Callable[..., Any]:
        def watched_look(path: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(path, str | os.PathLike):
                name = os.fsdecode(path)
                watched.add(name + "/" if os.access(name + "/", os.F_OK) else name)
            return look(path, *args, **kwargs)

        return watched_look

    sys.addaudithook(hook)
    # These raise no audit event.
    vars(os).update(stat=watching(os.stat), lstat=watching(os.lstat))
