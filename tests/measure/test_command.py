import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from instrbench import Timer
from instrbench.errors import MeasurementError
from instrbench.host.build import INCLUDE
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.choices import from_spec
from instrbench.measure.program.invocation import Regions, with_regions
from instrbench.measure.program.names import Wanted, bare
from instrbench.results.artifact import Artifact

PROGRAMS = Path(__file__).parent / "programs"
N = 100_000
UNIT = 2 * N  # instructions in a spin of N turns


def build(compiler, source, output, *flags):
    command = [compiler, "-O2", "-pthread", f"-I{INCLUDE}", PROGRAMS / source, *flags]
    subprocess.run([*command, "-o", output], check=True)
    return output


@pytest.fixture(scope="module")
def spin(tmp_path_factory):
    # A static program starts five times sooner under Valgrind.
    return build("gcc", "spin.c", tmp_path_factory.mktemp("spin") / "spin", "-g", "-static")


@pytest.fixture(scope="module")
def overloads(tmp_path_factory):
    return build("g++", "overloads.cpp", tmp_path_factory.mktemp("cpp") / "geo", "-g", "-static")


def count(*argv, function=None, turns=N, **options):
    timer = Timer.command(argv, function, environ={"N": str(turns)}, **options)
    return timer.collect_callgrind()


def regions(*argv, turns=N, **options):
    timer = Timer.command(argv, environ={"N": str(turns)})
    benchmark = with_regions(from_spec(timer.spec), Regions.IN_PLACE_OF_WHOLE)
    return benchmark.target.count(benchmark, RunOptions(**options))


def own(stats, function):
    return sum(c.self[0] for s, c in stats.costs.functions.items() if s.function == function)


def units(stats):
    """How many spins a result holds, where nothing else comes to a twentieth of one."""
    whole, rest = divmod(stats.counts(), UNIT)
    assert rest < UNIT / 20
    return whole


@pytest.mark.parametrize(
    ("steps", "spins"),
    [
        (["3"], 3),
        (["1tt1"], 4),
        (["2f3)f1)1"], 7),
        (["2v1", "3"], 6),
        (["2s1", "3"], 6),
        (["1x", "2x", "3x", "1"], 7),
    ],
)
def test_every_thread_and_child_is_counted_once(spin, steps, spins):
    once, twice = (count(spin, *steps, turns=turns) for turns in (N, 2 * N))
    assert twice.counts() - once.counts() == spins * UNIT
    assert once.warnings == ()


def test_a_script_with_a_pipeline_and_an_exec(spin, tmp_path):
    script = tmp_path / "script"
    script.write_text(f"#!/bin/sh\n{spin} 1 | {spin} 2\n({spin} 3)\nexec {spin} 4\n")
    script.chmod(0o755)
    stats = count(script)
    assert own(stats, "spin") == 10 * UNIT + 4
    assert any("sh" in Path(symbol.object).name for symbol in stats.costs.functions)
    assert stats.warnings == ()


def test_runs_add_up_and_warm_ups_do_not(spin):
    assert count(spin, "1", number=3, warmup=1).counts() == 3 * count(spin, "1").counts()


def test_the_count_is_the_same_in_any_checkout_and_shell(tmp_path, monkeypatch):
    built = build("gcc", "spin.c", tmp_path / "spin")
    inside, outside = set(), set()
    for name in ("a", "a-much-longer-name/and-deeper"):
        (home := tmp_path / name).mkdir(parents=True)
        program = shutil.copy(built, home)
        monkeypatch.setenv("JUNK", name * 9)
        monkeypatch.chdir(home)
        inside.add(count(program, "1", program).counts())
        monkeypatch.chdir(PROGRAMS)
        outside.add(count(program, "1").counts())
    assert len(inside) == len(outside) == 1


def test_input_folder_and_variables_are_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKEN", "not-for-artifacts")
    (tmp_path / "sub").mkdir()
    (tmp_path / "input").write_text("from a file\n")
    script = 'read line; echo "$line|${PWD##*/}|$N|$TOKEN|${#TOKEN}" >&2; exit 7'
    with pytest.raises(MeasurementError, match=r"(?s)status 7.*from a file\|sub\|100000\|\|0"):
        count("sh", "-c", script, stdin="input", cwd="sub")
    with pytest.raises(MeasurementError, match=r"bytes\|.*\|\$TOKEN\|17"):
        count("sh", "-c", script, stdin=b"bytes\n", inherit_environ=True)


