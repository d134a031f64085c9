"""Memory figures in the gate, the reports, a history and the assertions. Nothing is run here."""

import csv
import io
import json
import pickle
from dataclasses import replace

import pytest
from support import make_stats, run_here

import instrbench
from instrbench import Artifact, diff
from instrbench.errors import CountAssertionError, NotFoundError, UsageError
from instrbench.results.figures import MEMORY_FIGURES, Memory, MemoryFunction
from instrbench.results.limit import parse_limits
from instrbench.settings import Settings
from instrbench.testing import assert_at_most, assert_memory, assert_no_allocations, assert_within


def result(buffer=1000, leak=0, instructions=5000, **fields):
    """`load` has a buffer for a while, and `remember` leaks."""
    functions = [
        MemoryFunction("parse", "a.c", 10, 70_000, 7000, 0),
        MemoryFunction("load", "a.c", 1, buffer, buffer, 0),
        *([MemoryFunction("remember", "b.c", 1, leak, leak, leak)] if leak else []),
    ]
    totals = (sum(getattr(each, name) for each in functions) for name in MEMORY_FIGURES)
    return make_stats(instructions, memory=Memory(*totals, tuple(functions)), **fields)


def verdict(base, head, limit=None, **more):
    return diff({"a": base}, {"a": head}, limit, **more)["a"].verdict


@pytest.mark.parametrize(
    ("buffer", "limit", "expected"),
    [
        (1000, None, "unchanged"),
        (1080, None, "unchanged"),  # 1% of the peak
        (1081, None, "regressed"),
        (900, None, "improved"),
        (1400, "5%", "unchanged"),
        (1401, "5%", "regressed"),
        (1081, "500", "regressed"),  # That is a number of instructions.
        (1001, "allocated_bytes=0", "regressed"),
        (1001, "allocations=0", "unchanged"),
        (2024, "5%,peak_bytes=1KB", "unchanged"),
        (2025, "5%,peak_bytes=1 KiB", "regressed"),
    ],
)
def test_limits(buffer, limit, expected):
    assert verdict(result(), result(buffer), limit) == expected


def test_a_benchmarks_own_count_leaves_memory_to_the_settings_percentage():
    settings = Settings(limit=parse_limits("5%"))
    assert verdict(result(), result(1400, limit="500"), settings=settings) == "unchanged"


@pytest.mark.parametrize("text", ["1KB", "allocations=1KB", "peak_bytes=1XB", "peak_bytes=KB"])
def test_only_bytes_take_a_size(text):
    with pytest.raises(UsageError, match="not a limit"):
        parse_limits(text)


def test_fewer_instructions_do_not_hide_more_memory():
    assert verdict(result(), result(10_000, instructions=4000)) == "regressed"


def test_a_side_without_figures_is_noted_and_fails_a_named_limit():
    plain = make_stats(5000)
    row = diff({"a": result()}, {"a": plain})["a"]
    assert row.verdict == "unchanged"
    assert row.notes == ("Memory is not gated: the head has no figures, which --memory counts.",)
    for base in (plain, result()):
        row = diff({"a": base}, {"a": plain}, "allocations=0")["a"]
        assert row.verdict == "incomparable"
        assert "--memory" in row.reasons[0]


def test_figures_are_stored_and_pickled(tmp_path):
    stats = result(leak=8)
    Artifact({"a": stats}).save(tmp_path / "a.json")
    assert Artifact.load(tmp_path / "a.json")["a"].memory == stats.memory
    assert pickle.loads(pickle.dumps(stats)).memory == stats.memory
    assert make_stats(1).memory is None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    for name, stats in {"1": result(), "2": result(10_000), "3": result(10_000, leak=64)}.items():
        Artifact({"a": stats, "plain": make_stats(7)}).save(folder / f"{name}.json")
    return folder


def printed(folder, *arguments):
    return run_here(folder, *arguments).stdout


def test_the_diff_screen_names_the_function(folder):
    done = run_here(folder, "diff", "1.json", "3.json")
    assert done.returncode == 3
    assert done.stdout.splitlines()[3:] == [
        "benchmark              base    head    delta    change    limit  verdict",
        "a (instructions)      5,000   5,000        0     0.00%       1%",
        "a (allocations)          11      12       +1    +9.09%       1%  REGRESSED",
        "a (allocated_bytes)  71,000  80,064   +9,064   +12.77%       1%  REGRESSED",
        "a (peak_bytes)        8,000  17,064   +9,064  +113.30%       1%  REGRESSED",
        "a (retained_bytes)        0      64      +64         -       1%  REGRESSED",
        "1 more unchanged (--all lists them)",
        "",
        "Who allocates more in a",
        "    allocations    bytes    at peak    retained  function    file",
        "             +1      +64        +64         +64  remember    b.c",
        "              0   +9,000     +9,000           0  load        a.c",
        "",
        "If this is meant, run the command again with `--accept`, which updates the baseline.",
        "",
        "FAILED: 1 regressed, 1 unchanged",
    ]


