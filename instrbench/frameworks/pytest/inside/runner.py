"""The runner for pytest. It starts pytest once for a test file, and each job runs one test.

The job's process sets up the test's own fixtures, the session's too, and tears them down. So a
count never depends on which tests ran before it. frameworks/pytest/ is the other end.
"""

from __future__ import annotations

import inspect
import io
import os
import re
import sys
from collections.abc import Callable, Generator
from contextlib import redirect_stderr, suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path, PurePath
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

import _pytest.main
import _pytest.python
import pytest
from _pytest.skipping import evaluate_skip_marks

from instrbench.errors import UsageError
from instrbench.frameworks.pytest.inside.items import (
    MARKERS,
    call_spec,
    kind_of,
    node_name,
    skip_reason,
)
from instrbench.frameworks.pytest.inside.one_test import OneTest
from instrbench.frameworks.pytest.inside.plugins import Plugins
from instrbench.frameworks.pytest.inside.selection import (
    BENCHMARK_RUN,
    is_named_for_benchmarks,
    with_benchmarks,
)

if TYPE_CHECKING:
    from instrbench.worker.counting import Counting, Serve
    from instrbench.worker.messages import Report

_FLAGS = (
    "--capture=no",  # Forked tests would share its files.
    "--color=no",
    "--tb=short",
    "--maxfail=0",
    "--continue-on-collection-errors",
    "--override-ini=faulthandler_timeout=0",  # It starts a thread, and goes by the clock.
    "--override-ini=log_cli=false",
)
# pytest's asserts cost more than Python's, and it caches the files that it rewrites.
_PLAIN = "--assert=plain"


def look(options: dict[str, Any], folder: str) -> dict[str, Any]:
    """List the benchmarks. With `explain`, run that test instead, with pytest's own asserts."""
    tests, listing = OneTest(), Listing(options)

    def explain(session: pytest.Session) -> None:
        listing.found["outcome"] = tests.run(session, options["explain"], None)

    _note_unset_variables(listing.found["unset"])
    flags, plugins = [_PLAIN], [tests, listing]
    if "explain" in options:
        flags, plugins = ["--assert=rewrite"], [*plugins, _Loop(explain)]
    with redirect_stderr(io.StringIO()) as printed:
        status = _run_pytest(options, folder, flags, plugins)
    return listing.found | {"status": int(status), "printed": printed.getvalue()}


def start(options: dict[str, Any], folder: str, serve: Serve) -> None:
    tests, usual_hash = OneTest(), PurePath.__hash__

    # A path keeps its hash, an int whose size follows from the scratch folder's random name. That
    # would move the objects made after it, and so now and then a count.
    def hash_and_forget(path: PurePath) -> int:
        value = usual_hash(path)
        with suppress(AttributeError):
            delattr(path, "_hash")
        return value

    PurePath.__hash__ = hash_and_forget  # type: ignore[method-assign, assignment]

    def run(session: pytest.Session, counting: Counting) -> Report:
        counting.after_set_up = partial(setattr, PurePath, "__hash__", usual_hash)
        return tests.run(session, counting.request["test"], counting)

    def serve_tests(session: pytest.Session) -> None:
        tests.index(session)
        serve(partial(run, session), tests.tools)

    status = _run_pytest(options, folder, [_PLAIN], [tests, _Loop(serve_tests)])
    raise RuntimeError(f"pytest ended under Valgrind before any test ran, with status {status}.")


class _Loop:
    """Takes the place of pytest's loop over the tests."""

    def __init__(self, run: Callable[[pytest.Session], None]) -> None:
        self.run = run

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.run(session)
        return True


class _Targets:
    """Makes pytest collect the given paths alone, and write none of its files into the project."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        config.args[:] = self.paths
        vars(config.option).update(xmlpath=None, usepdb=False, trace=False, pyargs=False)
        # The reports of pytest-html, pytest-json-report, Allure and pytest-reportlog.
        vars(config.option).update(
            htmlpath=None, json_report=False, allure_report_dir=None, report_log=None
        )


def _run_pytest(options: dict[str, Any], folder: str, flags: list[str], plugins: Any) -> int:
    paths = list(options["paths"])
    args = [*options["args"], *_FLAGS, *flags, f"--override-ini=cache_dir={folder}/cache"]
    if options.get("root"):
        args += ["--rootdir", options["root"]]
    if options.get("inifile"):
        args += ["-c", options["inifile"]]
    # Projects look here to tell that they are being tested.
    sys.argv[:] = ["pytest", *(flag for flag in BENCHMARK_RUN if flag in args)]
    if "file" in options:
        _hide_all_but(options["file"])
    return pytest.main([*args, *paths], [Plugins(options["plugins"]), _Targets(paths), *plugins])


def _hide_all_but(file: str) -> None:
    """Have pytest's listings show only the way to `file`: a stray file would move the heap."""

    def towards_file(folder: Path, *_: object) -> list[_Entry]:
        return [_Entry(os.path.join(folder, Path(file).relative_to(folder).parts[0]))]

    for module in (_pytest.main, _pytest.python):
        vars(module)["scandir"] = towards_file


class _Entry:
    """As much of an os.DirEntry as pytest uses."""

    def __init__(self, path: str) -> None:
        self.path, self.name = path, os.path.basename(path)

    def is_dir(self) -> bool:
        return os.path.isdir(self.path)

    def is_file(self) -> bool:
        return os.path.isfile(self.path)


