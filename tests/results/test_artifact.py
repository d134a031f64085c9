"""Saving and loading artifacts, and the stored one of version 1 that must always load."""

import gzip
import json
import os
import pickle
import runpy
from dataclasses import fields, replace
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ENVIRONMENT, ROOT, make_stats, outside_data

from instrbench import Artifact, CallgrindStats, InstrbenchError, TaskSpec
from instrbench.errors import ReadError
from instrbench.results.costs import CallCost, Costs, FunctionCost, Line, Symbol
from instrbench.results.counts import CallTree, Context
from instrbench.results.definition import Definition, Part, Plan
from instrbench.results.environment import Environment
from instrbench.results.figures import Memory, Time
from instrbench.results.schema import MAX_DEPTH, Shard
from instrbench.results.syscalls import SystemCall

FROZEN = Path(__file__).parent / "frozen" / "version_1.json"

RUN, HELPER = Symbol("a.c", "run", "a.out"), Symbol("a.c", "helper", "a.out")
NAMESAKE = Symbol("größe.c", "helper", "libb.so")
FULL = CallgrindStats(
    TaskSpec("run();", "int n;", '#include "a.h"', "full", "n=1", "all fields", "tag", 2),
    100,
    False,
    stmt_callgrind_out="events: Ir\nfn=run\n1 5\n",
    costs=Costs(
        ("Ir", "Dr"),
        {
            RUN: FunctionCost((50, 5), (100, 9), 1),
            HELPER: FunctionCost((30, 3), (30, 3), 2),
            NAMESAKE: FunctionCost((20, 1), (20, 1), 4),
        },
        {(RUN, HELPER): CallCost(2, 30), (RUN, NAMESAKE): CallCost(4, 20)},
        {RUN: {Line("a.c", 3): (40, 4), Line("a.h", 9): (10, 1)}},
    ),
    baseline=Costs(functions={RUN: FunctionCost((7,), (7,), 1)}),
    definition=Definition(
        "c", 10, True, ("a.c",), ("-O3",), {"TZ": "UTC"}, ("cache",), {"n": 1, "k": 0.5}, "run"
    ),
    environment=Environment(
        "x86_64",
        ("avx2", "sse2"),
        "3.19.0",
        "glibc 2.36",
        "gcc 12.2.0",
        "CPython 3.11.7",
        "fresh",
        {"numpy": "2.4.6"},
        "a1" * 20,
        False,
    ),
    limit="2%",
    warnings=("The counts vary.",),
    roots=("/src/caf\udce9",),
    source_text={"a.c": {3: "  helper();"}},
    call_tree=CallTree((Context(-1, "a.py:f", 1, 60), Context(0, "a.py:g", 2, 30)), 95),
    repeats=(100, 101),
    part=Part("model", ("key",)),
    uncounted=("a child process",),
    facts={"vector_width": [8, None], "fused": True},
)
EVERYTHING = Artifact(
    {
        "full": FULL,
        "failed": CallgrindStats(TaskSpec("f()", ""), 1, error="boom", environment=ENVIRONMENT),
        "foreign": CallgrindStats(TaskSpec("", ""), None, costs=FULL.baseline),
    },
    partial=True,
    shard=Shard(1, 2, "digest"),
    created="2026-01-02T03:04:05Z",
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.json"


def test_the_stored_version_1_artifact_loads():
    assert Artifact.load(FROZEN) == EVERYTHING


def test_every_field_loads_back_equal(path):
    plain = CallgrindStats(TaskSpec("", ""), None)
    newest = replace(
        FULL,
        plan=Plan(window=3, fresh=True),
        first_run=9000,
        first_run_blocks=800,
        includes=("imports",),
        ranges={"first_run": (8990, 9010)},
        samples={"first_run": (9000, 9010, 8990)},
        call_tree=replace(FULL.call_tree, recursive_calls=((1, 0, 1),)),
        repeated=12,
        memory=Memory(1, 2, 3, 4),
        system_calls=(SystemCall("write", "log", 3),),
        time=Time((0.5,), "turns", 0.1, Time((2.0,)), "waiting"),
        untimed="No.",
    )
    Artifact({"newest": newest}).save(path)
    assert Artifact.load(path)["newest"] == newest
    unused = [f.name for f in fields(FULL) if getattr(newest, f.name) == getattr(plain, f.name)]
    assert unused == ["error"]
    EVERYTHING.save(path)
    loaded = Artifact.load(path)
    assert loaded == EVERYTHING == pickle.loads(pickle.dumps(loaded))
    assert (loaded.path, loaded.is_profile) == (path, False)
    assert loaded != Artifact(loaded)


@given(st.text(st.characters() | st.just("\udce9")), st.integers(0, 2**70))
def test_any_name_and_count_load_back(tmp_path_factory, name, count):
    path = tmp_path_factory.getbasetemp() / "any.json"
    symbol = Symbol(name, name, name)
    costs = Costs(
        functions={symbol: FunctionCost((count,), (count,), 1)},
        calls={(symbol, symbol): CallCost(1, count)},
        lines={symbol: {Line(name + "h", 1): (count,)}},
    )
    artifact = Artifact({name: make_stats(0, costs=costs, facts={name: name})})
    artifact.save(path)
    assert Artifact.load(path) == artifact


def test_the_published_schema_is_current_and_holds(path):
    published = json.loads((files("instrbench.store") / "artifact.schema.json").read_text())
    json_schema = runpy.run_path(ROOT / "scripts/artifact_schema.py")["json_schema"]
    assert published == json.loads(json_schema()), "run: python scripts/artifact_schema.py"
    EVERYTHING.save(path)
    for file in (path, FROZEN):
        jsonschema.validate(json.loads(file.read_bytes()), published)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"format": "instrbench", "version": 1, "benchmarks": [{}]}, published)


