from dataclasses import replace

import pytest
from support import ENVIRONMENT, make_stats

from instrbench import Artifact, diff
from instrbench.errors import MeasurementError, UsageError
from instrbench.results.costs import Costs, FunctionCost, Symbol
from instrbench.results.definition import Definition, Part, TaskSpec
from instrbench.results.limit import parse_limits
from instrbench.results.names import matches
from instrbench.results.schema import Shard
from instrbench.results.warnings import Coded
from instrbench.settings import Settings
from instrbench.workflows.baseline import accept

FAILED = make_stats({}, error="It crashed.")


def suite(**totals):
    return {name: make_stats(n) if isinstance(n, int) else n for name, n in totals.items()}


def one(base, head, *args, **options):
    return diff(suite(k=base), suite(k=head), *args, **options)


def verdicts(result):
    return {name: row.verdict for name, row in result.items()}


def with_misses(instructions, misses):
    cost = FunctionCost((instructions, misses), (instructions, misses), 1)
    return make_stats({}, costs=Costs(("Ir", "D1mr"), {Symbol("k.c", "k"): cost}))


@pytest.mark.parametrize(
    ("base", "head", "limit", "verdict", "status"),
    [
        (1000, 1010, None, "unchanged", 0),
        (1000, 1011, None, "regressed", 3),
        (1000, 990, None, "unchanged", 0),
        (1000, 989, None, "improved", 0),
        (1000, 1500, 500, "unchanged", 0),
        (1000, 1501, "500", "regressed", 3),
        (1000, 1001, 0, "regressed", 3),
        (10000, 10057, "0.57%", "unchanged", 0),
        (10**20, 10**20 + 10**18 + 1, "1%", "regressed", 3),
        (1000, 100, None, "improved", 0),
        (1000, 99, "100%", "suspicious", 3),
        (0, 0, None, "unchanged", 0),
        (0, 1, "50%", "regressed", 3),
        (1000, FAILED, None, "failed", 1),
    ],
)
def test_verdict(base, head, limit, verdict, status):
    result = one(base, head, limit)
    assert (result["k"].verdict, result.exit_status) == (verdict, status)
    assert result.passed == (status == 0)


def test_new_passes_and_missing_fails():
    assert diff(suite(a=5), suite(a=5, b=5)).summary == "PASSED: 1 new, 1 unchanged"
    assert diff(suite(a=5, b=5), suite(a=5)).summary == "FAILED: 1 missing, 1 unchanged"


@pytest.mark.parametrize(
    ("base", "head"), [({}, {}), ({}, suite(a=5)), (suite(a=FAILED), suite(a=5))]
)
def test_an_empty_comparison_never_passes(base, head):
    result = diff(base, head)
    assert (result.exit_status, result.problem) == (3, "nothing was compared")


def test_status_1_comes_before_4_before_3():
    base, other = suite(a=10, b=10, c=10), make_stats(10, number=2)
    assert diff(base, suite(a=20, b=other, c=FAILED)).exit_status == 1
    assert diff(base, suite(a=20, b=other, c=10)).exit_status == 4


def test_a_partial_head_never_passes():
    assert diff(suite(a=5), Artifact(suite(a=5), partial=True)).exit_status == 1


def test_what_a_shard_or_a_selection_leaves_out_is_not_missing():
    base = suite(a=5, b=5, c=5)
    assert verdicts(diff(base, Artifact(suite(a=5), shard=Shard(1, 2, "x")))) == {"a": "unchanged"}
    result = diff(base, suite(a=5), selected=lambda name: name != "c")
    assert verdicts(result) == {"b": "missing", "a": "unchanged"}


def test_the_most_specific_limit_wins():
    names = ["own", "sort[n=1]", "sort[n=2]", "some", "rest"]
    results = dict.fromkeys(names, make_stats(5)) | {"own": make_stats(5, limit="9%")}
    patterns = {"sort[n=1]": "8%", "sort": "7%", "s*": "6%", "own": "1"}
    settings = Settings(
        limit=parse_limits("4%"), limits={k: parse_limits(v) for k, v in patterns.items()}
    )
    result = diff(results, results, "5%", settings=settings)
    assert [str(result[name].limit) for name in names] == ["9%", "8%", "7%", "6%", "5%"]
    assert str(diff(results, results, settings=settings)["rest"].limit) == "4%"


def test_brackets_in_patterns_are_plain_text():
    assert matches("sort[n=1?]", "sort[n=10]")
    assert not matches("sort[n=1]", "sortn")
    assert not matches("sort", "sorted")
    assert all(matches("sort", name) for name in ("sort/10", "sort/n:10/real_time", "sort/0.5"))
    assert not any(matches("sort", name) for name in ("sort/merge", "sort/2way", "sort/merge/10"))


