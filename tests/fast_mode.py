"""`pytest --fast` runs the tests that need no Valgrind, torch or browser, and finds them by itself.

A test is skipped at the moment that it imports torch or starts any program but git, since that
program may go on to start Valgrind. A quick test whose programs do not can say so with
`@pytest.mark.fast`. If Valgrind is started all the same, the test fails.
"""

import os
import shlex
import sys
from pathlib import Path

import pytest

_running = []  # the test, from its set-up to its tear-down


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="skip what needs Valgrind or torch")


def pytest_configure(config):
    config.addinivalue_line("markers", "fast: starts programs, but no Valgrind; --fast runs it")
    if config.getoption("fast"):
        sys.addaudithook(_skip_slow_steps)


def pytest_collection_modifyitems(config, items):
    for item in items if config.getoption("fast") else ():
        if item.get_closest_marker("torch") or item.get_closest_marker("browser"):
            item.add_marker(pytest.mark.skip("--fast: it needs torch or a browser"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    _running.append(item)
    try:
        return (yield)
    finally:
        _running.pop()


def _skip_slow_steps(event, arguments):
    if not _running:
        return
    if event == "import" and arguments[0] == "torch":
        pytest.skip("--fast: it imports torch")
    if event == "subprocess.Popen":
        program = Path(os.fsdecode(arguments[0])).name
        if program != "git" and not _running[-1].get_closest_marker("fast"):
            pytest.skip("--fast: it starts a program")


@pytest.fixture(scope="session", autouse=True)
def _valgrind_trace(request, tmp_path_factory):
    """Under --fast, the `valgrind` on PATH does nothing but make this file."""
    folder = tmp_path_factory.mktemp("no-valgrind")
    trace = folder / "started"
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("fast"):
            (folder / "valgrind").write_text(f"#!/bin/sh\n: > {shlex.quote(str(trace))}\nexit 1\n")
            (folder / "valgrind").chmod(0o755)
            patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield trace


@pytest.fixture(autouse=True)
def _fail_if_valgrind_starts(_valgrind_trace):
    yield
    if _valgrind_trace.exists():
        _valgrind_trace.unlink()
        pytest.fail("This test started Valgrind under --fast. Remove its `fast` mark.")
