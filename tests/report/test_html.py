"""The HTML pages, in Chromium and in Firefox."""

import itertools
import statistics
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from support import ENVIRONMENT, make_stats

from instrbench import Artifact, diff
from instrbench.gate.history import history
from instrbench.report import render
from instrbench.report.listing import View
from instrbench.results.costs import CallCost, Costs, FunctionCost, Line, Symbol
from instrbench.results.counts import CallTree, Context
from instrbench.results.definition import Definition

pytestmark = pytest.mark.browser

NAMES = "#benchmarks tbody tr:visible .name button"


def is_chromium(page):
    return page.context.browser.browser_type.name == "chromium"


def frame(page, name):
    return page.locator(".frame").filter(has=page.get_by_text(name, exact=True))


def rows(page, table):
    return page.locator(f"{table} tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    )


def with_source(lines):
    """A result of one function, from a (text, cost) for each line."""
    symbol, total = Symbol("a.c", "f"), (sum(cost for _, cost in lines),)
    costs = Costs(
        functions={symbol: FunctionCost(total, total, 1)},
        lines={symbol: {Line("a.c", n): (c,) for n, (_, c) in enumerate(lines, 1) if c}},
    )
    text = {number: text for number, (text, _) in enumerate(lines, 1)}
    return make_stats(0, costs=costs, source_text={"a.c": text})


def test_clicks_lead_from_the_verdict_to_the_edited_line(visit, demo):
    page = visit(demo)
    expect(page.locator("h1")).to_contain_text("FAILED: 2 regressed")
    expect(page.locator(".functions tbody tr").first).to_contain_text("convert")
    expect(page.locator("#detail figcaption")).to_contain_text("exact call trees")
    page.get_by_role("button", name="Native functions").click()
    expect(page.locator("#detail figcaption")).to_contain_text("Estimated stacks")
    page.get_by_role("button", name="word_count").click()
    expect(page.locator(".functions tbody tr").first).to_contain_text("hash_word")
    expect(page.locator(".source .edited")).to_contain_text("word[i] + 32")
    page.reload()
    expect(page.locator("#detail h2")).to_have_text("word_count")


def test_the_flame_graph_zooms_by_mouse_and_by_keyboard(visit, demo):
    page = visit(demo)
    whole, part = (frame(page, name).bounding_box()["width"] for name in ("all", "convert"))
    assert part < 0.9 * whole
    frame(page, "convert").click()
    assert frame(page, "convert").bounding_box()["width"] == whole
    page.get_by_role("button", name="Reset zoom").click()
    assert frame(page, "convert").bounding_box()["width"] == part
    for _ in range(10):
        page.keyboard.press("ArrowDown")
    expect(page.locator(".status")).to_contain_text("convert")
    page.keyboard.press("Enter")
    assert frame(page, "convert").bounding_box()["width"] == whole
    page.keyboard.press("Escape")
    assert frame(page, "convert").bounding_box()["width"] == part


def test_a_differential_graph_says_in_words_what_grew_fell_and_went(visit):
    base = make_stats({"a.c:up": 100, "a.c:gone": 150, "a.c:same": 100})
    page = visit(diff({"x": base}, {"x": make_stats({"a.c:up": 300, "a.c:same": 100})}))
    assert page.locator(".frame").all_text_contents() == ["▲all+50", "▲up+200", "▼gone-150", "same"]
    page.get_by_label("Search functions").fill("gone")
    expect(page.locator(".frame.match")).to_have_text(["▼gone-150"])
    expect(page.locator(".functions tbody tr:visible")).to_have_count(1)


def test_sorting_is_exact_and_searching_and_arrows_choose(visit):
    big = 2**60
    results = {"a": big + 1, "b": 9, "c": big + 2, "d": big}
    failed = make_stats(0, error="boom")
    page = visit(Artifact({"broken": failed, **{n: make_stats(c) for n, c in results.items()}}))
    assert rows(page, ".functions")[0][1] == "1,152,921,504,606,846,977"
    expect(page.locator(".status")).to_contain_text("1,152,921,504,606,846,977")
    header = page.locator("#benchmarks").get_by_role("button", name="instructions")
    header.click()
    expect(page.locator(NAMES)).to_have_text(["c", "a", "d", "b", "broken"])
    header.click()
    expect(page.locator(NAMES)).to_have_text(["b", "d", "a", "c", "broken"])
    page.keyboard.type("/B")
    expect(page.locator(NAMES)).to_have_text(["b", "broken"])
    page.locator(NAMES).first.press("ArrowDown")
    expect(page.locator("#detail .error")).to_contain_text("boom")


@pytest.mark.parametrize("name", ["</script><img src=x.png>", "<!--<script>", "\"'&amp;{{1}}%"])
def test_names_stay_text(visit, name):
    def artifact(cost):
        tree = CallTree((Context(-1, f"m.py:{name}", 1, cost),), cost)
        definitions = {n: Definition("c", params={name: n}) for n in (1, 2)}
        stats = replace(with_source([(name, cost)]), warnings=(name,), facts={name: name})
        stats = replace(stats, call_tree=tree)
        return Artifact(
            {f"{name}[{n}]": replace(stats, definition=d) for n, d in definitions.items()}
        )

    for subject in (artifact(5), diff(artifact(5), artifact(9))):
        page = visit(subject)
        places = NAMES, ".frame:last-child", ".functions td", ".code", ".warning span", ".facts td"
        for place in (*places, "#growth h3", "#remarks span"):
            assert name in page.locator(place).first.text_content(), place
        assert page.locator("img").count() == 0
    page = visit(render(history([artifact(5), artifact(9)]), "html"))
    expect(page.locator("#detail h2")).to_have_text(f"{name}[1]")


def test_source_is_aligned_around_inserted_and_removed_lines(visit):
    base = [("start();", 1), ("old_check();", 4), ("// why", 0), ("work();", 10), ("end();", 1)]
    head = [("start();", 1), ("// why", 0), ("work();", 10), ("log(1, 2);", 7), ("end();", 1)]
    assert rows(visit(diff({"x": with_source(base)}, {"x": with_source(head)})), ".source") == [
        ["", "1", "1", "1", "", "start();"],
        ["-4", "4", "", "2", "removed", "old_check();"],
        ["", "", "", "2", "", "// why"],
        ["", "10", "10", "3", "", "work();"],
        ["+7", "", "7", "4", "added", "log(1, 2);"],
        ["", "1", "1", "5", "", "end();"],
    ]


def test_everything_that_the_gate_says_is_shown(visit):
    def misses(count):
        cost = FunctionCost((50, count), (50, count), 1)
        return make_stats(0, costs=Costs(("Ir", "D1mr"), {Symbol("a.c", "f"): cost}))

    clang = replace(ENVIRONMENT, compiler="clang 14.0.6")
    base = dict.fromkeys(("broken", "moved", "gone", "noted"), make_stats(10, facts={"loops": 1}))
    head = {
        "broken": make_stats(0, error="It crashed.\n  at line 3"),
        "moved": make_stats(20, environment=clang),
        "noted": make_stats(10, warnings=("Too small.",), uncounted=("mm",), facts={"loops": 2}),
        "empty": make_stats({}),
        "cache": replace(misses(30), limit="D1mr=5%"),
    }
    page = visit(diff({**base, "cache": misses(10)}, head))
    for name, texts in {
        "broken": ["at line 3"],
        "moved": ["gcc 12.2.0 -> clang 14.0.6"],
        "gone": ["not in the head"],
        "noted": ["Too small.", "not counted mm", "loops changed: 1 -> 2"],
        "empty": ["new"],
        "cache": ["+20 D1mr", "+200.00%"],
    }.items():
        page.locator("#benchmarks").get_by_role("button", name=name).click()
        for text in texts:
            assert text in page.locator("#detail").inner_text()
    assert rows(page, ".functions")[0][:4] == ["f a.c", "+20", "10", "30"]
    expect(visit(Artifact({})).locator("h1")).to_have_text("0 benchmarks")


def test_growth_plots_group_by_the_other_parameters(visit):
    results = {
        f"sort[n={n},kind={kind}]": make_stats(n**power)
        for n in (10, 100, 1000)
        for kind, power in (("a", 1), ("b", 2))
    }
    page = visit(Artifact({**results, "alone[n=1]": make_stats(1), "word[n=x]": make_stats(1)}))
    expect(page.locator("#growth h3")).to_have_text(["sort[kind=a]", "sort[kind=b]"])
    expect(page.locator("#growth .legend")).to_have_text(["grows as n", "grows as n^2"])
    page.locator("#growth .point").last.click()
    expect(page.locator("#detail h2")).to_have_text("sort[n=1000,kind=b]")


def test_a_large_report_builds_only_what_is_seen_and_says_what_it_leaves_out(visit, tab):
    if not is_chromium(tab):
        pytest.skip("it takes Firefox ten seconds")
    wide = make_stats({f"a.c:f{n}": n + 1 for n in range(500)})
    results = {f"b{n // 2}[n={n % 2}]": make_stats(n + 1) for n in range(999)}
    page = visit(Artifact({"a": wide, **results}))
    expect(page.locator(".functions tfoot")).to_contain_text("450 other functions")
    expect(page.locator(".functions tfoot")).to_contain_text(f"{sum(range(451)):,}")
    expect(page.locator("#detail figcaption")).to_contain_text("450 small frames")
    assert page.locator(".plot").count() < 30
    page.locator("#growth figure").last.scroll_into_view_if_needed()
    expect(page.locator("#growth figure").last).to_contain_text("b498")
    assert len(rows(visit(Artifact({"a": wide, **results}), View(all=True)), ".functions")) == 500


def test_a_huge_diff_keeps_the_functions_of_its_worst_benchmarks(visit, monkeypatch):
    monkeypatch.setattr("instrbench.report.html.report._MOST_PROFILES", 1)
    base = {"mild": make_stats(100), "worst": make_stats(100)}
    result = diff(base, {"mild": make_stats(110), "worst": make_stats(200)})
    page = visit(result)
    assert rows(page, ".functions")[0][1] == "+100"
    page.get_by_role("button", name="mild").click()
    expect(page.locator("#detail")).to_contain_text("+10 instructions")
    expect(page.locator("#detail .note")).to_contain_text("no room for its functions")
    visit(result, View(all=True)).get_by_role("button", name="mild").click()
    assert rows(page, ".functions")[0][1] == "+10"


def test_themes_and_a_narrow_window(visit, demo):
    page = visit(demo)
    light, dark = "rgb(244, 245, 247)", "rgb(16, 19, 23)"
    expect(page.locator("body")).to_have_css("background-color", light)
    if is_chromium(page):  # Firefox cannot be told that the system's theme is dark.
        page.emulate_media(color_scheme="dark")
    else:
        page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="light")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    expect(page.locator(".badge.regressed").first).to_be_in_viewport(ratio=1)