def test_other_events_are_gated_only_where_they_are_limited():
    base, head = with_misses(1000, 100), with_misses(1000, 111)
    assert one(base, head).passed
    assert one(base, head, event="D1mr").passed
    assert one(base, head, "2%,D1mr=11%").passed
    for result in (one(base, head, "D1mr=10%"), one(base, head, "10%", event="D1mr")):
        assert (result["k"].verdict, result["k"].deciding.event) == ("regressed", "D1mr")


def test_showing_another_event_keeps_instructions_gated():
    assert not one(with_misses(1000, 100), with_misses(1100, 100), "50%", event="D1mr").passed


def test_a_limit_on_an_event_that_was_not_counted_does_not_pass():
    result = one(1000, with_misses(1000, 1), "D1mr=10%")
    assert result.exit_status == 4
    assert "the base did not count it" in result["k"].reasons[0]


@pytest.mark.parametrize(
    ("field", "old", "new", "comparable"),
    [
        ("architecture", "x86_64", "aarch64", False),
        ("cpu_features", ("avx2", "sse2"), ("sse2",), False),
        ("valgrind", "3.19.0", "3.20.0", False),
        ("valgrind", "3.19.0", "3.19.1", True),
        ("compiler", "gcc 12.2.0", "gcc 12.3.0", False),
        ("compiler", "gcc 12.2.0", "clang 12.2.0", False),
        ("compiler", "gcc 12.2.0", "gcc 12.2.1", True),
        ("libc", "glibc 2.36", "glibc 2.39", False),
        ("python", "CPython 3.11.7", "CPython 3.12.7", False),
        ("python", "CPython 3.15.0rc1", "CPython 3.15.1", True),
        ("heap", "fresh", "native", False),
        ("packages", {"numpy": "1.26.0"}, {"numpy": "2.0.0"}, True),
    ],
)
def test_environments(field, old, new, comparable):
    base, head = (
        make_stats(total, environment=replace(ENVIRONMENT, **{field: value}))
        for total, value in ((100, old), (200, new))
    )
    row = one(base, head)["k"]
    assert row.verdict == ("regressed" if comparable else "incomparable")
    assert len(row.notes if comparable else row.reasons) == 1
    assert row.functions[0].delta == 100
    assert one(base, head, ignore_environment=True)["k"].verdict == "regressed"


@pytest.mark.parametrize("change", [{"number": 2}, {"definition": Definition("c", warmup=0)}])
def test_another_number_or_warmup_is_never_comparable(change):
    assert one(100, make_stats(100, **change), ignore_environment=True).exit_status == 4


def test_unknown_origin_is_comparable_with_a_note():
    result = one(make_stats(100, number=None, definition=None, environment=None), 100)
    assert result.passed
    assert "unknown origin" in result["k"].notes[0]


def test_changed_definitions_facts_and_uncounted_work_are_pointed_out():
    base = make_stats(100, facts={"metrics": {"kernels": 1}, "shape": (2, 3)})
    head = make_stats(
        100,
        task_spec=TaskSpec("other();", ""),
        limit="50%",
        facts={"metrics": {"kernels": 2}, "shape": [2, 3]},
        uncounted=("extern_kernels.mm",),
    )
    row = one(base, head)["k"]
    assert row.notes == (
        'The definition changed: stmt "kernel();" -> "other();".',
        'The definition changed: limit null -> "50%".',
        "metrics.kernels changed: 1 -> 2.",
    )
    assert row.warnings == (
        "Work that is not counted appeared, and may hide a cost: extern_kernels.mm.",
    )


def test_work_that_moves_out_of_the_count_is_no_gain():
    base, head = make_stats(1000), make_stats(500, uncounted=("extern_kernels.mm",))
    assert (one(base, head)["k"].verdict, one(head, head)["k"].verdict) == (
        "suspicious",
        "unchanged",
    )
    meant = Settings(ignore_warnings=("uncounted-work",))
    assert diff({"k": base}, {"k": head}, settings=meant)["k"].verdict == "improved"


@pytest.mark.parametrize("code", ["child-left-out", "function-in-part", "incomplete-profile"])
def test_a_count_of_part_of_the_work_does_not_pass(code):
    part = make_stats(1000, warnings=(Coded(code, "Some is left out."),))
    assert one(make_stats(1000), part)["k"].verdict == "incomparable"