@pytest.mark.parametrize("format", ["text", "markdown", "json", "csv", "junit", "html"])
def test_every_format_of_a_diff_has_the_figures(folder, format):
    text = printed(folder, "diff", "1.json", "2.json", "--format", format).replace(",000", "000")
    assert "peak_bytes" in text and "17000" in text
    assert ("load" in text) or format == "csv"


@pytest.mark.parametrize(
    "format",
    [
        "text",
        "markdown",
        "json",
        "csv",
        "junit",
        "html",
        "bencher",
        "bencher-v1",
        "github-benchmark",
    ],
)
def test_every_format_of_a_result_has_the_figures(folder, format):
    text = printed(folder, "show", "2.json", "--format", format).replace(",000", "000")
    assert "peak_bytes" in text and "17000" in text and "80000" in text


def test_json_and_csv(folder):
    shown = json.loads(printed(folder, "show", "3.json", "--format", "json"))["benchmarks"]
    assert shown[0]["memory"] == dict(zip(MEMORY_FIGURES, (12, 80_064, 17_064, 64), strict=True))
    assert "memory" not in shown[1]
    row = json.loads(printed(folder, "diff", "2.json", "3.json", "--format", "json"))["benchmarks"][
        0
    ]
    assert row["memory"]["retained_bytes"] == {"base": 0, "head": 64, "delta": 64}
    assert [each["function"] for each in row["memory_functions"]] == ["remember"]
    text = printed(folder, "diff", "2.json", "3.json", "--format", "csv")
    assert [row["retained_bytes_delta"] for row in csv.DictReader(io.StringIO(text))] == ["64", ""]


def test_history_shows_the_figures_and_marks_their_steps(folder):
    records = [r for r in instrbench.history(folder).records() if r["name"] == "a"]
    assert [r["peak_bytes"] for r in records] == [8000, 17_000, 17_064]
    assert [r["step"] for r in records] == [False, True, True]
    assert records[1]["notes"] == "The step is in allocated_bytes: 71,000 -> 80,000."
    assert "17,064" in printed(folder, "history", ".")


def test_history_follows_one_figure_and_finds_its_drift():
    runs = [Artifact({"a": result(1000 + 50 * n), "plain": make_stats(7)}) for n in range(3)]
    followed = instrbench.history(runs, event="peak_bytes").benchmarks
    assert [(p.total, p.marks) for p in followed["a"]] == [
        (8000, ()),
        (8050, ()),
        (8100, ("drift",)),
    ]
    assert "plain" not in followed
    with pytest.raises(NotFoundError, match="--memory"):
        instrbench.history([Artifact({"a": make_stats(1)})] * 2, event="peak_bytes")


def test_ceilings():
    stats = result(leak=2048)
    assert_memory(stats, allocations=12, peak_bytes=10_048, retained_bytes="2 KB")
    with pytest.raises(CountAssertionError) as failure:
        assert_memory(stats, allocations=12, retained_bytes="1.5 KB")
    lines = str(failure.value).splitlines()
    assert lines[0] == "retained_bytes is 2,048: 512 over the most allowed, 1,536."
    assert "remember" in lines[4]
    with pytest.raises(CountAssertionError, match="peak_bytes is 10,048"):
        assert_at_most(stats, 10_047, event="peak_bytes")
    with pytest.raises(CountAssertionError, match="allocations is 12"):
        assert_no_allocations(stats)
    assert_no_allocations(replace(stats, memory=Memory(0, 0, 0, 0)))
    with pytest.raises(CountAssertionError, match=r"(?s)Who allocates more.*remember"):
        assert_within(stats, result())


def test_what_is_taken_with_mmap_has_to_fit_under_a_ceiling():
    stats = make_stats(1, memory=Memory(1, 16, 16, 0, mapped_bytes=8 << 20))
    assert_memory(stats, allocations=1, peak_bytes="9 MB")
    with pytest.raises(CountAssertionError, match="peak_bytes, with all it maps, is 8,388,624"):
        assert_memory(stats, peak_bytes="1 KB")


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        ((1000, 0), (1000, 1 << 20), "regressed"),
        ((1 << 20, 0), (16, 2 << 20), "regressed"),
        ((1 << 20, 0), (16, 1 << 20), "unchanged"),
        ((16, 1 << 20), (1 << 20, 0), "unchanged"),
        ((1000, 1 << 30), (2000, 1 << 30), "regressed"),
        ((1000, None), (1000, 1 << 20), "unchanged"),  # An older baseline does not say.
    ],
)
def test_a_diff_gates_what_is_taken_with_mmap(base, head, expected):
    old, new = (make_stats(1, memory=Memory(1, n, 16, 0, mapped_bytes=m)) for n, m in (base, head))
    result = diff({"a": old}, {"a": new})
    assert result["a"].verdict == expected
    assert ("more bytes with mmap" in repr(result)) == (base[1] not in (None, head[1]))


def test_an_assertion_never_passes_for_lack_of_figures():
    with pytest.raises(NotFoundError, match=r"(?s)memory=True.*own malloc"):
        assert_no_allocations(make_stats(1, warnings=("It has its own malloc.",)))
    for ceilings in ({}, {"peak_bytes": "much"}, {"allocations": "1 KB"}, {"peak_bytes": -1}):
        with pytest.raises(UsageError):
            assert_memory(result(), **ceilings)
