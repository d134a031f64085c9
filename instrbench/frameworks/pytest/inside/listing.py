"""pytest's dry run: list the tests that are benchmarks, or run one to hear why it fails."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from instrbench.errors import UsageError
from instrbench.frameworks.pytest.inside.items import call_spec, node_name

FIXTURES = ("benchmark", "codspeed_benchmark")
MARKERS = FIXTURES


def kind_of(item: pytest.Item) -> str | None:
    """How a test says what to count: by `instructions`, a `fixture` or a `marker`."""
    fixtures = getattr(item, "fixturenames", ())
    if "instructions" in fixtures:
        return "instructions"
    if any(name in fixtures for name in FIXTURES):
        return "fixture"
    return "marker" if any(map(item.get_closest_marker, MARKERS)) else None


class Listing:
    """Fills `found`, which frameworks/pytest/collection.py reads."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.folders = [Path(folder) for folder in options.get("folders", ())]
        self.more_files = options.get("more_files", ())
        self.keeps_selection = options.get("keeps_selection", False)
        self.found: dict[str, Any] = {"errors": [], "skipped": [], "deselected": []}

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, None, None]:
        try:
            yield
        except Exception as error:
            self._note_conftest(error)
            raise

    def pytest_configure(self, config: pytest.Config) -> None:
        inifile = config.inipath and str(config.inipath)
        self.found.update(root=str(config.rootpath), inifile=inifile)
        config.getini("python_files").extend(self.more_files)
        # `-m "not benchmark"` in addopts keeps them out of ordinary runs, which this is not.
        if not self.keeps_selection and any(name in config.option.markexpr for name in MARKERS):
            config.option.markexpr = ""

    def pytest_collectstart(self) -> None:
        self.found["began"] = True

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Import no tests in folders that show no sign of a benchmark."""
        near = (
            collection_path.is_relative_to(folder) or folder.is_relative_to(collection_path)
            for folder in self.folders
        )
        return True if self.folders and not any(near) else None

    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        if isinstance(node, pytest.Collector) and not self._note_conftest(call.excinfo.value):
            error = call.excinfo.value
            cause = error.__cause__ if isinstance(error, node.CollectError) else error
            # Notes show only the first line, where pytest's own says nothing of the cause.
            first = [f"{type(cause).__name__}: {cause}"] if cause else []
            said = "\n".join([*first, report.longreprtext])
            self.found["errors"].append((str(node.path), said, _missing_module(error)))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped and isinstance(report.longrepr, tuple):
            self.found["skipped"].append((report.nodeid, skip_reason(report)))

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self.found["deselected"] += [node_name(item) for item in items if kind_of(item)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        wanted = {node_name(item): item for item in session.items if kind_of(item)}
        self.found["tests"] = [_describe(name, item) for name, item in wanted.items()]
        return True

    def _note_conftest(self, error: Any) -> bool:
        if is_conftest := type(error).__name__ == "ConftestImportFailure":
            from instrbench.worker.tracebacks import describe

            cause = error.__cause__
            self.found["errors"].append(
                (str(error.path), describe(cause, {}), _missing_module(cause))
            )
        return is_conftest


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    return f"expected to fail: {getattr(report, 'wasxfail', '')}".removesuffix(": ")


def _describe(name: str, item: pytest.Item) -> dict[str, Any]:
    test: dict[str, Any] = {"name": name, "file": str(item.path), "kind": kind_of(item)}
    try:
        # Any callable will do: only the keywords of the test's markers are wanted.
        test["description"] = call_spec(item, _describe).describe()
    except UsageError as error:
        test["error"] = str(error)
    return test


def _missing_module(error: BaseException | None) -> str | None:
    while error and not isinstance(error, ImportError):
        error = error.__cause__
    return error.name if isinstance(error, ImportError) else None
