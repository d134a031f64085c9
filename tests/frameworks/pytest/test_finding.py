"""Which of a project's tests are benchmarks, and what is said where they cannot be collected."""

import textwrap
from pathlib import Path

import pytest
from _pytest.mark.expression import Expression
from support import load_suite

from instrbench.errors import MeasurementError, SuiteError
from instrbench.frameworks.find import find_benchmarks
from instrbench.frameworks.pytest import collection
from instrbench.frameworks.pytest.files import benchmark_files
from instrbench.frameworks.pytest.inside.selection import with_benchmarks
from instrbench.frameworks.search import NoBenchmarkError, Search, SuiteImportError
from instrbench.settings import Settings

ONE = "def test_one(benchmark):\n    benchmark(int)\n"
WRAPPER = "import pytest\n@pytest.fixture\ndef timed(benchmark):\n    return benchmark\n"


@pytest.fixture
def write(tmp_path):
    def write(files):
        for name, text in {"pyproject.toml": "[tool.pytest.ini_options]\n", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))

    return write


@pytest.fixture
def find(tmp_path):
    def find(path=".", **settings):
        search = Search(tmp_path, Settings(**settings), announce=find.said.append)
        return sorted(each.name for each in find_benchmarks([tmp_path / path], search))

    find.said = []
    return find


@pytest.mark.parametrize(
    ("text", "conftest", "is_found"),
    [
        (ONE, "", True),
        ("class TestIt:\n  async def test_it(self, *, codspeed_benchmark): pass", "", True),
        ("import pytest\npytestmark = pytest.mark.benchmark", "", True),
        ("def test_it(timed): pass", WRAPPER, True),
        ("def test_it(): pass", "def f(item): item.add_marker(pytest.mark.benchmark)", True),
        ("def test_it(benchmark) pass", "", True),
        ("def test_it(t): pass", WRAPPER.replace("fixture", "fixture(name='t')"), True),
        ("def test_it(): pass", WRAPPER.replace("fixture", "fixture(autouse=True)"), True),
        ("@pytest.mark.usefixtures('timed')\nclass TestIt: pass", WRAPPER, True),
        ("def test_it(request): request.getfixturevalue('benchmark')", "", True),
        ("def perf_it(\n    benchmark,\n): pass", "", True),
        ("def test_it(): pass", WRAPPER, False),
        ("def test_it(run): pass", "@tool\ndef run(instructions): pass", False),
        ("def test_it():\n  'a benchmark, in words'", "", False),
        ("def assemble(instructions): pass", "", False),
        ("def perform(instructions): pass", "", False),
        ("def test_it(): self._benchmark.benchmark()", "", False),
    ],
)
def test_files_are_recognised_by_their_text(write, tmp_path, text, conftest, is_found):
    write({"tests/deep/test_it.py": text, "tests/conftest.py": conftest})
    assert benchmark_files(tmp_path) == [tmp_path / "tests/deep/test_it.py"] * is_found


@pytest.mark.parametrize(
    ("helper", "text"),
    [
        (WRAPPER, "from helper import *\ndef test_it(timed): pass"),
        ("class Rows:\n def test_it(self, benchmark): pass", "class TestIt(helper.Rows): pass"),
        ("counted = pytest.mark.benchmark(group='a')", "@counted\ndef test_it(): pass"),
    ],
)
def test_a_sign_is_followed_from_another_folder(write, tmp_path, helper, text):
    write({"conftest.py": "", "support/helper.py": helper, "tests/test_it.py": text})
    assert benchmark_files(tmp_path / "tests") == [tmp_path / "tests/test_it.py"]


def test_a_parent_conftest_is_seen_where_nothing_marks_the_project(write, find, tmp_path):
    write({"tests/conftest.py": WRAPPER, "tests/deep/test_it.py": "def test_it(timed): pass"})
    (tmp_path / "pyproject.toml").unlink()
    assert find("tests/deep") == ["tests/deep/test_it.py::test_it"]


@pytest.mark.parametrize(
    ("expression", "selected"),
    [
        ("not benchmark and not network", ["", "benchmark"]),
        ("not (benchmark or network)", ["", "benchmark"]),
        ("not perf", ["", "benchmark", "network", "benchmark network"]),
        ("benchmark and network", ["network", "benchmark network"]),
        ("not benchmark(group='io') and network", ["network", "benchmark network"]),
        ("not slow_benchmark and not network", ["", "benchmark"]),
    ],
)
def test_a_filter_loses_only_its_part_about_benchmarks(expression, selected):
    matches = Expression.compile(with_benchmarks(expression)).evaluate
    tests = ["", "benchmark", "network", "benchmark network"]
    assert [t for t in tests if matches(lambda name, t=t, **_: name in t.split())] == selected