def test_inherited_values_are_not_stored(spin, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "not-for-artifacts")
    Artifact({"spin": count(spin, "1", inherit_environ=True)}).save(tmp_path / "a.json")
    stored = (tmp_path / "a.json").read_text()
    assert "inherited" in stored
    assert "not-for-artifacts" not in stored


def test_a_program_cannot_tell_that_its_output_is_discarded():
    assert count("grep", "a", stdin=b"a\n" * 20_000).counts() > 20_000 * 100


@pytest.mark.parametrize(
    ("steps", "warning"),
    [
        ("1k", "was killed"),
        ("1d", "still running"),
        ("1r", "too high"),
        ("1f!)", "stopped by SIGSEGV"),
        ("1Z", "client requests of its own"),
    ],
)
def test_what_cannot_be_counted_is_a_warning(spin, steps, warning):
    (only,) = count(spin, steps).warnings
    assert warning in only


def test_a_crash_is_the_programs_failure(spin):
    with pytest.raises(MeasurementError, match="The program spin crashed with a segmentation"):
        count(spin, "!")


def test_setuid_programs_are_refused(spin, tmp_path):
    special = Path(shutil.copy(spin, tmp_path))
    special.chmod(0o4755)
    for argv in ([special, "1"], ["sh", "-c", f"{special} 1; true"]):
        with pytest.raises(MeasurementError, match="setuid"):
            count(*argv)


@pytest.mark.parametrize(
    ("argv", "options", "message"),
    [
        (["no-such-program"], {}, "not found on PATH"),
        (["./no-such-program"], {}, "Build it first"),
        ([__file__], {}, "chmod"),
        (["true"], {"cwd": "nowhere"}, "not a folder"),
        (["true"], {"stdin": "some text"}, "as bytes"),
    ],
)
def test_bad_commands_are_explained(argv, options, message):
    with pytest.raises(MeasurementError, match=message):
        count(*argv, **options)


def test_simulated_events_and_the_profile_are_kept(spin, tmp_path):
    timer = Timer.command([spin, "1f1)x", "1"], environ={"N": "9"}, simulate=["cache"], number=2)
    stats = timer.collect_callgrind(retain_out_file=True)
    (tmp_path / "profile").write_bytes(os.fsencode(stats.stmt_callgrind_out))
    (read,) = Artifact.load(tmp_path / "profile").values()
    assert read.events == stats.events
    assert stats.events["D1mr"] > 0