class Listing:
    """Fills `found`, which frameworks/pytest/collection.py reads."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.paths = [Path(path) for path in options["paths"]]
        self.folders = [Path(folder) for folder in options.get("folders", ())]
        self.more_files = [Path(file) for file in options.get("more_files", ())]
        self.own_selection = options.get("own_selection", ())
        self.collected: list[pytest.Item] = []
        self.found: dict[str, Any] = {"errors": [], "skipped": [], "seen": [], "unset": []}

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, None, None]:
        try:
            yield
        except Exception as error:
            self._note_conftest(error)
            raise

    def pytest_configure(self, config: pytest.Config) -> None:
        from glob import escape

        inifile = config.inipath and str(config.inipath)
        self.found.update(root=str(config.rootpath), inifile=inifile)
        for file in self.more_files:
            if _defines_a_test(file, config):
                config.getini("python_files").append(escape(str(file)))
            else:  # It is the project's own code, and need not be importable here.
                self.found["seen"].append(str(file))
        for flag, name in (("-m", "markexpr"), ("-k", "keyword")):
            if flag not in self.own_selection:
                setattr(config.option, name, with_benchmarks(config.getoption(name)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """Also look where tests name a plugin's fixture that wraps `benchmark`."""
        from instrbench.host.project import project_files

        names = _wrappers(session.config.pluginmanager.get_plugins()) if self.folders else []
        files = (
            (file for path in self.paths for file in project_files(path, "*.py")) if names else ()
        )
        self.folders += [f.parent for f in files if any(name in f.read_bytes() for name in names)]

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self.found["began"] = True
        self.found["seen"].append(str(collector.path))

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(self, collection_path: Path) -> Generator[None, Any, Any]:
        """Import no tests in folders that show no sign of a benchmark, and do not ignore one
        that is named for benchmarks.
        """
        is_ignored, path = (yield), collection_path
        if is_named_for_benchmarks(path) and "--ignore" not in self.own_selection:
            is_ignored = is_ignored and not any(f.is_relative_to(path) for f in self.more_files)
        near = (path.is_relative_to(each) or each.is_relative_to(path) for each in self.folders)
        return is_ignored or (bool(self.folders) and not any(near))

    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        if isinstance(node, pytest.Collector) and not self._note_conftest(call.excinfo.value):
            error = call.excinfo.value
            cause = error.__cause__ if isinstance(error, node.CollectError) else error
            # Notes show only the first line, where pytest's own says nothing of the cause.
            first = [f"{type(cause).__name__}: {cause}"] if cause else []
            said = "\n".join([*first, report.longreprtext])
            self.found["errors"].append((str(node.path), said, _missing_module(error)))

    def pytest_internalerror(self, excrepr: object) -> None:
        print(excrepr, file=sys.stderr)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped and isinstance(report.longrepr, tuple):
            self.found["skipped"].append((report.nodeid, skip_reason(report)))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.collected.append(item)  # A conftest may drop tests without reporting them.

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        wanted = {node_name(item): item for item in session.items if kind_of(item)}
        self.found["tests"] = [_describe(name, item) for name, item in wanted.items()]
        names = (node_name(item) for item in self.collected if kind_of(item))
        self.found["deselected"] = [name for name in names if name not in wanted]
        # A file of base classes is there for the files that import it.
        files = (vars(m).get("__file__") for m in sys.modules.values() if type(m) is type(sys))
        self.found["seen"] += [file for file in files if isinstance(file, str)]
        return True

    def _note_conftest(self, error: Any) -> bool:
        if is_conftest := type(error).__name__ == "ConftestImportFailure":
            from instrbench.worker.tracebacks import describe

            cause = error.__cause__
            self.found["errors"].append(
                (str(error.path), describe(cause, {}), _missing_module(cause))
            )
        return is_conftest


def _describe(name: str, item: pytest.Item) -> dict[str, Any]:
    test: dict[str, Any] = {"name": name, "file": str(item.path), "kind": kind_of(item)}
    test["skips"] = _is_marked_to_skip(item)
    try:
        # Any callable will do: only the keywords of the test's markers are wanted.
        test["description"] = call_spec(item, _describe).describe()
    except UsageError as error:
        test["error"] = str(error)
    return test


def _defines_a_test(file: Path, config: pytest.Config) -> bool:
    names = re.findall(r"\b(?:def|class)\s+(\w+)", file.read_text(errors="replace"))
    patterns = (*config.getini("python_functions"), *config.getini("python_classes"))
    return any(n.startswith(p) or fnmatch(n, p) for n in names for p in patterns)


def _is_marked_to_skip(item: pytest.Item) -> bool:
    try:
        return evaluate_skip_marks(item) is not None
    except (Exception, pytest.fail.Exception):  # Running the test will report it.
        return False


def _wrappers(plugins: set[object]) -> list[bytes]:
    """The names of other plugins' fixtures that ask for `benchmark`, however indirectly."""
    asked = {
        name: set(inspect.signature(value).parameters)
        for plugin in filter(inspect.ismodule, plugins)
        for name, value in vars(plugin).items()
        # Before pytest 8.4, a fixture is a function.
        if type(value).__name__ in ("FixtureFunctionDefinition", "function")
    }
    names = set(MARKERS)
    while more := {name for name in asked if names & asked[name]} - names:
        names |= more
    return [name.encode() for name in names - set(MARKERS)]


def _note_unset_variables(names: list[str]) -> None:
    """Add to `names` each variable that the project's own code looks for and does not find."""
    usual = type(os.environ).__getitem__

    def look_up(environ: Any, name: str) -> Any:
        try:
            return usual(environ, name)
        except KeyError:
            files = (frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe(1)))
            caller = next((file for file in files if not file.startswith("<frozen")), "")
            if not caller.startswith(os.path.dirname(io.__file__)) and "-packages/" not in caller:
                names.append(name)
            raise

    type(os.environ).__getitem__ = look_up  # type: ignore[method-assign]


def _missing_module(error: BaseException | None) -> str | None:
    while error and not isinstance(error, ImportError):
        error = error.__cause__
    return error.name if isinstance(error, ImportError) else None
