import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ENVIRONMENT, make_stats

from instrbench import diff
from instrbench.results.baselines import Baselines, environment_name, reviewable
from instrbench.results.environment import Environment

ODD = ["a", "A", "a/b", "a_b", "a-b", "../..", "a b", "é", "\udcff", "x" * 500, "x" * 501, "", "::"]


@cache
def path_of(name):
    return Baselines(Path("root")).path(name, ENVIRONMENT)


@given(st.sets(st.text(max_size=6)))
def test_every_id_has_a_safe_file_of_its_own(ids):
    names = [f"tests/test_a.py::test_it[{each}]" for each in {*ids, *ODD}]
    names += ["tests/test_a.py::test_it", "tests/test_a.py::test_It"]
    paths = list(map(path_of, names))
    assert len({path.name.lower() for path in paths}) == len(names)
    assert all(re.fullmatch(r"[a-z0-9_-]{1,80}\.json", path.name) for path in paths)
    assert {path.parent.parts[-2:] for path in paths} == {("tests", "test_a")}


def test_a_test_outside_the_root_keeps_its_baseline_inside():
    assert ".." not in Baselines(Path("root")).path("../test_a.py::test_it", ENVIRONMENT).parts


@pytest.mark.parametrize(
    "change",
    [
        {"architecture": "aarch64"},
        {"cpu_features": ("sse2",)},
        {"valgrind": "3.19.1"},
        {"valgrind": "3.20.0"},
        {"compiler": "gcc 12.2.1"},
        {"compiler": "gcc 12.3.0"},
        {"compiler": "clang 12.2.0"},
        {"libc": "glibc 2.37"},
        {"packages": {"numpy": "2.0"}},
    ],
)
def test_environments_share_a_folder_when_the_gate_compares_them(change):
    other = replace(ENVIRONMENT, **change)
    comparable = diff({"a": make_stats(9)}, {"a": make_stats(9, environment=other)}).passed
    assert (environment_name(other) == environment_name(ENVIRONMENT)) == comparable


def test_another_checkout_or_commit_leaves_the_file_alone(tmp_path):
    def counted(folder, commit):
        rows = {f"{folder}/a.c:f.part.0 [{folder}/a.so]": 5, f"{folder}-sdk/include/b.h:g": 7}
        environment = replace(ENVIRONMENT, commit=commit, dirty=True)
        return reviewable(make_stats(rows, roots=(folder,), environment=environment))

    baselines = Baselines(tmp_path)
    assert baselines.write("test_a.py::test_it", counted("/home/one", "1" * 40))
    assert not baselines.write("test_a.py::test_it", counted("/srv/two", "2" * 40))


def test_a_version_1_baseline_is_still_found_and_read():
    """These files were written by the first release. Never write them again."""
    baselines = Baselines(Path(__file__).parent / "version1_baselines")
    features = "avx avx2 bmi cx16 f16c lzcnt rdrand rdseed rdtscp sse3 ssse3"
    environment = Environment(
        "x86_64", tuple(features.split()), "3.19.0", "glibc 2.36", python="CPython 3.11.7"
    )
    name = "tests/test_words.py::TestWords::test_most_common[a/B]"
    stats = baselines.read(name, environment)
    assert stats.counts() == 114_562
    assert stats.limit == "2%"
    assert stats.python_stats()[0].function == "words.py:tally"
    assert diff({name: stats}, {name: reviewable(stats)}).passed
    assert [stored for stored, _ in baselines.stored()] == [name]


@pytest.mark.parametrize(
    ("before", "rewritten"),
    [
        ({"instrbench": "0.0.9"}, False),
        ({"cpus": "4 of 4"}, True),
        ({"extension_compiler": "clang 14.0.6"}, True),
    ],
)
def test_an_upgrade_alone_leaves_the_file_alone(tmp_path, before, rewritten):
    now = replace(ENVIRONMENT, instrbench="0.1.0", extension_compiler="gcc 12.2.0", cpus="2 of 2")
    old, new = (reviewable(make_stats(5, environment=e)) for e in (replace(now, **before), now))
    baselines = Baselines(tmp_path)
    baselines.write("test_a.py::test_it", old)
    assert baselines.write("test_a.py::test_it", new) == rewritten
    assert baselines.read("test_a.py::test_it", now) == (new if rewritten else old)


def test_a_baseline_that_knows_no_python_build_serves_until_it_is_recorded_again(tmp_path):
    baselines, name = Baselines(tmp_path), "test_a.py::test_it"
    older, ours, theirs = (replace(ENVIRONMENT, python_build=b) for b in (None, "GCC", "Clang"))
    baselines.write(name, replace(make_stats(100), environment=older))
    assert baselines.read(name, ours).counts() == baselines.read(name, theirs).counts() == 100
    baselines.write(name, replace(make_stats(200), environment=ours))
    assert baselines.read(name, theirs) is None
    baselines.write(name, replace(make_stats(300), environment=theirs))
    assert [baselines.read(name, each).counts() for each in (ours, theirs)] == [200, 300]
