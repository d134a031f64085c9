"""The pytest plugin. Every run of pytest loads this, so the rest is imported when it is needed."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from instrbench.errors import InstrbenchError

if TYPE_CHECKING:
    from instrbench.frameworks.pytest.fixture import Instructions
    from instrbench.frameworks.pytest.session import Session

_FIXTURE: pytest.StashKey[Instructions] = pytest.StashKey()
_SESSION = "instrbench-session"

# A Timer that a test counts by itself has no fixture to tell it which test that is.
running_item: pytest.Item | None = None


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("instrbench", "instruction counts")
    group.addoption(
        "--instrbench-update",
        action="store_true",
        help="Write the baselines of the tests that run, in artifacts/baselines.",
    )
    group.addoption(
        "--instrbench-prune",
        action="store_true",
        help="Delete the baselines of tests and checks that no longer exist.",
    )
    group.addoption(
        "--instrbench-save", metavar="FILE", help="Write one artifact with every count of the run."
    )
    group.addoption(
        "--instrbench-may-skip",
        action="store_true",
        help="Outside CI, skip a test where Valgrind or this environment's baseline is lacking.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "instrbench(**keywords): Timer's keywords for the `instructions` fixture"
    )
    config.pluginmanager.register(_Listener(config))
    try:
        if config.getoption("instrbench_save") is not None:
            _start_session(config)
        if config.getoption("instrbench_prune"):
            from instrbench.frameworks.pytest.session import Pruning

            config.pluginmanager.register(Pruning(config))
    except InstrbenchError as error:
        raise pytest.UsageError(f"instrbench: {error}") from None


@pytest.fixture
def instructions(request: pytest.FixtureRequest) -> Iterator[Instructions]:
    """Counts instructions: `count(function, *args)`, or `check(...)` against a baseline."""
    from instrbench.frameworks.pytest.fixture import Instructions

    fixture = request.node.stash[_FIXTURE] = Instructions(request.node)
    yield fixture
    fixture.finish()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    global running_item
    outer, running_item = running_item, item  # A test may run pytest itself.
    try:
        return (yield)
    finally:
        running_item = outer


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    yield
    if _FIXTURE in item.stash:
        item.stash[_FIXTURE].finish()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    # pytest-xdist brings a report's attributes from its workers to the controller.
    if _FIXTURE in item.stash and (records := item.stash[_FIXTURE].take_records()):
        vars(report)["instrbench"] = records
    return report


class _Listener:
    """Starts the session's part when the first count is reported."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "instrbench") and (session := _start_session(self.config)):
            session.add(report.instrbench)


def _start_session(config: pytest.Config) -> Session | None:
    if hasattr(config, "workerinput"):
        return None
    from instrbench.frameworks.pytest.session import Session

    if not config.pluginmanager.has_plugin(_SESSION):
        config.pluginmanager.register(Session(config), _SESSION)
    session: Session | None = config.pluginmanager.get_plugin(_SESSION)
    return session
