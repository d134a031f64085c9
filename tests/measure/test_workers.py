"""When a started worker is used again, and when it must not be."""

import os
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from types import ModuleType

import pytest

from instrbench import Timer
from instrbench.host.processes import TimedOut
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.choices import from_spec
from instrbench.measure.forkserver import pool
from instrbench.measure.python.jobs import run_job
from instrbench.measure.valgrind import USUAL_THREADS


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    pool.close_idle()


def result_of(expression, project, setup="import subject", native=True, **options):
    """The value in a worker. A native one is kept or replaced by the same rules, and is quicker."""
    stmt = f"with open('said', 'w') as said: said.write(str({expression}))"
    benchmark = from_spec(Timer(stmt, f"{setup}; import os", warmup=0, **options).spec)
    with run_job(replace(benchmark, native=native), RunOptions()):
        return (project / "said").read_text()


def test_a_worker_is_reused_until_its_code_or_data_change(project):
    module = project / "subject.py"
    module.write_text("VALUE = 1\nDATA = open('data').read()")
    (project / "data").write_text("old")
    ask = "(os.getppid(), subject.VALUE, subject.DATA)"
    worker, *values = eval(result_of(ask, project))
    assert values == [1, "old"]
    assert eval(result_of(ask, project))[0] == worker

    # The same size and modification time: what __pycache__ cannot see.
    before = module.stat()
    module.write_text("VALUE = 2\nDATA = open('data').read()")
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert eval(result_of(ask, project))[1:] == (2, "old")
    (project / "data").write_text("new")
    assert eval(result_of(ask, project))[1:] == (2, "new")


def test_a_file_that_an_import_only_looked_for_is_watched(project):
    (project / "subject.py").write_text("import os\nFAST = os.path.exists('fast')")
    assert result_of("subject.FAST", project) == "False"
    (project / "fast").touch()
    assert result_of("subject.FAST", project) == "True"


def test_a_folder_that_was_replaced_is_not_the_working_directory(project, monkeypatch):
    for turn in "ab":
        (project / "here").mkdir()
        monkeypatch.chdir(project / "here")
        assert result_of(repr(turn), project / "here", "pass") == turn
        (project / "here").rename(project / turn)


def test_optimised_bytecode_is_cached_apart(project):
    (project / "subject.py").write_text("ASSERTED = []\nassert ASSERTED.append(1) is None")
    environs = {"PYTHONOPTIMIZE": "1"}, {}
    found = [result_of("subject.ASSERTED", project, environ=environ) for environ in environs]
    assert found == ["[]", "[1]"]


def test_a_change_to_a_module_that_the_worker_lacks_is_pointed_out(project, monkeypatch):
    (project / "patched.py").write_text("SIZE = 10\ndef work(): return sum(range(SIZE))")
    module = __import__("patched")
    monkeypatch.setattr(module, "SIZE", 5000)
    [warning] = Timer(module.work).collect_callgrind(1).warnings
    assert "`patched.SIZE` is 5000 in this process, but was counted as 10" in warning


def test_a_worker_with_threads_is_not_forked(project):
    (project / "subject.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "threads = ThreadPoolExecutor(1)\nthreads.submit(int).result()"
    )
    ask = "subject.threads.submit(abs, -4).result(30)"
    assert [result_of(ask, project, native=native) for native in (True, True, False)] == ["4"] * 3


def test_the_interpreter_looks_as_it_does_outside(project):
    facts = "(os.path.realpath(sys.prefix), os.getcwd(), 'pause' in os.getenv('LD_PRELOAD', ''))"
    assert eval(result_of(facts, project, "import sys", native=False)) == (
        os.path.realpath(sys.prefix),
        str(project),
        False,
    )


def test_the_worker_and_the_suites_names_load_no_other_package(project):
    setup = "import sys; from instrbench import Timer, benchmark"
    loaded = eval(result_of("sorted({m.split('.')[0] for m in sys.modules})", project, setup))
    others = set(loaded) - sys.stdlib_module_names - {"__main__", "_distutils_hack", "_virtualenv"}
    assert others == {"instrbench"}
    assert not {"typing", "re", "dataclasses"} & set(loaded)


def test_a_file_that_c_code_read_during_the_imports_is_watched(project):
    (project / "subject.py").write_text(
        "import sqlite3\nbase = sqlite3.connect('data.db')\n"
        "(VALUE,) = base.execute('pragma user_version').fetchone()\nbase.close()"
    )
    answers = []
    for value in (1, None, 2):
        if value:
            with closing(sqlite3.connect(project / "data.db")) as base:
                base.execute(f"pragma user_version = {value}")
        answers.append(eval(result_of("(os.getppid(), subject.VALUE)", project)))
    assert answers[0] == answers[1]
    assert (answers[1][1], answers[2][1]) == (1, 2)


def test_sitecustomize_runs_in_the_worker(project, monkeypatch):
    (project / "sitecustomize.py").write_text("import builtins\nbuiltins.CUSTOM = 7")
    monkeypatch.setitem(sys.modules, "sitecustomize", ModuleType("sitecustomize"))
    assert result_of("CUSTOM", project, "pass") == "7"


def test_a_worker_that_lacks_room_for_threads_is_replaced(project):
    setup = (
        "import _thread, time\n_thread.stack_size(1 << 16)\n"
        f"for _ in range({USUAL_THREADS}): _thread.start_new_thread(time.sleep, (600,))"
    )
    threads = result_of("len(os.listdir('/proc/self/task'))", project, f"{setup}\npass", False)
    assert int(threads) == USUAL_THREADS + 1


def test_a_worker_outlives_a_job_that_was_given_up(project):
    worker = result_of("os.getppid()", project, "import time", native=False)
    with pytest.raises(TimedOut):
        result_of("time.sleep(600)", project, "import time", native=False, timeout=0.5)
    assert result_of("os.getppid()", project, "import time", native=False) == worker
