from dataclasses import replace
from textwrap import dedent

from support import ENVIRONMENT, make_stats

from instrbench import Artifact, diff
from instrbench.report import render
from instrbench.report.listing import View
from instrbench.results.costs import Costs, FunctionCost, Line, Symbol
from instrbench.results.counts import CallTree, Context


def with_source(cost, text):
    symbol, total = Symbol("/src/k.c", "scan"), (cost + 10,)
    lines = {symbol: {Line("/src/k.c", 3): (10,), Line("/src/k.c", 5): (cost,)}}
    return make_stats(
        {},
        costs=Costs(functions={symbol: FunctionCost(total, total, 1)}, lines=lines),
        source_text={"/src/k.c": {3: "for (;;) {", 4: "\t// step", 5: f"\t{text}"}},
        roots=("/src",),
    )


def test_the_diff_screen():
    small = {f"k.c:f{n}": 10 for n in range(6)}
    libc = "./malloc/malloc.c:malloc [/usr/lib/libc.so.6]"
    base = {
        "parse": make_stats({"k.c:scan": 10_000, libc: 1000, **small}),
        "tokenize": make_stats(1000),
        "quiet": make_stats(1000),
    }
    head = {
        "parse": make_stats({"k.c:scan": 12_000, libc: 1100}),
        "tokenize": make_stats(800),
        "quiet": make_stats(1001, warnings=("It starts a child.",)),
    }
    assert render(diff(base, head, "2%")) == dedent("""\
        base  this run  gcc 12.2.0, Valgrind 3.19.0, x86_64
        head  this run  same environment

        benchmark      base    head    delta    change    limit  verdict
        parse        11,060  13,100   +2,040   +18.44%       2%  REGRESSED
        tokenize      1,000     800     -200   -20.00%       2%  improved
        1 more unchanged (--all lists them)

        Where parse changed
          +2,000  scan               k.c   more expensive per call
            +100  malloc             libc  more expensive per call
             -10  f0                 k.c   gone
             -10  f1                 k.c   gone
             -10  f2                 k.c   gone
             -30  3 other functions

        Where tokenize changed
          -200  kernel  kernel.c  cheaper per call

        warning: quiet: It starts a child.

        FAILED: 1 regressed, 1 improved, 1 unchanged
        """)


def test_an_incomparable_diff_is_still_shown_down_to_the_line():
    clang = replace(ENVIRONMENT, compiler="clang 14.0.6")
    head = replace(with_source(190, "n %= 7;"), environment=clang)
    assert render(diff({"k": with_source(90, "n &= 7;")}, {"k": head})) == dedent("""\
        base  this run  gcc 12.2.0, Valgrind 3.19.0, x86_64
        head  this run  clang 14.0.6, Valgrind 3.19.0, x86_64

        benchmark      base    head    delta    change    limit  verdict
        k               100     200     +100  +100.00%       1%  INCOMPARABLE

        Where k changed
          +100  scan  k.c  more expensive per call

        Lines of scan
          +100  k.c:5  edited  n %= 7;

        error: k: Another environment. The compiler differs: gcc 12.2.0 -> clang 14.0.6.
        note: Count both sides in one environment, as `instrbench compare` does, \
or gate anyway with --ignore-environment.

        NOT COMPARABLE: 1 incomparable
        """)


def test_python_functions_lead_and_sum_to_the_delta():
    def side(total, calls, hooked):
        tree = CallTree((Context(-1, "lib.py:Parser.word", calls, hooked),), hooked)
        return {"k": make_stats({"ceval.c:eval": total}, call_tree=tree)}

    blocks = render(diff(side(1000, 10, 1100), side(2000, 20, 2200))).split("\n\n")
    assert blocks[2:4] == [
        dedent("""\
        Where k changed, by Python function
          +1,100  Parser.word             lib.py  called more often (10 -> 20 calls)
            -100  profiling and the rest
          From an ungated run, where profiling added 10.0% in the base and 10.0% in the head."""),
        "Where k changed, by native function\n  +1,000  eval  ceval.c  more expensive per call",
    ]