def test_the_history_plot_has_a_shape_for_each_mark(visit):
    clang = replace(ENVIRONMENT, compiler="clang 14.0.6")
    results = [*map(make_stats, (1000, 1006, 1012, 1200, 900)), make_stats(0, error="boom")]
    results.append(make_stats(700, environment=clang))
    runs = [{"flat": make_stats(5), "x": stats} for stats in results]
    page = visit(render(history(runs), "html"))
    page.get_by_role("button", name="x", exact=True).click()
    legend = ["step up", "step down", "drift", "failed", "environment"]
    expect(page.locator(".legend > span")).to_have_text(legend)
    expect(page.locator(".plot .marker:has(.drift)")).to_contain_text("+1.20% since run 1")
    expect(page.locator(".plot .rule")).to_have_count(1)
    assert [row[3] for row in rows(page, "#detail")][3:] == ["1,200", "900", "-", "700"]
    only_failed = history([{"x": results[5]}])
    expect(visit(render(only_failed, "html")).locator(".plot .point")).to_have_count(1)


def graph(own, calls, events=("Ir",)):
    """A result from {function: own cost} and {(caller, callee): (calls, cost)}."""
    symbols = {name: Symbol("a.c", name) for name in own}
    functions = {}
    for name, cost in own.items():
        below = sum(cost for (caller, _), (_, cost) in calls.items() if caller == name)
        times = sum(times for (_, callee), (times, _) in calls.items() if callee == name)
        functions[symbols[name]] = FunctionCost((cost,), (cost + below,), times)
    edges = {(symbols[a], symbols[b]): CallCost(*call) for (a, b), call in calls.items()}
    return make_stats(0, costs=Costs(events, functions, edges))


