"""Which of the head's files the base is counted with. Code under test must never be among them."""

from pathlib import Path

import pytest
from git_projects import Repo
from support import load_suite, make_stats

from instrbench import Artifact
from instrbench.host.git import WORKING_TREE, Repository
from instrbench.workflows.sides.base import _moved
from instrbench.workflows.sides.checkout import checkout
from instrbench.workflows.sides.suite import Overlay, find_suite, shared_files

CODE = "def work(): pass\n"
TEST = "def test_it(benchmark): pass\n"
GOOGLE = "#include <benchmark/benchmark.h>\nBENCHMARK(BM_it);\n"


def sort_out(folder, files, ran, loaded=(), built=(), opened=()):
    """Edit every file. Return those that are certainly the suite's, and those that may be."""
    repo = Repo.create(folder / "repo", files)
    repo.write({name: text + "\n" for name, text in files.items()})
    repository = Repository(repo.top)
    changed = repository.changed(repository.resolve("HEAD"), WORKING_TREE)
    suite = find_suite(repository, WORKING_TREE, [[repo.top]], None, changed, WORKING_TREE)
    with checkout(repository, WORKING_TREE) as copy:
        Repo(copy.tree).write(dict.fromkeys(built, "\x7fELF"))
        running = {copy.tree / name for name in (*(ran or ()), *built)}
        used = running | {copy.tree / name for name in loaded}
        read = {copy.tree / name for name in opened}
        shared = shared_files(
            copy, suite, used, None if ran is None else running.intersection, read
        )
    certain = set(map(str, shared.certain.names))
    return certain, set(map(str, shared.possible.names)) - certain


@pytest.mark.parametrize(
    "folder", ["llm_bench", "shop/performance", "perf", "benchmarks", "tests", "src/shop/benches"]
)
@pytest.mark.parametrize("suite", ["test_it.py", "tests/test_it.py"])
def test_code_that_ran_is_never_the_suites_whatever_its_folder_is_called(tmp_path, folder, suite):
    own = {"core.py": "from . import sizes\n" + CODE + "'table.json'", "sizes.py": "N = 1"}
    own |= {"bench_tools.py": "'A benchmark runner.'\n" + CODE, "table.json": "", suite: TEST}
    files = {f"{folder}/{name}": text for name, text in own.items()} | {"util.py": CODE}
    ran = [f"{folder}/core.py", f"{folder}/bench_tools.py", "util.py"]
    assert sort_out(tmp_path, files, ran, [f"{folder}/sizes.py"]) == ({f"{folder}/{suite}"}, set())


@pytest.mark.parametrize("folder", ["benchmarks", "speed", "qa/slow"])
def test_helpers_and_inputs_are_the_suites_whatever_its_folder_is_called(tmp_path, folder):
    own = {"test_it.py": TEST, "conftest.py": "", "inputs.py": CODE, "data/words.txt": ""}
    files = {f"{folder}/{name}": text for name, text in own.items()}
    others = {"shop.py": CODE, "README.md": "", f"{folder}/test_other.py": CODE}
    found = sort_out(tmp_path, files | others, ["shop.py"], [f"{folder}/inputs.py"])
    assert found == (set(files), set())


def test_a_module_that_the_product_imports_is_not_the_suites_though_it_only_sets_up(tmp_path):
    files = {"shop.py": "from perf.tuning import work\n" + CODE, "perf/tuning.py": CODE}
    found = sort_out(tmp_path, files | {"perf/test_it.py": TEST}, ["shop.py"], ["perf/tuning.py"])
    assert found == ({"perf/test_it.py"}, set())


def test_a_module_that_makes_what_is_counted_is_not_the_suites(tmp_path):
    files = {
        "perf/test_it.py": TEST,
        "perf/core.py": "work = re.compile('a').match",
        "log.py": CODE,
    }
    assert sort_out(tmp_path, files, [], ["perf/core.py", "log.py"]) == ({"perf/test_it.py"}, set())


def test_a_module_of_the_package_that_the_project_ships_is_never_certainly_the_suites(tmp_path):
    files = {"llm_bench/test_it.py": TEST, "llm_bench/index.py": CODE, "search.py": CODE}
    files["pyproject.toml"] = "project.name = 'llm-bench'"
    found = sort_out(tmp_path, files, ["search.py"], ["llm_bench/index.py"])
    assert found == ({"llm_bench/test_it.py"}, {"llm_bench/index.py"})


def test_what_may_be_either_is_counted_both_ways(tmp_path):
    files = {"shop/__init__.py": CODE, "shop/perf/__init__.py": "", "shop/perf/index.py": CODE}
    files |= {"shop/perf/test_it.py": "import sizes; 'words.txt'\n" + TEST, "sizes.py": "N = 1"}
    files |= {"words.txt": "", "NEWS.txt": "", "shop/sorting.py": CODE + TEST}
    found = sort_out(tmp_path, files, ["shop/__init__.py"], ["shop/perf/index.py", "sizes.py"])
    doubtful = {"shop/perf/index.py", "sizes.py", "words.txt", "shop/sorting.py"}
    assert found == ({"shop/perf/test_it.py"}, doubtful)


