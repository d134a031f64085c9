"""An unedited asv suite: its names, set-ups, caches and skips."""

import pytest
from git_projects import Repo
from support import run_here

from instrbench import Artifact
from instrbench.errors import SuiteError
from instrbench.frameworks.asv import loading

FILES = {
    "pyproject.toml": "",
    "shop.py": "TABLE = sum(range(20_000))\n",
    "asv_bench/asv.conf.json": '{\n  // JSON5\n  "benchmark_dir": "suite",\n}\n',
    "asv_bench/suite/__init__.py": "",
    "asv_bench/suite/deep/__init__.py": "",
    "asv_bench/suite/deep/lists.py": """
        import abc, os, pathlib, shop

        TOP = pathlib.Path(shop.__file__).parent
        ORDER = []
        assert pathlib.Path(os.environ["ASV_CONF_DIR"], "asv.conf.json").exists()
        assert TOP.samefile(os.environ["ASV_BUILD_DIR"])

        def setup(*args):
            ORDER.append("module")

        class SkipNotImplemented(NotImplementedError):
            pass

        class Base(abc.ABC):
            params = [[100, 1000], ["list", "tree"]]
            param_names = ["size"]

            def setUp(self, size, kind):
                assert ORDER.pop() == "module"
                if kind == "tree":
                    raise NotImplementedError("no trees")
                self.numbers = iter(self.make(size))

            def time_sum(self, size, kind):
                assert sum(self.numbers)

            def teardown(self, size, kind):
                (TOP / "torn down").touch()

            @abc.abstractmethod
            def make(self, size): ...

        class Ranges(Base):
            make = staticmethod(range)

        class Cached:
            params = [1, 2, 3]

            def setup_cache(self):
                with open(TOP / "cached", "a") as log:
                    log.write("once")
                pathlib.Path("made here").touch()
                return 1000

            def time_it(self, size, times):
                assert pathlib.Path("made here").exists()
                sum(range(size * times))

            time_it.skip_params = [(3,)]

        class _Rows:
            def setup_cache(self):
                return self.size

            def time_sum(self, size):
                assert size == self.size

        def _sized(size):
            return type("Rows", (_Rows,), {"size": size})

        Few, Many = _sized(10), _sized(1000)

        class Fifty:
            number = 50

            def setup(self):
                self.made = []

            def time_flush(self):
                self.made.append(1)
                assert len(self.made) <= self.number
                if len(self.made) == 50:
                    sum(range(10_000))

        class Once(Fifty):
            number = 1

        def TimeRenamed():
            raise SkipNotImplemented("later")

        TimeRenamed.benchmark_name = "own.time_name"

        def time_broken():
            raise ValueError("no luck")

        def timeraw_import():
            return "import shop"

        def timeraw_imported():
            return "import shop", "import os, shop; os.stat(os.environ['ASV_CONF_DIR'])"

        def _time_private(): pass
        def track_size(): return 1
        def peakmem_load(): pass
    """,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    top = Repo.create(tmp_path_factory.mktemp("asv") / "shop", FILES).top
    done = run_here(top, "run", "-o", "../run.json")
    stored = Artifact.load(top.parent / "run.json")
    done.top, done.results = top, {n.removeprefix("deep.lists."): s for n, s in stored.items()}
    return done


def test_names(run):
    assert set(run.results) == {
        "Ranges.time_sum[size=100,param2='list']",
        "Ranges.time_sum[size=1000,param2='list']",
        "Cached.time_it[param1=1]",
        "Cached.time_it[param1=2]",
        "Fifty.time_flush",
        "Once.time_flush",
        "Few.time_sum",
        "Rows.time_sum",
        "time_broken",
        "timeraw_import",
        "timeraw_imported",
    }
    assert [name for name, stats in run.results.items() if stats.error] == ["time_broken"]
    assert "ValueError: no luck" in run.results["time_broken"].error


def test_the_set_up_runs_before_each_call_and_is_not_counted(run):
    small, large = (run.results[f"Ranges.time_sum[size={n},param2='list']"] for n in (100, 1000))
    assert large.counts() > 8 * small.counts()
    assert not large.warnings
    assert (run.top / "torn down").exists()


def test_the_cache_is_made_once_outside_the_project(run):
    assert (run.top / "cached").read_text() == "once"
    assert not list(run.top.rglob("made here"))
    once, twice = (run.results[f"Cached.time_it[param1={n}]"].counts() for n in (1, 2))
    assert twice > 1.5 * once


def test_number_is_how_many_calls_share_a_set_up(run):
    fifty, once = run.results["Fifty.time_flush"], run.results["Once.time_flush"]
    assert (fifty.number_per_run, once.number_per_run) == (50, 1)
    assert fifty.counts() > 50 * once.counts() + 300_000


def test_raw_code_runs_where_nothing_is_imported(run):
    assert run.results["timeraw_import"].counts() > 1_000_000
    assert run.results["timeraw_imported"].counts() < 10_000


def test_skips_and_other_kinds_are_named(run):
    for reason in ("own.time_name: later", "param2='tree']: no trees", "in `skip_params`"):
        assert reason in run.stderr
    assert "measure no time: 1 peakmem_, 1 track_." in run.stderr


def test_a_path_gives_the_modules_under_it(tmp_path):
    for name in ("asv.conf.jsonc", "benchmarks/a.py", "benchmarks/b.py", "src/c.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf{}\r\n")

    def names(path):
        return [file.name for file in loading.files(tmp_path / path)]

    assert names("") == names("asv.conf.jsonc") == ["asv.conf.jsonc", "a.py", "b.py"]
    assert names("benchmarks/b.py") == ["asv.conf.jsonc", "b.py"]
    assert names("src") == []
    (tmp_path / "asv.conf.jsonc").write_text("{")
    with pytest.raises(SuiteError, match=r"asv\.conf\.jsonc does not hold asv's settings"):
        names("")
