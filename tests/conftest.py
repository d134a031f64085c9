import compileall
import gc
import os
import resource
import shutil
import signal
from contextlib import suppress

import psutil
import pytest
from hypothesis import settings
from support import ROOT

from instrbench.gate.recount import Recounting

QUICK = {"gate", "report", "results", "worker"}
MOST_MEMORY = 8 << 30  # bytes that one process may write to
UNCONFIRMED = """
from instrbench.gate.recount import Recounting
Recounting._confirmed = lambda _, base, head, cases: (base, head)
import instrbench.__main__
"""

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # With torch and pandas imported, collections are slow.


def pytest_configure():
    """Cap the memory of the tests, and of each process that they start."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, hard))


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer():
    """When a test times out, kill the processes that it started, so that it cannot wait on them."""
    result = yield
    fail = signal.getsignal(signal.SIGALRM)

    def kill_and_fail(number, frame):
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        fail(number, frame)

    if callable(fail):
        signal.signal(signal.SIGALRM, kill_and_fail)
    return result


def pytest_sessionstart(session):
    """Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the package."""
    if not hasattr(session.config, "workerinput"):
        compileall.compile_dir(ROOT / "instrbench", quiet=2)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Under xdist, a file's tests stay together unless they name another group, so that its
    fixtures and workers start once. Long groups go first, and the quick ones fill in the end."""
    if not hasattr(config, "workerinput"):
        return
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))
    items.sort(
        key=lambda item: (not item.get_closest_marker("torch"), item.path.parent.name in QUICK)
    )


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """One cache for the whole run, apart from the user's."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INSTRBENCH_CACHE_DIR", str(shared / "instrbench-cache"))
        yield


@pytest.fixture
def empty_cwd(tmp_path_factory, monkeypatch):
    """An empty working directory. A started Valgrind serves only the folder that it started in, so
    this is the same one for every test, where `tmp_path` would cost each a Valgrind of its own."""
    folder = tmp_path_factory.getbasetemp() / "cwd"
    folder.mkdir(exist_ok=True)
    for entry in folder.iterdir():
        shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def _unconfirmed(monkeypatch):
    """Let the first counts decide, here and in what a Repo starts. Confirming starts Valgrind
    again on each side, which doubles the cost of a failing comparison."""
    monkeypatch.setattr(Recounting, "_confirmed", lambda _, base, head, cases: (base, head))
    monkeypatch.setattr("git_projects.Repo.program", ("-c", UNCONFIRMED))
