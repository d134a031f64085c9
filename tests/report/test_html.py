"""The HTML reports in Chromium. Every test fails on a console error or a network request."""

import itertools
import shutil
from dataclasses import replace

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect, sync_playwright
from support import ENVIRONMENT, ROOT, make_stats

from instrbench import Artifact, diff
from instrbench.cli.main import main
from instrbench.gate.history import history
from instrbench.model.call_tree import CallTree, Context
from instrbench.model.costs import Costs, FunctionCost, Line
from instrbench.model.definition import Definition
from instrbench.model.symbols import Symbol
from instrbench.report.formats import render
from instrbench.report.view import View

pytestmark = pytest.mark.browser

QUIET = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
NAMES = "#benchmarks tbody tr:visible .name button"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "These tests need Chromium on PATH: apt install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def visit(tab, tmp_path):
    """Opens HTML text, an artifact or a diff."""
    problems, numbers = [], itertools.count()
    listeners = {
        "console": lambda message: problems.append(message.text),
        "pageerror": lambda error: problems.append(error.stack),
        "request": lambda r: r.url.startswith(tmp_path.as_uri()) or problems.append(r.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 900})

    def visit(subject, view=None):
        path = tmp_path / f"{next(numbers)}.html"
        text = subject if isinstance(subject, str) else render(subject, "html", view)
        path.write_text(text, encoding="utf-8")
        tab.goto(path.as_uri())
        return tab

    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert problems == []


@pytest.fixture(scope="module")
def demo():
    files = [str(ROOT / "artifacts" / name) for name in ("before.json", "after.json")]
    result = CliRunner().invoke(main, ["diff", *files, "--format", "html"])
    assert result.exit_code == 3, result.output
    return result.stdout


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


def test_a_large_report_builds_only_what_is_seen_and_says_what_it_leaves_out(visit):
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


def test_themes_and_a_narrow_window(visit, demo):
    page = visit(demo)
    light, dark = "rgb(244, 245, 247)", "rgb(16, 19, 23)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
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
