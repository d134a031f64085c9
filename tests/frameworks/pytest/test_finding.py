"""Which of a project's tests are benchmarks, and what is said where they cannot be collected."""

import textwrap
from pathlib import Path

import pytest

from instrbench.errors import SuiteError
from instrbench.frameworks.find import find_benchmarks
from instrbench.frameworks.pytest.collection import benchmark_files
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
        ("def test_it(): pass", WRAPPER, False),
        ("def test_it():\n  'a benchmark, in words'", "", False),
        ("def assemble(instructions): pass", "", False),
    ],
)
def test_files_are_recognised_by_their_text(write, tmp_path, text, conftest, is_found):
    write({"tests/deep/test_it.py": text, "tests/conftest.py": conftest})
    assert benchmark_files(tmp_path) == [tmp_path / "tests/deep/test_it.py"] * is_found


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
    assert "deselect tests/test_a.py::test_slow" in said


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