def test_a_new_function_adds_one_line_and_order_does_not_matter(path):
    def saved(*names, **rows):
        stats = make_stats({f"k.c:{name}": count for name, count in rows.items()})
        Artifact(dict.fromkeys(names, stats)).save(path)
        return path.read_text().splitlines()

    assert saved("x", "y", f=1, h=2) == saved("y", "x", h=2, f=1)
    before, after = saved("x", f=1, h=2), saved("x", f=1, g=0, h=2)
    assert before[0] == '{"format": "instrbench", "version": 1,'
    assert [line.strip() for line in after if line not in before] == [
        '{"function": "g", "self": 0, "inclusive": 0, "calls": 1},'
    ]


def test_a_benchmark_holds_only_the_environment_that_differs(path):
    other = replace(ENVIRONMENT, compiler="clang 14.0.6")
    Artifact({"a": make_stats(1), "b": make_stats(1, environment=other)}).save(path)
    document = json.loads(path.read_text())
    assert document["environment"]["valgrind"] == "3.19.0"
    assert document["benchmarks"][1]["environment"] == {"compiler": "clang 14.0.6"}


def test_unknown_keys_are_ignored(path):
    text = FROZEN.read_text(encoding="utf-8")
    for key in ('"version"', '"name"', '"self"', '"valgrind"', '"stmt"', '"events"', '"suite"'):
        text = text.replace(key, f'"later": [{{}}], {key}')
    path.write_text(text, encoding="utf-8")
    assert Artifact.load(path) == EVERYTHING


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_an_artifact_as_windows_saves_it(path, encoding, pack):
    text = FROZEN.read_text(encoding="utf-8").replace("\n", "\r\n")
    path.write_bytes(pack(text.encode(encoding)))
    assert Artifact.load(path) == EVERYTHING