def test_a_rename_is_suggested_and_can_be_declared():
    base, head = {"old[n=1]": make_stats(100)}, {"new[n=1]": make_stats(110)}
    assert "renamed to new[n=1]?" in " ".join(diff(base, head)["old[n=1]"].notes)
    for renames in ({"old": "new"}, {"old[n=1]": "new[n=1]"}, {"old": "mid", "mid": "new"}):
        assert verdicts(diff(base, head, renames=renames)) == {"new[n=1]": "regressed"}
        assert diff(head, head, renames=renames).passed


def test_unlike_benchmarks_are_not_suggested_as_a_rename():
    other = make_stats({"b.c:b": 900}, task_spec=TaskSpec("b();", ""))
    assert "renamed" not in " ".join(diff(suite(a=100), suite(b=other))["a"].notes)


def graph(**kernels):
    pieces = {
        name: make_stats(total, part=Part("graph", (source, name.rpartition("_")[0])))
        for name, (source, total) in kernels.items()
    }
    return pieces | suite(graph=sum(total for _, total in kernels.values()))


def test_pieces_match_by_key_before_name_and_each_is_gated():
    base = graph(add_0=("x", 10), add_1=("y", 10_000))
    result = diff(base, graph(add_0=("y", 10_000), add_1=("edited", 20)))
    assert verdicts(result) == {"add_1": "regressed", "add_0": "unchanged", "graph": "unchanged"}
    assert (result["add_1"].base_name, result.exit_status) == ("add_0", 3)


@pytest.mark.parametrize(("fused", "status"), [(150, 0), (300, 3)])
def test_the_whole_decides_when_pieces_come_and_go(fused, status):
    base = graph(relu_0=("r", 100), tanh_1=("t", 100), sum_2=("s", 10))
    result = diff(base, graph(relu_tanh_0=("rt", fused), sum_1=("s", 20)))
    pieces = {name: row.verdict for name, row in result.items() if not row.gated}
    assert pieces == {
        "sum_1": "regressed",
        "relu_0": "missing",
        "tanh_1": "missing",
        "relu_tanh_0": "new",
    }
    assert result.exit_status == status


def test_a_removed_piece_is_kept_apart_from_the_one_that_took_its_name():
    result = diff(graph(add_0=("x", 1), add_1=("y", 1000)), graph(add_0=("y", 1000)))
    assert result["add_0 (removed)"].verdict == "missing"
    assert dict(accept(result, ["add_0"]).baseline) == graph(add_0=("y", 1000))


def test_accepting_all_keeps_what_failed_or_was_not_selected():
    base = suite(grew=10, gone=10, broke=10, skipped=10, old=10)
    head = suite(grew=20, broke=FAILED, added=30, new=40)
    result = diff(base, head, renames={"old": "new"}, selected=lambda name: name != "skipped")
    assert dict(accept(result).baseline) == suite(grew=20, broke=10, skipped=10, added=30, new=40)


def test_accepting_some_leaves_the_rest():
    result = diff(suite(a=10, b=10, c=10), suite(a=20, b=20))
    assert dict(accept(result, ["a"]).baseline) == suite(a=20, b=10, c=10)
    with pytest.raises(UsageError, match="No benchmark matches 'z'"):
        accept(result, ["a", "z"])


def test_an_interrupted_run_cannot_be_accepted():
    with pytest.raises(MeasurementError):
        accept(diff(suite(a=1, b=1), Artifact(suite(a=1), partial=True)))


def test_the_data_frame_keeps_large_counts_exact():
    frame = diff(suite(a=2**60, b=1), suite(a=2**60 + 1)).to_dataframe().set_index("name")
    assert frame.loc["a", "head"] == 2**60 + 1
    assert list(frame["verdict"]) == ["missing", "unchanged"]


def test_another_compiler_of_the_extension_is_noted_and_stays_comparable():
    def built(compiler, version="0.1.0"):
        environment = replace(ENVIRONMENT, extension_compiler=compiler, instrbench=version)
        return {"a": make_stats(100, environment=environment)}

    gcc = built("gcc 12.2.0")
    changed = diff(gcc, built("clang 14.0.6"))
    assert changed.passed
    assert changed["a"].notes == (
        "The compiler of instrbench's extension differs: gcc 12.2.0 -> clang 14.0.6.",
    )
    assert "same environment" not in repr(changed)
    for other in (built(None, None), built("gcc 12.2.0", "0.2.0")):
        for result in (diff(gcc, other), diff(other, gcc)):
            assert result["a"].notes == ()
            assert "same environment" in repr(result)


def test_an_empty_shard_says_why_it_passed():
    result = diff(suite(a=100), Artifact({}, shard=Shard(2, 2, "s")))
    assert result.summary == "PASSED: this shard has nothing to compare"
