from dataclasses import replace

import pytest
from click.testing import CliRunner
from support import ENVIRONMENT, make_stats

from instrbench import Artifact
from instrbench.cli.main import main
from instrbench.results.schema import Shard


def shard(index, count=2, *, name=None, suite="s", partial=False, **changes):
    environment = replace(ENVIRONMENT, **{"commit": "a" * 40} | changes)
    results = {name or f"b{index}": make_stats(index, environment=environment)}
    return Artifact(results, shard=Shard(index, count, suite), partial=partial)


@pytest.fixture
def merge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def merge(artifacts, *flags):
        names = [f"{index}.json" for index in range(len(artifacts))]
        for name, artifact in zip(names, artifacts, strict=True):
            artifact.save(name)
        return CliRunner().invoke(main, ["merge", *names, "-o", "all.json", *flags])

    return merge


def test_shards_of_different_languages_make_a_whole(merge):
    shards = [shard(2), shard(1, compiler=None, python="CPython 3.11.7")]
    assert merge(shards).exit_code == 0
    assert Artifact.load("all.json") == Artifact({**shards[0], **shards[1]})


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ([], "Shard 2/2 is missing"),
        ([shard(1), shard(2)], "Shard 1/2 is a duplicate"),
        ([shard(2, name="b1")], "'b1' is a duplicate: it is in both 0.json and 1.json"),
        ([shard(2, 3)], "one of 3"),
        ([shard(2, suite="t")], "different suites"),
        ([shard(2, partial=True)], "1.json is partial"),
        ([shard(2, valgrind="3.27.1")], "0.json has 3.19.0, but 1.json has 3.27.1"),
        ([shard(2, cpu_features=("sse2",))], "CPU features"),
        ([shard(2, commit="b" * 40)], "their commit"),
        ([shard(2, compiler="clang 14.0.6")], "--mixed-compilers"),
    ],
)
def test_what_is_refused(merge, tmp_path, others, message):
    (tmp_path / "all.json").write_text("old")
    result = merge([shard(1), *others])
    assert (result.exit_code, (tmp_path / "all.json").read_text()) == (1, "old")
    assert message in result.stderr


def test_a_suite_may_mix_compilers_on_purpose(merge):
    assert merge([shard(1), shard(2, compiler="clang 14.0.6")], "--mixed-compilers").exit_code == 0
    assert Artifact.load("all.json")["b2"].environment.compiler == "clang 14.0.6"
