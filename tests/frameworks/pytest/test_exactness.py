"""A count does not depend on how pytest was run."""

import json

import pytest

from instrbench import Artifact

FILES = {
    "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['src']\n",
    "src/shop/__init__.py": """
        class Item:
            def __init__(self, name):
                self.name = name

        def distinct(names):
            return len({Item(name) for name in names})

        def __getattr__(name):
            if name != "lazy":
                raise AttributeError(name)
            return __import__("importlib").import_module("shop.lazy")
    """,
    "src/shop/lazy.py": "ONE = 1\n",
    "tests/conftest.py": """
        import pytest

        def lengths(words):
            assert words, "no words"
            return {word: len(word) for word in words}

        @pytest.fixture
        def from_conftest():
            return lengths
    """,
    "tests/unit/__init__.py": "",
    "tests/unit/helpers.py": "def shout(words):\n    return [word.upper() for word in words]\n",
    "tests/unit/test_counts.py": """
        import dataclasses, enum, functools, typing

        import shop
        from packaging.version import Version

        from instrbench import Timer

        from .helpers import shout

        WORDS = {f"word{n}" for n in range(60)}

        @dataclasses.dataclass(eq=False)
        class Point:
            x: int

        class Kind(enum.Enum):
            ONE = 1

        class Pair(typing.NamedTuple):
            first: int

        @functools.lru_cache
        def cached(kind: Kind) -> Pair:
            assert kind
            return Pair(kind.value)

        def local(points):
            assert len(points) > cached(Kind.ONE).first
            return len({Point(point.x) for point in points} | WORDS), "a" in {"a", "b", "c"}

        def test_local(instructions):
            instructions.count(local, [Point(n) for n in range(60)])

        def test_conftest(instructions, from_conftest):
            instructions.count(from_conftest, WORDS)

        def test_project(instructions):
            instructions.count(lambda: shop.distinct(shout(WORDS)) + shop.lazy.ONE)

        def test_installed(instructions):
            instructions.count(Version, "1.2.3rc1")

        def test_text(instructions):
            instructions.count(Timer("len({object() for _ in range(50)})"))
    """,
    "tests/other/test_other.py": "import shop.lazy\ndef test_other(): assert shop.lazy.ONE",
    "more/test_more/__init__.py": "",
    "more/test_more/test_package.py": "def test_more():\n    assert __package__\n",
    "reverse.py": "def pytest_collection_modifyitems(items):\n    items.reverse()\n",
}

PLUGINS = "xdist", "pytest_cov"

# In place of counting, records all that the worker would be given, which takes no Valgrind.
SPY = """
    import json, os, pickletools, pytest
    from instrbench.measure import choices
    from instrbench.measure.benchmark import Target
    from instrbench.measure.python import imports, launch as launching

    def count(benchmark, options):
        launch, payload, _ = imports.choose_worker(benchmark.code, benchmark.home)
        steps = pickletools.genops(payload) if payload else ()
        start = launch.path, launch.packages, launch.imports, launch.aliases
        given = [*map(repr, start), *(f"{step.name} {argument!r}" for step, argument, _ in steps)]
        with open(os.environ["SPY"], "a") as log:
            print(json.dumps([benchmark.name, given]), file=log)
        return {benchmark.name: benchmark.result()}

    @pytest.fixture(autouse=True)
    def spy(monkeypatch):
        monkeypatch.setitem(choices._TARGETS, "python", Target(count))
        monkeypatch.setattr(launching, "scratch_folder", lambda: launching.Path("/scratch"))
"""

# Each run costs seconds, so it differs from the first in several ways at once.
WAYS = [
    (["--import-mode=importlib", "-n1", "--cov=."], {"module": True}),
    (
        ["--import-mode=append", "--assert=plain", "tests/unit", "-preverse"],
        {"PYTHONHASHSEED": "5"},
    ),
    (["-k", "project or text"], {"cwd": "tests/unit", "module": True}),
]


def test_the_worker_is_given_the_same_however_pytest_is_run(new_project, tmp_path):
    project, plugins = new_project(plugins=PLUGINS), tmp_path / "plugins"
    type(project)(plugins).write({"spy.py": SPY, "reverse.py": FILES["reverse.py"]})
    project.write({name: text for name, text in FILES.items() if name != "reverse.py"})

    def given(args, options):
        log = tmp_path / "log"
        log.write_text("")
        done = project.pytest("-p", "spy", *args, SPY=str(log), PYTHONPATH=str(plugins), **options)
        assert done.returncode == 0, done.stdout
        return dict(map(json.loads, log.read_text().splitlines()))

    first = given([], {})
    assert len(first) == 5
    for args, options in WAYS:
        found = given(args, options)
        assert found, args
        for name, steps in found.items():
            assert steps == first[name], (args, name)


# Its count shows where objects lie. Those of real code do so only now and then, as in `memcmp`.
ADDRESSES = """
        EARLY = [bytes(size) for size in range(2, 480, 16)] + [len(WORDS) / 7]

        def test_addresses(instructions):
            late = [bytes(size) for size in range(2, 480, 16)] + [len(WORDS) / 7]
            instructions.count(lambda: sum(range(sum(map(id, EARLY + late)) // 16 % 1009)))

        def test_addresses_in_the_project(instructions):
            kept = __import__("os").getcwd()  # The longer, the larger a block it takes.
            made = lambda: [bytes(size) for size in range(2, 480, 16)]
            instructions.count(lambda: sum(range(sum(map(id, made())) // 16 % 1009)))
"""
# The worker imports a plugin too, so both runs have it.
REVERSE_IF_ASKED = """
    import os

    def pytest_collection_modifyitems(items):
        if "REVERSE" in os.environ:
            items.reverse()
"""


def test_counts_are_the_same_however_and_wherever_pytest_is_run(new_project):
    def totals(project, *args, **options):
        done = project.pytest("--instrbench-save=run.json", *args, **options)
        assert done.returncode == 0, done.stdout
        return {name: s.counts() for name, s in Artifact.load(project.root / "run.json").items()}

    here, there = (new_project(name, PLUGINS) for name in ("a", "a much longer/path to it"))
    tests = "tests/unit/test_counts.py"
    files = FILES | {tests: FILES[tests] + ADDRESSES, "reverse.py": REVERSE_IF_ASKED}
    here.write(files)
    there.write(files)
    first = totals(here, "-p", "reverse", module=True)
    assert len(first) == 7
    args = "-n1", "--cov=.", "--import-mode=importlib", "-p", "reverse"
    assert totals(here, *args, module=True, PYTHONHASHSEED="7", REVERSE="1") == first
    moved = totals(there, "-k", "project")
    assert moved == {name: pytest.approx(first[name], rel=0.002) for name in moved} != {}
    name = f"{tests}::test_addresses_in_the_project"
    assert moved[name] == first[name]