class TestFunction:
    @pytest.mark.skipif(platform.machine() != "x86_64", reason="counts x86-64's instructions")
    def test_it_is_counted_on_every_thread_and_in_children(self, spin):
        stats = count(spin, "1tf2)v", "3", function="spin")
        assert stats.counts() == 7 * UNIT + 4
        assert stats.warnings == ()

    def test_recursion(self, spin):
        assert units(count(spin, "1R1", function="recurse")) == 4

    def test_a_part_that_the_compiler_split_off(self, spin):
        whole, alone, both = (count(spin, steps, function="split") for steps in ("1S", "1P", "SP"))
        assert (units(whole), whole.warnings) == (2, ())
        assert (units(alone), alone.warnings) == (1, ())
        assert "split.part.0 is left out" in both.warnings[0]

    def test_wildcards_that_match_a_caller_and_its_callee(self, spin):
        assert units(count(spin, "S", function="spl?t*")) == 2

    def test_a_pattern_that_begins_like_a_watched_function(self, spin):
        stats = count(spin, "1f1)", function="f*k")
        assert "fork" in {symbol.function for symbol in stats.costs.functions}
        assert not any("too high" in warning for warning in stats.warnings)

    def test_work_handed_to_a_thread_or_program_is_a_warning(self, spin):
        threads, program = (
            count(spin, "ts", "", function="delegate"),
            count(spin, "s", "", function="posix_spawn"),
        )
        assert "other threads" in threads.warnings[0]
        assert any("another program" in warning for warning in program.warnings)

    def test_cpp_names(self, overloads):
        whole = count(overloads).stats(inclusive=True)

        def inclusive(part):
            return whole.filter(lambda row: part in row).sum()

        for name, rows in {
            "geo::area": "area(int)",
            "geo::area(char const*)": "area(char",
            "geo::load": "geo::load(",
            "geo::scale": "scale<",
            "geo::scale<double>": "scale<double>",
            "geo::Box::size": "Box::size",
        }.items():
            stats = count(overloads, function=name)
            assert (stats.counts(), stats.warnings) == (inclusive(rows), ()), name
            assert stats.counts() > 1000

    @pytest.mark.parametrize(
        ("function", "message"),
        [
            ("recruse", r"Is it misspelt\? Near names: recurse"),
            ("melted", "it was inlined into main"),
            ("recurse", "it is in spin, but was not called"),
            ("memcpy", "only chooses a version"),
        ],
    )
    def test_why_it_never_ran(self, spin, function, message):
        with pytest.raises(MeasurementError, match=message):
            count(spin, "1", function=function)

    def test_a_stripped_program(self, spin, tmp_path):
        subprocess.run(["strip", spin, "-o", tmp_path / "bare"], check=True)
        with pytest.raises(MeasurementError, match="bare is stripped"):
            count(tmp_path / "bare", "1", function="spin")

    def test_a_missing_namespace_is_suggested(self, overloads):
        with pytest.raises(MeasurementError, match="Near names: geo::area"):
            count(overloads, function="area")

    @pytest.mark.parametrize(
        ("symbol", "name"),
        [
            ("f.constprop.0.isra.0", "f"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("a::f(int) const [clone .isra.0]", "a::f"),
            ("std::pair<int, int> a::f<b::c<int> >(void (*)(int))", "a::f"),
            ("(anonymous namespace)::f[abi:cxx11](int)", "f"),
            ("V::operator<(V const&)", "V::operator<"),
            ("app::parse::h0123456789abcdef", "app::parse"),
        ],
    )
    def test_a_bare_name_stands_for_its_symbols(self, symbol, name):
        assert bare(symbol) == name
        assert Wanted(name).means(symbol)
        assert not Wanted(name).means(symbol.replace(name.rpartition("::")[2], "other"))


class TestRegions:
    @pytest.mark.parametrize(
        ("steps", "expected"),
        [
            (["1[a2]1[b3]1[a4]"], {"a": 6, "b": 3}),
            (["[a1[b2[c3]]4]"], {"a": 10, "b": 5, "c": 3}),
            (["[a1[a2]]"], {"a": 3}),
            (["t[att]t"], {"a": 2}),
            (["f1)[a1f2[b3])]f4)"], {"a": 6, "b": 3}),
            (["[af1]5)]"], {"a": 1}),
            (["f[a2])v", "[a1][b1]"], {"a": 3, "b": 1}),
        ],
    )
    def test_each_is_a_benchmark(self, spin, steps, expected):
        results = regions(spin, *steps)
        assert {name: units(stats) for name, stats in results.items()} == expected
        assert not any(stats.warnings for stats in results.values())

    def test_a_program_started_inside_one_belongs_to_it(self, spin):
        assert own(regions(spin, "s[a1s]s", "2")["a"], "spin") == 3 * UNIT + 2

    def test_an_empty_one_costs_a_few_instructions(self, spin):
        assert 0 < regions(spin, "[a]")["a"].counts() < 60

    @pytest.mark.parametrize(
        ("steps", "message"),
        [
            ("[a1", "'a' was begun and never ended"),
            ("[a]]", "no region open"),
            ("f[a)", "'a' was begun and never ended"),
            ("[aT]", "open at once on two threads"),
            ("[ ]", "name must have"),
        ],
    )
    def test_those_that_cannot_be_counted_are_refused(self, spin, steps, message):
        with pytest.raises(MeasurementError, match=message):
            regions(spin, steps)

    def test_regions_of_several_threads_are_a_warning(self, spin):
        stats = regions(spin, "TT")["thread"]
        assert units(stats) == 2
        assert "Several threads" in stats.warnings[0]

    def test_one_that_is_entered_often_is_announced(self, spin, monkeypatch):
        # Far below the entries, since the last ones may be read only after the program's end.
        monkeypatch.setattr("instrbench.measure.program.run._MANY_ENTRIES", 50)
        said = []
        stats = regions(spin, "*", turns=500, announce=said.append)["often"]
        assert own(stats, "spin") == 500 * 21
        assert stats.facts["entries"] == 500
        assert len(said) == 1

    def test_a_kept_profile_holds_only_its_region(self, spin, tmp_path):
        for name, stats in regions(spin, "1[a1[b2]]1[b1]", keep_profile=True).items():
            (tmp_path / name).write_bytes(os.fsencode(stats.stmt_callgrind_out))
            (read,) = Artifact.load(tmp_path / name).values()
            assert (read.counts(), read.warnings) == (stats.counts(), ())

    def test_a_timer_counts_the_whole_program(self, spin):
        assert own(count(spin, "1[a2"), "spin") == 3 * UNIT + 2
