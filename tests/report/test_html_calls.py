"""The Calls panel's figures, held against the raw profiles of real runs."""

import re
from collections import Counter

import pytest

from instrbench import Artifact, Timer, diff

pytestmark = pytest.mark.browser

PROGRAM = """
#define F __attribute__((noinline, noipa)) int
F tiny(int n) { keep(n); return n; }
F work(int n) { for (int i = 0; i < n; i++) keep(i); return n; }
F fib(int n) { return n < 2 ? tiny(n) : fib(n - 1) + fib(n - 2); }
F b(int n); F c(int n);
F a(int n) { return n ? (n == 6 ? c(n) : b(n)) + 1 : work(500); }
F b(int n) { return (n < 3 ? c(n) : a(n - 1)) + 1; }
F c(int n) { return a(n - 1) + 1; }
F rare(void) { return a(0) + tiny(1); }
F often(void) { int sum = 0; for (int i = 0; i < 200; i++) sum += tiny(i); return sum; }
"""
# Chooses each function in turn, and reads its two tables.
READ_PANELS = """() => {
  const rows = (table) => [...document.querySelectorAll(`${table} tbody tr`)].map((row) =>
    [...row.cells].map((cell) => (cell.querySelector("button") ?? cell).textContent));
  const panels = {};
  const waiting = [...document.querySelectorAll(".functions tbody button")];
  for (const button of waiting) {
    if (button.textContent in panels) continue;
    button.click();
    panels[button.textContent] = { callers: rows(".callers"), callees: rows(".callees") };
    waiting.push(...document.querySelectorAll("#calls tbody button"));
  }
  return panels;
}"""


def raw_calls(stats):
    """Calls and costs by (caller, callee), read from the profile without the product's reader."""
    names, current, calls, costs = {}, {}, Counter(), Counter()
    lines = iter(stats.stmt_callgrind_out.splitlines())
    for line in lines:
        if found := re.fullmatch(r"(c?fn)=(\(\d+\))(?: (.*))?", line):
            current[found[1]] = names.setdefault(found[2], found[3]).partition("'")
        elif found := re.match(r"calls=(\d+)", line):
            (caller, nested, _), (callee, nested_too, _) = current["fn"], current["cfn"]
            pair = tuple(
                re.sub(r"instrbench_statement.*", "statement", n) for n in (caller, callee)
            )
            calls[pair] += int(found[1])
            costs[pair] += 0 if nested and nested_too else int(next(lines).split()[-1])
    return calls, costs


def expected(raw, caller, callee, listed):
    """One side's calls and cost for a row, where the callee's other rows are for `listed`."""
    calls, costs = raw
    callers = {caller}
    if caller.startswith("["):
        callers = {a for a, b in calls if b == callee and calls[a, b]}
        callers -= set(listed) if caller == "[other callers]" else set()
    return [sum(table[each, callee] for each in callers) for table in (calls, costs)]


@pytest.fixture(scope="module")
def sides():
    """The head does so much more other work that the calls from `often` are too small to store."""
    statements = [f"work({n}); fib(12); a(6); rare(); often();" for n in (1_000, 80_000)]
    flags = ["-O1", "-fno-optimize-sibling-calls"]
    timers = (Timer(each, global_setup=PROGRAM, language="c", flags=flags) for each in statements)
    return [timer.collect_callgrind(1, retain_out_file=True) for timer in timers]


def checked_rows(page, raws):
    """Check every figure of every function's panel. Return the rows by (caller, callee)."""
    panels, seen = page.evaluate(READ_PANELS), {}
    for callee, panel in panels.items():
        listed = [caller for caller, *_ in panel["callers"]]
        for caller, *cells in panel["callers"]:
            truth = [expected(raw, caller, callee, listed) for raw in raws]
            *delta, cost, times = cells
            shown = times.split(" → ") * len(raws)
            for text, (calls, _) in zip(shown, truth, strict=False):
                assert text in ("?", f"{calls:,}"), (caller, callee)
            calls, total = truth[-1]
            assert cost in ("?", "recursive" if calls and not total else f"{total:,}"), cells
            if delta and delta != ["?"] and all(total or not calls for calls, total in truth):
                assert int(delta[0].replace(",", "") or 0) == total - truth[0][1], (caller, callee)
            seen[caller, callee] = cells
    for caller, panel in panels.items():
        assert {(caller, callee): cells for callee, *cells in panel["callees"]} == {
            pair: cells for pair, cells in seen.items() if pair[0] == caller
        }
    return seen


def test_one_result_has_every_figure_and_they_are_the_profiles(visit, sides):
    base, head = (checked_rows(visit(Artifact({"x": s})), [raw_calls(s)]) for s in sides)
    assert not any("?" in cells for rows in (base, head) for cells in rows.values())
    assert base["fib", "fib"][1] == "464"
    assert base["b", "c"] == ["recursive", "2"]
    assert base["often", "tiny"][1] == "200"
    assert head["[other callers]", "tiny"][1] == str(233 + 1 + 200)


def test_a_call_that_one_side_did_not_store_is_unknown_and_not_zero(visit, sides):
    page = visit(diff({"x": sides[0]}, {"x": sides[1]}))
    rows = checked_rows(page, [raw_calls(side) for side in sides])
    assert rows["statement", "work"][0].startswith("+")
    assert rows["often", "tiny"] == ["?", "?", "200 → ?"]
    delta, _, times = rows["[all callers]", "tiny"]
    assert (delta, times) == ("", "434")


def test_the_demo_shows_no_change_in_a_function_that_did_not_change(visit, demo):
    page = visit(demo)
    page.get_by_role("button", name="Native functions").click()
    page.get_by_label("Search functions").fill("PyObject_GetIter")
    page.locator(".frame.match").first.click()
    delta, _, times = page.locator(".callers tbody tr").last.locator(".number").all_inner_texts()
    assert (delta, times) == ("", "202")
    assert "→ 0" not in page.locator("#calls").inner_text()


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def even(n):
    return n == 0 or odd(n - 1)


def odd(n):
    return n != 0 and even(n - 1)


def test_recursive_python_calls_keep_their_callers(visit, tmp_path):
    def both():
        return fib(12), even(10)

    Artifact({"x": Timer(both, python_functions=True).collect_callgrind(1)}).save(tmp_path / "a")
    stored = Artifact.load(tmp_path / "a")
    panels = {
        name.rpartition(".")[2]: {
            kind: {other.rpartition(".")[2]: cells for other, *cells in rows}
            for kind, rows in panel.items()
        }
        for name, panel in visit(stored).evaluate(READ_PANELS).items()
    }
    costs = {name.partition(":")[2]: f"{n:,}" for n, name in stored["x"].python_stats(True)}
    assert panels["fib"]["callers"] == {"both": [costs["fib"], "1"], "fib": ["recursive", "464"]}
    assert panels["fib"]["callees"] == {"fib": ["recursive", "464"]}
    assert panels["even"]["callers"] == {"both": [costs["even"], "1"], "odd": ["recursive", "5"]}
    assert panels["odd"]["callers"] == {"even": [costs["odd"], "5"]}