def diamond(times, cost):
    """`left` and `right` both call `leaf`. These are the calls from `left`."""
    calls = {
        ("main", "left"): (1, 10 + cost),
        ("main", "right"): (2, 120),
        ("left", "leaf"): (times, cost),
        ("right", "leaf"): (7, 100),
    }
    return graph({"main": 5, "left": 10, "right": 20, "leaf": 100 + cost}, calls)


def test_a_chosen_function_shows_its_callers_callees_and_frames(visit):
    page = visit(Artifact({"x": diamond(3, 300)}))
    page.locator(".functions").get_by_role("button", name="leaf").click()
    assert rows(page, ".callers") == [["left a.c", "300", "3"], ["right a.c", "100", "7"]]
    expect(page.locator(".frame.chosen")).to_have_text(["leaf", "leaf"])
    page.locator(".callers").get_by_role("button", name="right").click()
    assert rows(page, ".callers") == [["main a.c", "120", "2"]]
    assert rows(page, ".callees") == [["leaf a.c", "100", "7"]]
    frame(page, "main").click()
    assert rows(page, ".callees") == [["left a.c", "310", "1"], ["right a.c", "120", "2"]]
    expect(page.locator(".functions .chosen")).to_contain_text("main")

    page = visit(diff({"x": diamond(3, 300)}, {"x": diamond(9, 450)}))
    assert rows(page, ".functions")[0][-1].endswith("cheaper per call (10 → 16 calls)")
    page.locator(".functions").get_by_role("button", name="leaf").click()
    assert rows(page, ".callers")[0] == ["left a.c", "+150", "450", "3 → 9"]