def test_inputs_that_the_suite_finds_without_their_names_are_counted_both_ways(tmp_path):
    files = {"shop.py": CODE, "perf/test_it.py": "'samples'\n" + TEST, "perf/loops.py": CODE}
    inputs = {"perf/inputs/a.txt": "", "tests/samples/b.txt": ""}
    files |= inputs | {"perf/README.md": "", "templates/page.html": ""}
    opened = [*inputs, "templates/page.html"]
    found = sort_out(tmp_path, files, ["shop.py", "perf/loops.py"], opened=opened)
    assert found == ({"perf/test_it.py"}, set(inputs))


def test_an_input_whose_name_the_product_knows_is_counted_both_ways(tmp_path):
    files = {"shop.py": CODE + "'index.html'", "perf/test_it.py": TEST, "perf/site/index.html": ""}
    found = sort_out(tmp_path, files, ["shop.py"], opened=["perf/site/index.html"])
    assert found == ({"perf/test_it.py"}, {"perf/site/index.html"})


def test_a_suites_module_is_not_the_namesake_that_the_product_imports(tmp_path):
    own = {"perf/__init__.py": "", "perf/json.py": CODE, "perf/shop/__init__.py": CODE}
    files = own | {"perf/test_it.py": TEST, "shop.py": "import json, shop\n" + CODE}
    assert sort_out(tmp_path, files, ["shop.py"], own) == ({*own, "perf/test_it.py"}, set())


def test_a_suite_that_runs_no_other_file_is_the_code_under_test(tmp_path):
    assert sort_out(tmp_path, {"tests/test_it.py": CODE + TEST}, []) == (set(), set())


def test_a_shard_that_counts_nothing_still_knows_the_heads_benchmarks(tmp_path):
    files = {"shop.py": CODE, "tests/test_it.py": TEST}
    assert sort_out(tmp_path, files, None) == ({"tests/test_it.py"}, set())


@pytest.mark.parametrize(
    ("fresh", "moved"),
    [
        ({"a.py::f[1]": 100_050, "a.py::f[5]": 500_000}, {"a.py::f"}),
        ({"a.py::x": 100_000, "a.py::y": 100_000}, {"a.py::f", "a.py::g"}),
        ({"b.py::g": 100_900}, {"a.py::g"}),
        ({"a.py::x": 100_900}, set()),
    ],
)
def test_each_benchmark_that_has_moved_needs_a_new_one_that_does_its_work(fresh, moved):
    gone = {"a.py::f": 100_000, "a.py::g": 100_000}
    own, laid = (
        Artifact({name: make_stats(total) for name, total in side.items()})
        for side in (gone, fresh)
    )
    assert _moved(own, set(own), laid, set(laid)) == moved


def test_a_folder_that_the_head_has_emptied_is_not_left_in_the_base(tmp_path):
    repo = Repo.create(tmp_path / "repo", {"cases/old/in/a.txt": "", "cases/kept/a.txt": ""})
    with checkout(Repository(repo.top), WORKING_TREE) as copy:
        Overlay(tmp_path / "nothing", (Path("cases/old/in/a.txt"),)).lay(copy)
        assert [each.name for each in (copy.tree / "cases").iterdir()] == ["kept"]


def test_a_source_is_code_under_test_if_its_installed_copy_ran(tmp_path):
    files = {"perf/core.py": CODE, "perf/test_it.py": TEST}
    found = sort_out(tmp_path, files, [], built=[".venv/lib/perf/core.abi3.so"])
    assert "perf/core.py" not in found[0] | found[1]


@pytest.mark.parametrize(
    ("ran", "certain"),
    [
        (["lib.cc", "speed/sort.cc"], {"speed/sort.cc", "speed/inputs.h"}),
        (["lib.cc", "speed/sort.cc", "speed/inputs.h"], set()),
        ([], set()),  # There is no debug information.
    ],
)
def test_a_binarys_sources_are_sorted_by_its_profile(tmp_path, ran, certain):
    files = {"lib.cc": "int x;", "speed/sort.cc": GOOGLE, "speed/inputs.h": "int y;"}
    assert sort_out(tmp_path, files, ran, built=["build/program"])[0] == certain


def test_a_crates_library_is_not_the_suites_though_it_has_benchmarks(tmp_path):
    files = {"Cargo.toml": "", "src/lib.rs": "#[bench]", "benches/it.rs": "fn main() {}"}
    assert sort_out(tmp_path, files, ["src/lib.rs"]) == ({"benches/it.rs"}, set())


def test_a_test_that_pytest_only_looks_at_is_not_among_the_used_files(tmp_path):
    (tmp_path / "test_it.py").write_text("import test_read\ndef test_it(benchmark): benchmark(int)")
    for name in ("test_read.py", "test_beside.py"):
        (tmp_path / name).write_text("SIZE = 1")
    (benchmark,) = load_suite(tmp_path / "test_it.py")
    opened = {Path(file).name for file in benchmark.code.suite.opened}
    assert ("test_read.py" in opened, "test_beside.py" in opened) == (True, False)