def test_a_gz_name_is_gzipped_and_a_pipe_loads(tmp_path):
    EVERYTHING.save(tmp_path / "a.json.gz")
    data = (tmp_path / "a.json.gz").read_bytes()
    assert gzip.decompress(data).startswith(b'{"format"')
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    assert Artifact.load(f"/dev/fd/{reading}") == EVERYTHING
    os.close(reading)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2, which is newer .* Upgrade"),
        ('"version": 1', '"version": "1"', "not a valid artifact.*version"),
        ('"instrbench"', '"other"', "is JSON, but not an instrbench artifact"),
        ('"name": "failed"', '"name": "full"', "'full' is there twice"),
        ('"total": 100', '"total": 101', "total of 101, but its functions add up to 100"),
        ('"self": [30, 3]', '"self": [30, 4]', "total of 9 for 'Dr', but .* add up to 10"),
        ('"self": [30, 3]', '"self": 30', "one count for each event"),
        ('"3": [40, 4]', '"3": [41, 4]', "lines that do not add up"),
        ('["helper", 2', '["gone", 2', "calls 'gone'"),
        ('[0, "a.py:g"', '[1, "a.py:g"', "call tree"),
        ('"index": 1', '"index": 3', "shard 3/2"),
        (' "partial"', '<<<<<<< HEAD\n "partial"', r"a\.json:3: .*merge conflict"),
        ("[8, null]", "[" * MAX_DEPTH + "]" * MAX_DEPTH, "nested deeper than the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_artifact_is_explained(path, old, new, message):
    text = FROZEN.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")
    with pytest.raises(ReadError, match=message):
        Artifact.load(path)


def test_a_cut_artifact_says_so_wherever_it_is_cut(path):
    data = FROZEN.read_bytes().rstrip()
    for end in range(1, len(data), 7):
        path.write_bytes(data[:end])
        with pytest.raises(ReadError, match="cut short"):
            Artifact.load(path)


@given(st.data())
def test_any_value_in_any_place_loads_or_is_refused(tmp_path_factory, data):
    document = holder = json.loads(FROZEN.read_bytes())
    key = "benchmarks"
    while isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 7)):
        holder = holder[key]
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        key = data.draw(st.sampled_from(keys))
    holder[key] = data.draw(st.sampled_from([None, -1, 2**80, 0.5, "", "\udce9", [], [1], {}]))
    path = tmp_path_factory.getbasetemp() / "changed.json"
    path.write_text(json.dumps(document))
    try:
        loaded = Artifact.load(path)
    except InstrbenchError as error:
        assert str(path) in str(error)
    else:
        loaded.save(path)
        assert Artifact.load(path) == loaded


def test_it_is_an_immutable_mapping_in_natural_order():
    artifact = Artifact({"gemm[n=128]": make_stats(2), "gemm[n=32]": make_stats(1)})
    assert list(artifact) == ["gemm[n=32]", "gemm[n=128]"]
    with pytest.raises(KeyError, match=r"Did you mean 'gemm\[n=32\]'"):
        artifact["gem[n=32]"]
    with pytest.raises(AttributeError):
        artifact.partial = True
    with pytest.raises(InstrbenchError, match="one CallgrindStats for each name"):
        Artifact({"repeats": (make_stats(1),)})


def test_a_failure_leaves_the_data_frame_exact():
    frame = Artifact({"big": make_stats(2**60 + 1), "failed": EVERYTHING["failed"]}).to_dataframe()
    assert frame["total"][0] == frame["Ir"][0] == 2**60 + 1
    assert (frame["total"].isna().tolist(), frame["error"][1]) == ([False, True], "boom")


def test_pytorchs_layout(path):
    tables = {"baseline": ["2 a.c:loop [py]"], "ones": ["5 a.c:f(int x) [py]", "2 a.c:loop [py]"]}
    kinds = ("inclusive", "exclusive")
    path.write_text(json.dumps({f"{n}_{k}": rows for n, rows in tables.items() for k in kinds}))
    (stats,) = Artifact.load(path).values()
    assert stats.stats()[0] == (5, "a.c:f(int x) [py]")
    assert (stats.counts(), stats.baseline.total) == (7, 2)
    assert stats.number_per_run is stats.definition is stats.environment is None
    path.write_text('{"ones_inclusive": []}')
    with pytest.raises(ReadError, match="ones_exclusive"):
        Artifact.load(path)


def test_pytorchs_own_file():
    stats = Artifact.load(outside_data("torch/callgrind_artifacts.json"))["ones_no_data"]
    assert (stats.counts(), stats.baseline.total) == (8869966, 6682)