def test_python_calls_and_calls_that_are_not_stored_add_up(visit):
    stats = diamond(3, 300)
    calls = {pair: call for pair, call in stats.costs.calls.items() if pair[0].function != "right"}
    tree = CallTree((Context(-1, "m.py:outer", 1, 5), Context(0, "m.py:inner", 4, 40)), 45)
    stats = replace(stats, costs=replace(stats.costs, calls=calls), call_tree=tree)
    page = visit(Artifact({"x": stats}))
    frame(page, "inner").click()
    assert rows(page, ".callers") == [["outer m.py", "40", "4"]]
    page.get_by_role("button", name="Native functions").click()
    page.locator(".functions").get_by_role("button", name="leaf").click()
    assert rows(page, ".callers") == [["left a.c", "300", "3"], ["[other callers]", "100", "7"]]


def test_search_counts_its_matches_and_brings_the_largest_into_view(visit):
    chain = [f"step{n}" for n in range(40)]
    calls = dict.fromkeys(itertools.pairwise([*chain, "unpack"]), (1, 10000))
    own = {**dict.fromkeys(chain, 0), "unpack": 10_000, "unpack_tiny": 1}
    page = visit(Artifact({"x": graph(own, calls)}))
    expect(frame(page, "unpack")).not_to_be_in_viewport()
    for query, said, largest in [
        ("unpack", "2 functions match", "unpack"),
        ("tiny", "1 function matches", "unpack_tiny"),
        ("nothing", "No function matches", "all"),
    ]:
        page.get_by_label("Search functions").fill(query)
        expect(page.locator("#found")).to_have_text(said)
        expect(frame(page, largest)).to_be_in_viewport(ratio=0.9)
        assert frame(page, largest).bounding_box()["width"] > 20


def test_only_the_chosen_function_lists_lines_that_have_no_text(visit):
    page = visit(Artifact({"x": replace(with_source([("", 4), ("", 6)]), source_text={})}))
    expect(page.locator("#sources details")).to_have_count(0)
    page.locator(".functions tbody button").click()
    assert rows(page, ".source") == [["4", "1", ""], ["6", "2", ""]]


def test_long_names_keep_their_own_name_and_are_found_by_all_of_it(visit):
    argument = "std::pair<int const, std::vector<long, std::allocator<long> > >"
    names = {f"a.c:std::_Rb_tree<{argument}>::{each}({argument})": 5 for each in ("find", "erase")}
    page = visit(Artifact({"x": make_stats(names)}))
    short = [
        "std::_Rb_tree<...>::erase(std::pair<...>)",
        "std::_Rb_tree<...>::find(std::pair<...>)",
    ]
    expect(page.locator(".functions tbody button")).to_have_text(short)
    page.get_by_label("Search functions").fill("allocator find")
    expect(page.locator(".frame.match")).to_have_text(short[1:])