def test_every_kind_of_benchmark_under_a_path_is_found(write, find):
    asks = "config.getoption('codspeed', False)"
    write(
        {
            "pytest.ini": """
                [pytest]
                addopts = -m 'not benchmark and not network' --ignore=benchmarks --ignore=gpu
                  -p wrappers --benchmark-skip
                pythonpath = .hidden
                markers = network
            """,
            ".hidden/wrappers.py": WRAPPER,
            "bench_own.py": "from instrbench import Timer\nown = Timer('1')",
            "a/b/asv.conf.json": "{}",
            "a/b/benchmarks/__init__.py": "",
            "a/b/benchmarks/deep.py": "def time_it(): pass",
            "unit/test_marks.py": """
                import pytest
                @pytest.mark.benchmark
                def test_marked(): pass
                @pytest.mark.network
                def test_online(benchmark): pass
                def test_late(request): request.getfixturevalue("benchmark")
            """,
            "unit/bench_by_name.py": ONE,
            "shop/timing.py": "import absent\ndef time_one(benchmark): pass",
            "benchmarks/test_ignored.py": ONE,
            "gpu/test_gpu.py": ONE,
            "wrapped/test_wrapped.py": "def test_one(timed): pass",
            "flagged/conftest.py": f"def pytest_ignore_collect(config): return not {asks}",
            "flagged/test_flagged.py": ONE,
            "dropped/conftest.py": """
                import sys
                def pytest_collection_modifyitems(items):
                    if "--benchmark-only" not in sys.argv:
                        items[:] = [item for item in items if "dropped" not in item.nodeid]
            """,
            "dropped/test_dropped.py": ONE,
        }
    )
    assert find() == [
        "benchmarks/test_ignored.py::test_one",
        "deep.time_it",
        "dropped/test_dropped.py::test_one",
        "flagged/test_flagged.py::test_one",
        "own",
        "unit/bench_by_name.py::test_one",
        "unit/test_marks.py::test_late",
        "unit/test_marks.py::test_marked",
        "wrapped/test_wrapped.py::test_one",
    ]
    assert [line.partition(". ")[0] for line in find.said] == [
        "pytest's settings deselect 1 benchmark in unit/test_marks.py",
        "pytest's settings ignore gpu/test_gpu.py",
    ]


def test_a_test_that_only_the_fixed_environment_turns_off_fails(write, tmp_path, monkeypatch):
    marked = "@pytest.mark.skipif(not os.getenv('{0}'), reason='')\ndef test_{0}(benchmark): pass\n"
    write({"test_it.py": "import os, pytest\n" + marked.format("SET") + marked.format("UNSET")})
    monkeypatch.setenv("SET", "1")
    with_it, without_it = load_suite(tmp_path, tmp_path)
    with pytest.raises(MeasurementError, match=r"variables SET\. .*`pass-environ`"):
        with_it.target.count(with_it, None)
    assert without_it.target is collection.TARGET


def test_a_name_is_the_same_in_every_checkout(write, find):
    text = "import pytest\n@pytest.mark.parametrize('f', [__file__])\ndef test_it(benchmark, f): 0"
    write({"tests/test_it.py": text})
    assert find() == ["tests/test_it.py::test_it[<root>/tests/test_it.py]"]


def test_pytest_decides_and_what_is_left_out_is_said(write, find):
    write(
        {
            "pytest.ini": "[pytest]\naddopts = -m 'not slow'\nmarkers = slow",
            "tests/conftest.py": WRAPPER,
            "tests/base.py": "class Base:\n    def test_inherited(self, timed): pass",
            "tests/test_a.py": """
                import pytest
                from base import Base

                class TestIt(Base):
                    def test_plain(self): pass

                @pytest.mark.slow
                def test_slow(benchmark): pass
            """,
            "tests/test_optional.py": f"import pytest\npytest.importorskip('absent')\n{ONE}",
            "tests/test_unrelated.py": "import absent",
            "other/test_never_imported.py": "import os\nos._exit(1)",
        }
    )
    assert find() == ["tests/test_a.py::TestIt::test_inherited"]
    said = "\n".join(find.said)
    assert "cannot collect it" in said and "test_unrelated.py" in said
    assert "Skipped tests/test_optional.py: could not import 'absent'" in said
    assert "deselect 1 benchmark in tests/test_a.py" in said


def test_files_that_pytest_only_collects_by_name_are_found(write, find):
    write({"benchmarks/parsing.py": ONE})
    assert find("benchmarks") == ["benchmarks/parsing.py::test_one"]


def test_a_file_that_imports_instrbench_is_still_imported_by_pytest(write, find):
    test = "import instrbench, shop\ndef test_it(instructions): pass"
    write({"pytest.ini": "[pytest]\npythonpath = lib", "lib/shop.py": "", "test_it.py": test})
    assert find("test_it.py") == ["test_it.py::test_it"]


@pytest.mark.parametrize("broken", ["tests/test_it.py", "tests/conftest.py"])
def test_a_collection_error_names_its_file_and_the_missing_module(write, find, broken):
    write({"tests/test_it.py": ONE, broken: f"import absent\n{ONE}"})
    with pytest.raises(SuiteImportError, match="No module named 'absent'") as raised:
        find("tests")
    assert raised.value.file.match(broken) and raised.value.missing == "absent"
    assert raised.value.cause.startswith("ModuleNotFoundError: No module named 'absent'")


def test_a_missing_plugin_is_named(write, find):
    write({"test_it.py": ONE, "pytest.ini": "[pytest]\nrequired_plugins = pytest-absent"})
    with pytest.raises(SuiteError, match=r"(?s)pytest could not start.*pytest-absent"):
        find()


def test_a_wrong_node_id_is_named(write, find):
    write({"test_it.py": ONE})
    with pytest.raises(NoBenchmarkError, match=r"(?s)no such test.*test_it.py::test_two"):
        find(Path("test_it.py::test_two"))


def test_a_path_without_benchmarks_says_what_was_looked_for(write, find):
    write({"tests/test_it.py": "def test_it(): pass"})
    with pytest.raises(NoBenchmarkError, match=r"(?s)`benchmark`.*asv\.conf\.json"):
        find("tests")


def test_timers_are_not_lost_in_a_file_that_only_pytest_can_import(write, find):
    text = f"import shop\nfrom instrbench import Timer\nown = Timer('1')\n{ONE}"
    write({"pytest.ini": "[pytest]\npythonpath = lib", "lib/shop.py": "", "bench_it.py": text})
    with pytest.raises(SuiteImportError, match="No module named 'shop'"):
        find()
