"""The profile reader, on stored profiles, generated ones and damaged ones."""

import gzip
import json
import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import outside_data

from instrbench.errors import ReadError
from instrbench.results.costs import Line, Symbol
from instrbench.results.reader import parser, read_dumps, read_profile
from instrbench.results.reader.tokens import split_level

PROFILES = Path(__file__).parent / "profiles"
RECURSION = (PROFILES / "c_recursion_327.out").read_bytes()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("profiles") / "p.out"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_profile(path)

    return read


def by_name(costs):
    """(self, inclusive, calls) of the first event."""
    return {s.function: (c.self[0], c.inclusive[0], c.calls) for s, c in costs.functions.items()}


def test_every_public_sample_gives_its_expected_values():
    folder = outside_data("profiles")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        if not expected["valid"]:
            with pytest.raises(ReadError, match=re.escape(name) + r":\d+: "):
                read_profile(folder / name)
            continue
        costs, own = read_profile(folder / name), Counter()
        for symbol, cost in costs.functions.items():
            own[symbol.function] += cost.self[0]
        top = sorted(([f, n] for f, n in own.items() if n), key=lambda row: (-row[1], row[0]))[:5]
        found = {"events": list(costs.events), "total_self": costs.total, "top5": top}
        assert found == {key: expected[key] for key in found}, name


@pytest.mark.parametrize("path", sorted(PROFILES.iterdir()), ids=lambda path: path.name)
def test_the_invariants_of_costs_hold(path):
    costs = read_profile(path)
    for symbol, cost in costs.functions.items():
        assert cost.self[0] <= cost.inclusive[0] <= costs.total
        assert sum(vector[0] for vector in costs.lines.get(symbol, {}).values()) == cost.self[0]
    for pair, call in costs.calls.items():
        assert all(call.inclusive <= costs.functions[end].inclusive[0] for end in pair)


@pytest.mark.parametrize("name", ["c_recursion_327.out", "instr_bb_line_327.out"])
def test_recursion_is_counted_once(name):
    rows = by_name(read_profile(PROFILES / name))
    assert rows["fib"] == (7669, 7669, 465)
    assert (rows["is_even"], rows["is_odd"]) == ((663, 1322, 51), (659, 1309, 51))
    assert rows["main"] == (0, 9003, 1)


def test_caller_chains_and_inlined_code_are_folded():
    rows = by_name(read_profile(PROFILES / "c_callers3_319.out"))
    assert rows["leaf"] == (28502, 28502, 54)
    assert rows["msort_with_tmp.part.0"][:2] == (34000, 42027)
    assert rows["uses_inline"] == (519, 3797, 1)


def test_recursion_without_suffixes(read):
    assert by_name(read_profile(PROFILES / "xdebug_32.out"))["fib"][:2] == (2644, 2644)
    rows = by_name(
        read(
            "events: T\nfn=main\n1 1000\ncfn=a\ncalls=1 1\n1 40\n"
            "fn=a\n1 20\ncfn=b\ncalls=2 1\n1 40\nfn=b\n1 20\ncfn=a\ncalls=1 1\n1 20\n"
        )
    )
    assert (rows["main"], rows["a"]) == ((1000, 1040, 0), (20, 40, 2))


def test_spaces_and_comments_may_stand_inside_a_call(read):
    rows = by_name(read("events: T\nfn=f\n1 1\ncfn=g\ncalls= 3 1\n\n# why\n1 40\nfn=g\n1 40\n"))
    assert rows == {"f": (1, 41, 0), "g": (40, 40, 3)}


def test_open_calls_are_not_self_cost():
    rows = by_name(read_profile(PROFILES / "c_combined_dumps_327.out"))
    assert (rows["alpha"][0], rows["beta"][0]) == (2226, 4088)
    assert rows["0x000000000001ab70"] == (0, 7620, 0)


def test_lines_do_not_drift_after_an_open_call():
    costs = read_profile(PROFILES / "line_drift_relative_327.out")
    (lines,) = (lines for name, lines in costs.lines.items() if name.function == "outer")
    assert {line.number: n for line, (n,) in lines.items()} == {5: 9, 6: 4, 10: 15, 11: 15, 13: 4}
    assert costs.lines == read_profile(PROFILES / "line_drift_absolute_327.out").lines


def test_cachegrinds_inlined_code_is_folded():
    assert by_name(read_profile(PROFILES / "cachegrind_327.out"))["_dl_relocate_object"][0] == 23383


@pytest.mark.parametrize(
    ("text", "level"),
    [
        ("f'2'g'h", ("f", True)),
        ("f'g'2", ("f", False)),
        ("operator<'2", ("operator<", True)),
        ("A::f() const &'main", ("A::f() const &", False)),
        ("g::<for<'a> fn(&'a u8) -> &'a u8>'main", ("g::<for<'a> fn(&'a u8) -> &'a u8>", False)),
        ("g::<'x'>", ("g::<'x'>", False)),
        ("(7)'2'(8)", ("seven", True)),
    ],
)
def test_suffixes(text, level):
    assert split_level(text, {7: ("seven", False)}) == level


