"""Nothing that is named, or that looks like a suite, is passed over in silence."""

import pytest

from instrbench.errors import SuiteError
from instrbench.frameworks.find import find_benchmarks
from instrbench.frameworks.search import Search
from instrbench.settings import Settings

FILES = {
    "pyproject.toml": "",
    "notes.txt": "",
    "empty/readme.txt": "",
    "ours/bench_good.py": "from instrbench import Timer\ngood = Timer('len')",
    "theirs/test_it.py": "def test_it(benchmark):\n    benchmark(int)",
    "theirs/bench_broken.py": "from absent import timers",
}


@pytest.fixture
def find(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def find(*paths, **settings):
        said = []
        search = Search(tmp_path, Settings(**settings), announce=said.append)
        found = find_benchmarks([tmp_path / path for path in paths], search)
        return [each.name for each in found], "\n".join(said)

    return find


def test_a_suite_that_does_not_import_is_not_taken_for_another_frameworks(find):
    with pytest.raises(SuiteError, match=r"bench_broken\.py could not be imported"):
        find(".")
    names, said = find("theirs")
    assert names == ["theirs/test_it.py::test_it"]
    assert "cannot be imported" in said and "bench_broken.py" in said


def test_a_path_or_arguments_that_give_nothing_are_named(find):
    with pytest.raises(SuiteError, match=r"No benchmark was found in \S+notes\.txt"):
        find("ours", "notes.txt")
    names, said = find("ours", "empty", framework_args=("-x",))
    assert names == ["good"]
    assert "empty." in said and "`framework-args` is not used" in said