def test_the_show_screen():
    stats = replace(with_source(90, "n++;"), facts={"bytes": None}, uncounted=("mm",))
    artifact = Artifact({"k": stats, "bad": make_stats({}, error="It raised:\nValueError")})
    assert render(artifact, view=View(lines=True)) == dedent("""\
        this run  gcc 12.2.0, Valgrind 3.19.0, x86_64

        benchmark      instructions    number    per run
        bad                  FAILED         1          -
        k                       100         1        100

        Functions of k
            self    share    inclusive    calls  function    file
             100   100.0%          100        1  scan        k.c

        Facts of k
          bytes  unknown

        Lines of k in k.c
            self    share    line
              10    10.0%       3  for (;;) {
                                4      // step
              90    90.0%       5      n++;

        error: bad: It raised:
          ValueError
        note: k: Not counted: mm
        """)


def test_control_characters_and_bad_bytes_never_reach_the_terminal():
    name = "a\x1b[2J\r\u202e\udcff"
    stats = replace(with_source(9, name), warnings=(name,), facts={name: name}, uncounted=(name,))
    head = Artifact({name: stats})
    for subject in (head, diff({name: make_stats({f"{name}:{name}": 1})}, head)):
        text = render(subject, view=View(lines=True))
        assert text.replace("\n", "").isprintable()
        assert r"a\x1b[2J\r\u202e\xff" in text


def test_colour_only_repeats_the_words():
    result = diff({"k": make_stats(1)}, {"k": make_stats(2)})
    coloured = render(result, view=View(colour=True))
    assert "\x1b[31mREGRESSED\x1b[0m" in coloured
    assert coloured.replace("\x1b[31m", "").replace("\x1b[0m", "") == render(result)


def titles(screen):
    return [line for line in screen.splitlines() if line.startswith(("Where", "The same"))]


def test_twelve_sizes_with_one_cause_are_explained_once():
    def side(cost, text):
        return {f"scan[n={n}]": with_source(cost * n, text) for n in range(100, 1300, 100)}

    result = diff(side(1, "i++;"), side(2, "i += step();"))
    assert len(render(result).splitlines()) <= 40
    for format in ("text", "markdown"):
        assert titles(render(result, format)) == [
            "Where scan[n=1200] changed",
            "The same function leads in scan[n=1100], scan[n=1000] and 9 more "
            "(-k NAME explains one).",
        ]
    assert len(titles(render(result, view=View(all=True)))) == 12


def test_the_interpreter_and_a_statement_are_one_cause_only_within_one_benchmark():
    python = replace(ENVIRONMENT, python="CPython 3.11.7")
    for row, environment in (("ceval.c:eval", python), ("<stmt>:statement", ENVIRONMENT)):
        base, head = (
            dict.fromkeys(["a/1", "a/2", "b/1"], make_stats({row: n}, environment=environment))
            for n in (100, 200)
        )
        assert titles(render(diff(base, head))) == [
            "Where a/1 changed",
            "The same function leads in a/2 (-k NAME explains one).",
            "Where b/1 changed",
        ]


def test_a_gain_is_explained_beside_a_loss_and_a_wobble_only_on_request():
    def screen(view=None, **totals):
        base = dict.fromkeys(totals, make_stats(10_000))
        return render(diff(base, {name: make_stats(n) for name, n in totals.items()}), view=view)

    assert titles(screen(up=12_000, down=8000, wobble=10_014)) == [
        "Where up changed",
        "Where down changed",
    ]
    passing = screen(a=10_014, b=10_021)
    assert not titles(passing) and len(passing.splitlines()) == 8
    assert titles(screen(a=10_014)) == ["Where a changed"]
    assert titles(screen(View(lines=True), a=10_014, b=10_000)) == ["Where a changed"]


def test_repeats_are_not_said_to_agree_where_another_figure_varied():
    steady = make_stats(100, repeats=(100, 100))
    varied = make_stats(100, repeats=(100, 100), ranges={"syscalls": (1, 2)})
    said = ["repeats agree" in render(Artifact({"it": each})) for each in (steady, varied)]
    assert said == [True, False]