def test_dumps_are_grouped_and_ids_outlive_a_dropped_part(tmp_path):
    (tmp_path / "empty").touch()
    paths = PROFILES / "c_combined_dumps_327.out", tmp_path / "empty"
    keys = {"Client Request: first phase": "a", "Program termination": "b"}
    totals = {key: costs.total for key, costs in read_dumps(*paths, group=keys.get).items()}
    assert totals == {"a": 934, "b": 2139}
    last = read_dumps(*paths, group={"Program termination": "b"}.get)["b"]
    assert by_name(last)["alpha"][0] == 402


def test_a_profile_as_people_save_it(read):
    clean = read(RECURSION)
    assert read(gzip.compress(RECURSION)) == read(RECURSION.replace(b"\n", b"\r\n")) == clean
    assert read(RECURSION.decode().encode("utf-16")) == clean
    assert by_name(read(RECURSION.replace(b"fib", b"f\xefb")))["f\\xefb"] == (7669, 7669, 465)


@pytest.mark.parametrize("name", ["c_recursion_327.out", "c_instr_jumps_327.out"])
def test_a_cut_profile_is_refused_wherever_it_is_cut(read, name):
    whole = (PROFILES / name).read_bytes().rstrip()
    for end in range(len(whole) - 1, 20, -11):
        with pytest.raises(ReadError, match=r"p\.out:\d+: "):
            read(whole[:end])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("events: Ir\nfn=f\n1 5\ntotals: 6\n", ":4: `totals:` says 6 .* add up to 5"),
        ("events: Ir\nfn=f\n1 5 6\n", ":3: .* more counts"),
        ("events: Ir\nfn=f\n1 1_0\n", ":3: '1_0'"),
        ("events: Ir\n1 5\n", ":2: .* before any `fn=`"),
        ("events: Ir\nfn=f\ncfn=g\ncalls=1 1\n", ":4: a call lacks its cost"),
        ("cmd: ./a\nevents: Ir\nfl=a.c\nfn=f\n1 5\n", ":5: .* cut short"),
        ("events: A\nfn=f\n1 5\nevents: B\nfn=f\n1 5\n", "cannot be added"),
        (gzip.compress(RECURSION, mtime=0)[:-9], "gzip file that is cut short"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "gzip",
)
def test_damage_is_explained(read, content, message):
    with pytest.raises(ReadError, match=message):
        read(content)


def test_the_limits(read, monkeypatch):
    with pytest.raises(ReadError, match=":2: this line is longer than the limit of 16 MiB"):
        read(b"events: Ir\nfn=" + b"f" * parser.MAX_LINE)
    monkeypatch.setattr("instrbench.host.files.MAX_UNPACKED", 1 << 20)
    with pytest.raises(ReadError, match="unpacks to more than the limit of 1 MiB"):
        read(gzip.compress(b"events: Ir\n" + b"\n" * (1 << 20)))


COUNTS = st.tuples(st.integers(-5, 2**64 - 1), st.integers(0, 9))
PLACES = st.builds(Line, st.sampled_from(["a.c", "b c.h"]), st.integers(0, 99))
SYMBOLS = st.builds(
    Symbol,
    st.sampled_from(["a.c", "c:/ö.c"]),
    st.sampled_from(["f", "(below main)", "g(int) [clone .cold]"]),
    st.sampled_from(["a.out", "lib.so"]),
)


@given(
    st.dictionaries(SYMBOLS, st.dictionaries(PLACES, COUNTS, min_size=1), min_size=1),
    st.randoms(use_true_random=False),
)
def test_a_generated_profile_reads_back_to_its_model(read, model, random):
    ids, calls, out, at = {}, Counter(), ["events: Ir Dr"], 0

    def name(key, text):
        if random.random() < 0.3:
            out.append(f"{key}={text}")
        elif text in ids:
            out.append(f"{key}=({ids[text]})")
        else:
            out.append(f"{key}=({ids.setdefault(text, len(ids))}) {text}")

    for symbol, lines in model.items():
        name("ob", symbol.object), name("fl", symbol.file), name("fn", symbol.function)
        for line, (first, second) in lines.items():
            name(random.choice(["fi", "fe"]), line.file)
            place = random.choice([line.number, hex(line.number), f"{line.number - at:+}"])
            out.append(f"{place} {first} {second or ''}")
            at = line.number
            callee = random.choice(list(model))
            name("cob", callee.object), name("cfi", callee.file), name("cfn", callee.function)
            out += ["calls=3 +7", "* 1000"]
            calls[symbol, callee] += 3

    costs = read("\n".join(out))
    assert costs.lines == model
    assert {pair: call.calls for pair, call in costs.calls.items()} == calls
    for symbol, lines in model.items():
        assert costs.functions[symbol].self == tuple(map(sum, zip(*lines.values(), strict=True)))


@given(st.integers(0, len(RECURSION)), st.integers(0, 30), st.text("0159 \n+-*=():'xfncal\0é"))
def test_a_damaged_profile_is_refused_or_keeps_its_total(read, start, length, junk):
    try:
        costs = read(RECURSION[:start] + junk.encode() + RECURSION[start + length :])
    except ReadError as error:
        assert "p.out" in str(error)
    else:
        assert costs.total == 9003