def test_links_work_as_typed_and_back_returns(visit):
    names = ["a", "matmul[n=32]", "über 50% #1", "x%20y"]
    page = visit(Artifact(dict.fromkeys(names, make_stats(1))))
    heading, file = page.locator("#detail h2"), page.url.partition("#")[0]
    assert page.evaluate("location.hash") == "#a"
    for name in names[1:]:
        page.evaluate("name => { location.hash = name; }", name)
        expect(heading).to_have_text(name)
    page.locator(NAMES).nth(1).click()
    page.locator(NAMES).first.click()
    for name in ("matmul[n=32]", "x%20y"):
        page.evaluate("history.back()")
        expect(heading).to_have_text(name)
    page.goto("about:blank")
    page.goto(f"{file}#matmul[n=33]")
    expect(page.locator("#detail")).to_contain_text("no benchmark named “matmul[n=33]”")
    expect(page.locator("[aria-current]")).to_have_count(0)


def test_a_diff_draws_the_event_asked_for_and_a_commit_is_no_change_of_environment(visit):
    def side(reads, commit):
        cost = FunctionCost((50, reads), (50, reads), 1)
        environment = replace(ENVIRONMENT, commit=commit * 40, instrbench=commit)
        costs = Costs(("Ir", "Dr"), {Symbol("a.c", "f"): cost})
        return {"x": make_stats(0, costs=costs, environment=environment)}

    page = visit(diff(side(10, "a"), side(30, "b"), event="Dr"))
    expect(page.locator("#benchmarks th").nth(1)).to_have_text("base Dr")
    assert rows(page, "#benchmarks") == [
        ["x", "10", "30", "+20", "+200.00%", "-", "unchanged (instructions)"]
    ]
    expect(page.locator(".status")).to_contain_text("10 → 30 Dr")
    assert rows(page, ".functions")[0][:4] == ["f a.c", "+20", "10", "30"]
    expect(page.locator(".tables summary")).to_have_text(
        ["Events", "Definition", "Environment", "Origin"]
    )


def test_growth_plots_do_not_mislead(visit):
    families = {
        "a[eps={}]": {0.0001: 900, 0.001: 90, 0.01: 9},
        "b[k={}]": {10: 900, 100: 90, 1000: 9},
        "c[k={}]": {10: 1000, 100: 1001, 1000: 1000},
        "d[rows={}]": {n: 5 + 30 * n for n in (0, 10, 20, 40, 80)},
    }
    results = {
        name.format(size): make_stats(total)
        for name, totals in families.items()
        for size, total in totals.items()
    }
    page = visit(Artifact(results))
    legends = ["", "falls as k grows", "does not grow", "grows as rows"]
    expect(page.locator("#growth .legend")).to_have_text(legends)
    tiny, _, constant, linear = page.locator("#growth figure").all()
    expect(tiny.locator("text", has_text="0.0001")).to_have_text("0.0001")
    expect(tiny.locator(".reason")).to_contain_text("at least 1, not 0.0001")

    def places(figure):
        boxes = [point.bounding_box() for point in figure.locator(".point").all()]
        return [box["x"] for box in boxes], [box["y"] for box in boxes]

    heights = places(constant)[1]
    assert max(heights) - min(heights) < 2
    assert statistics.correlation(*places(linear)) < -0.9999


def test_a_step_leads_to_its_run_commit_and_delta_in_a_narrow_window(visit):
    runs = [
        {
            "tests/test_a.py::test_b": make_stats(
                total, environment=replace(ENVIRONMENT, commit=c * 40)
            )
        }
        for total, c in ((1_000_000, "a"), (1_000_001, "b"), (1_200_001, "c"), (1_200_001, "d"))
    ]
    page = visit(history(runs))
    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_function("document.querySelector('.plot').viewBox.baseVal.width < 400")
    page.locator(".marker:has(.up)").click()
    for text in ("Run 3", "commit ccccccc", "+200,000, +20.00% since run 2, bbbbbbb"):
        expect(page.locator("#point")).to_contain_text(text)
    expect(page.locator(".runs .chosen")).to_contain_text("ccccccc")
    overflow = "boxes => Math.max(...boxes.map(box => box.scrollWidth - box.clientWidth))"
    assert page.locator("html, .scroll").evaluate_all(overflow) == 0


