"""An unedited pytest-codspeed suite beside that tool, and a very long call beside plain Callgrind.

Times are wall-clock, of whole processes.
"""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from speed import CALLGRIND, CODSPEED, median, row, scaling, sooner, timed

from instrbench import Artifact

# Shaped like the suites of small libraries: many tests, each a loop over one cheap call.
SUITE = """
import json, re, textwrap, urllib.parse
import pytest

URL = "https://user:secret@www.example.com:8080/a%20path/to?query=1&more=2#end"
WORK = dict(
    quote=lambda: urllib.parse.quote(URL),
    join=lambda: urllib.parse.urljoin(URL, "../other"),
    query=lambda: urllib.parse.parse_qs("a=1&b=2&c=%20"),
    dump=lambda: json.dumps(dict(url=URL, numbers=[1, 2.5])),
    search=lambda: re.findall("[a-z]+", URL),
    wrap=lambda: textwrap.wrap(URL, 20),
)

@pytest.mark.parametrize("times", range(20, 20 + {sizes}))
@pytest.mark.parametrize("name", WORK)
def test_it(benchmark, name, times):
    work = WORK[name]

    @benchmark
    def run():
        for _ in range(times):
            work()
"""
LONG_CALL = """
def work():
    return sum(n * n for n in range(1_850_000))
"""
LONG = {
    "a Timer": ("bench_long.py", "from instrbench import Timer\nlong = Timer(work)"),
    "a pytest test": ("test_long.py", "def test_long(benchmark):\n    benchmark(work)"),
}


def run(path):
    return [sys.executable, "-m", "instrbench", "run", path, "-o", "out.json"]


def against_codspeed(folder, sizes=25):
    (folder / "test_suite.py").write_text(SUITE.format(sizes=sizes))
    pytest = [sys.executable, "-m", "pytest", "--codspeed", "test_suite.py"]
    command = [*CALLGRIND, "--callgrind-out-file=codspeed.out", *pytest]
    timed([*pytest, "--collect-only"], folder)  # Each starts with its caches filled.
    timed([*run("test_suite.py"), "-k", "quote-20"], folder)
    theirs = timed(command, folder, CODSPEED_ENV="local")
    ours = timed(run("test_suite.py"), folder)
    counted = len(Artifact.load(folder / "out.json"))
    if len(list(folder.glob("codspeed.out.*"))) < counted:
        raise RuntimeError(f"pytest-codspeed did not count its {counted} benchmarks")
    yield sooner(f"{counted} unedited tests, against pytest-codspeed", ours, theirs)


def against_plain_callgrind(folder):
    (folder / "long.py").write_text(LONG_CALL + "work()")
    plain = median(["valgrind", "-q", "--tool=callgrind", sys.executable, "long.py"], folder)
    for kind, (file, code) in LONG.items():
        (folder / file).write_text(LONG_CALL + code)
        ours = median(run(file), folder)
        (stats,) = Artifact.load(folder / "out.json").values()
        work = f"one call of {stats.counts():,} instructions in {kind}, against plain Callgrind"
        figure = f"{ours / plain:.2f}x ({ours:.1f} s against {plain:.1f} s)"
        yield row(work, figure)


def many_tests(folder):
    def write(count):
        (folder / "test_many.py").write_text(CODSPEED.replace("range(50)", f"range({count})"))
        return run("test_many.py")

    timed(write(1), folder)
    return scaling(folder, "pytest benchmarks", write)


def measure():
    parts = [against_plain_callgrind, many_tests]
    if find_spec("pytest_codspeed"):
        parts.insert(0, against_codspeed)
    else:
        print("pytest_codspeed is not installed, so it is not compared.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        return [each for part in parts for each in part(Path(folder))]
