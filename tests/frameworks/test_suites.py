"""Finding suites and their benchmarks, which takes no Valgrind."""

import subprocess
import sys

import pytest
from support import load_suite

from instrbench import Timer
from instrbench.frameworks import find
from instrbench.frameworks.search import Search
from instrbench.measure.compiled.c import declared_names
from instrbench.settings import Settings
from instrbench.timer import spec_of


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_timers_are_found_in_containers_of_any_size_and_depth(tmp_path):
    suite = """from instrbench import Timer
wide = {n: [Timer("n")] for n in range(150)}
deep = [[[[[{"k": (Timer("1"),)}]]]]]
among_data = [*range(500), [Timer("2")]]
data = [(n, n) for n in range(1000)]
data.append(data)
"""
    write(tmp_path, {"bench_many.py": suite})
    benchmarks = load_suite(tmp_path / "bench_many.py")
    wide = [f"wide[{n},0]" for n in range(150)]
    assert [each.name for each in benchmarks] == [*wide, "deep[0,0,0,0,0,k,0]", "among_data[500,0]"]
    assert benchmarks[0].code.suite.timer_variables == ("among_data", "deep", "wide")


def test_suites_under_build_and_dist_count_unless_a_build_made_them(tmp_path):
    real = ["benchmarks/build/bench_b.py", "benchmarks/dist/bench_a.py", "pkg/bench_a.py"]
    write(tmp_path, {name: f"# {name}" for name in real})
    made = {
        "build/lib/pkg/bench_a.py": "# stale",
        "dist/bench_a.py": "# pkg/bench_a.py",
        "build/deps/bench_theirs.py": "",
    }
    write(tmp_path, made | {".gitignore": "/build/deps\n"})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    said = []
    assert find.suite_files(tmp_path) == [tmp_path / name for name in real]
    find.load_suites([tmp_path], Search(tmp_path, Settings(), announce=said.append))
    assert [name in said[0] for name in made] == [True] * 3


@pytest.mark.parametrize(
    ("timer", "expected"),
    [
        (Timer("1"), (3, 2)),
        (Timer("1", warmup=10), (10, 2)),
        (Timer("1", "pass", "", None, None, None, None, None, None, 1), (3, 1)),
        (Timer.command(["true"]), (3, 2)),
        (Timer.command(["true"], warmup=0, num_threads=1), (0, 1)),
    ],
)
def test_what_a_timer_writes_out_comes_before_a_marker(timer, expected):
    options = spec_of(timer, {"warmup": 3, "num_threads": 2}).options
    assert (options["warmup"], options["num_threads"]) == expected


def test_a_variable_that_is_defined_elsewhere_is_not_the_setups():
    assert declared_names("extern int x; int y = 1; const extern char *z;") == ["y"]


def test_a_decorated_benchmark_belongs_to_the_module_that_was_being_imported(tmp_path):
    helper = "from instrbench import benchmark\nmake = lambda n: benchmark(label=n)(lambda: dict)\n"
    suite = "import helper\nhelper.make('made')\n"
    write(tmp_path, {"helper.py": f"{helper}make('the helpers own')", "bench_a.py": suite})
    benchmarks = load_suite(tmp_path / "bench_a.py")
    assert [each.name for each in benchmarks] == ["made"]


def test_looking_for_benchmarks_does_not_wait_for_pytest_to_be_imported():
    script = "import sys, instrbench.frameworks.find; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