def test_the_address_keeps_the_view_and_the_function(visit):
    tree = CallTree((Context(-1, "m.py:outer", 1, 5),), 5)
    page = visit(Artifact({"a&b": replace(diamond(3, 300), call_tree=tree)}))
    chosen, file = page.locator("#calls h3"), page.url.partition("#")[0]
    page.get_by_role("button", name="Native functions").click()
    page.locator(".functions").get_by_role("button", name="leaf").click()
    expect(page.locator(".status")).to_contain_text("leaf (a.c), this frame: 300 instructions")
    frame(page, "left").click()
    page.reload()
    expect(chosen).to_have_text("left a.c")
    page.evaluate("history.back()")
    expect(chosen).to_have_text("leaf a.c")
    expect(page.locator(".frame.chosen")).to_have_count(2)
    page.goto("about:blank")
    page.goto(f"{file}#a&b&function=m.py:outer")
    expect(chosen).to_have_text("outer m.py")
    page.evaluate("location.hash = 'a&b&function=typo'")
    expect(page.locator("#found")).to_contain_text("No function here is named “typo”")


def test_a_search_leads_to_its_results_and_adds_nothing_to_the_history(visit):
    page = visit(Artifact(dict.fromkeys(["a", "ba", "bb", "bbc"], diamond(3, 300))))
    focused, heading = page.locator(":focus"), page.locator("#detail h2")
    page.evaluate("history.pushState(null, '', '#a')")
    page.keyboard.type("/bbc")
    expect(heading).to_have_text("bbc")
    page.evaluate("history.back()")
    expect(heading).to_have_text("a")
    for key in ("Enter", "ArrowDown"):
        page.locator("#search").fill("b")
        page.keyboard.press(key)
        expect(focused).to_have_text("ba")
    page.get_by_label("Search functions").fill("rig")
    page.keyboard.press("Enter")
    expect(page.locator("#calls h3")).to_have_text("right a.c")
    page.evaluate("location.hash = 'mistyped'")
    expect(page.locator("#detail .error")).to_be_visible()
    page.locator("#search").fill("bbc")
    page.locator("#benchmarks th button").last.press("Tab")
    expect(focused).to_have_text("bbc")


def test_sorting_shows_the_top_and_a_theme_outlasts_a_reload(visit):
    page = visit(Artifact({f"b{n}": make_stats(n + 1) for n in range(60)}))
    page.locator(NAMES).last.click()
    page.locator("#benchmarks").get_by_role("button", name="instructions").click()
    assert page.locator(".scroll.short").evaluate("box => box.scrollTop") == 0
    for colour in ("rgb(16, 19, 23)", "rgb(244, 245, 247)"):
        page.locator("#theme").click()
        page.reload()
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_a_narrow_window_cuts_no_column(visit):
    base, head = diamond(1_234_567, 3_000_000_000), diamond(2_345_678, 9_000_000_000)
    for subject in (Artifact({"x": head}), diff({"x": base}, {"x": head})):
        page = visit(subject)
        page.set_viewport_size({"width": 400, "height": 800})
        page.locator(".functions").get_by_role("button", name="leaf").click()
        cut = "boxes => boxes.filter(b => b.scrollWidth > b.clientWidth).map(b => b.innerText)"
        assert page.locator("html, .scroll").evaluate_all(cut) == []


@pytest.mark.parametrize(("runs", "width"), [(200, 1280), (60, 400)])
def test_a_click_in_a_crowded_history_picks_that_run(visit, tab, runs, width):
    tab.set_viewport_size({"width": width, "height": 900})
    page = visit(history([{"x": make_stats(1000 if n < 30 else 2000)} for n in range(runs)]))
    for run in (1, 17, 30, 31, 32, runs - 1):
        box = page.locator(".marker", has_text=f"Run {run}:").locator("circle").bounding_box()
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(page.locator("#point")).to_contain_text(f"Run {run}:")


def test_the_sizes_in_other_frameworks_names_get_plots(visit):
    names = "BM_a/{}", "BM_b/8/rows:{}/real_time", "g/longest/{}", "t/1/t.py::test_c[list-{}]"
    results = {name.format(n): make_stats(7 * n) for name in names for n in (10, 100, 1000)}
    page = visit(Artifact(results | {f"test_d[{size}]": make_stats(1) for size in "SL"}))
    titles = ["BM_a/n", "BM_b/8/rows/real_time", "g/longest/n", "t/1/t.py::test_c[list-n]"]
    expect(page.locator("#growth h3")).to_have_text(titles)
    legends = ["grows as n", "grows as rows", "grows as n", "grows as n"]
    expect(page.locator("#growth .legend")).to_have_text(legends)
    expect(page.locator("#unplotted")).to_contain_text("No plot for test_d: no parameter")
