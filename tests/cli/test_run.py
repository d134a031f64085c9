"""`instrbench run` and `doctor`, as a user starts them."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import ROOT, make_stats, run_here, wait_until

from instrbench import Artifact

COMMAND = [sys.executable, "-m", "instrbench"]
HEADER = "from instrbench import Timer, benchmark\n"
QUICK = 'quick = Timer("keep(getpid());", "", "#include <unistd.h>", language="c")\n'


def write(path, text, header=HEADER):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(header + textwrap.dedent(text))


def run(folder, *arguments, env=None, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=folder,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        **options,
    )


def totals(file):
    return {name: stats.counts() for name, stats in Artifact.load(file).items()}


def test_an_event_that_was_not_counted_is_explained(tmp_path):
    write(tmp_path / "bench_it.py", QUICK)
    done = run_here(tmp_path, "run", "--event", "D1mr", "-o", "run.json")
    assert done.returncode == 0
    assert "'D1mr', only Ir. Cache and branch events need `--simulate" in done.stderr


SUITE = """
    import pkgutil, time
    from importlib import resources
    from pathlib import Path
    import maker, spaced.left
    from . import sibling

    plain = Timer("len('')", number=3)
    labelled = Timer("len('')", label="label", sub_label="sub")
    many = [Timer("len('')", label="many", sub_label=f"n={n}") for n in (1, 2)]
    again = many[0]
    nested = {"k": [Timer("len('')")]}
    maker.make(dict)

    @benchmark(params={"n": [1], "kind": [list, set]}, warmup=1)
    def grid(n, kind):
        return lambda: kind(range(n))

    crashes = Timer("*(volatile int *)0 = 1;", language="c")
    raises = Timer("1 / 0")
    hangs = Timer(lambda: time.sleep(60), timeout=0.5)

    @benchmark
    def returns_nothing():
        pass

    @benchmark
    def imports():
        import spaced.right
        assert (Path(__file__).parents[2] / "beside.txt").read_text()
        assert Path("beside.txt").read_text()
        assert (resources.files(__package__) / "sibling.py").read_text()
        assert [m.name for m in pkgutil.iter_modules(spaced.__path__)] == ["left", "right"]
        return dict

    DATA = [n * 7919 % 1009 for n in range(1000)]

    @benchmark
    def in_place():
        return lambda: DATA.sort()

    @benchmark
    def copied():
        data = DATA[:1000]
        return lambda: data.sort()
"""
FAILURES = {
    "crashes": "SIGSEGV",
    "raises": "ZeroDivisionError",
    "hangs": "timed out",
    "returns_nothing": "return lambda",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """One run of SUITE. It has the `folder`, the `env`, the `file` and its `results`."""
    folder = tmp_path_factory.mktemp("run")
    write(folder / "project/pyproject.toml", "", header="")
    write(folder / "project/maker.py", "def make(f): return benchmark(label='made')(lambda: f)")
    for name in ("one/spaced/left", "two/spaced/right", "project/suites/__init__"):
        write(folder / f"{name}.py", "")
    write(folder / "project/suites/sibling.py", "")
    write(folder / "project/suites/bench_x.py", SUITE)
    write(folder / "beside.txt", "")
    write(folder / ".venv/bench_hidden.py", "raise SystemExit")
    env = {"PYTHONPATH": f"{folder / 'one'}:{folder / 'two'}"}
    done = run(folder, "run", env=env)
    done.file = folder / re.search(r"(?m)^Stored in (artifacts/runs/.*)$", done.stderr)[1]
    done.folder, done.env, done.results = folder, env, Artifact.load(done.file)
    return done


def test_names_and_numbers(project):
    once = ["label[sub]", "many[n=1]", "many[n=2]", "nested[k,0]", "made", "imports", "in_place"]
    once += ["copied", "grid[n=1,kind=list]", "grid[n=1,kind=set]"]
    counted = {name: s.number_per_run for name, s in project.results.items() if not s.error}
    assert counted == {"plain": 3, **dict.fromkeys(once, 1)}
    assert project.results["grid[n=1,kind=set]"].definition.params == {"n": 1, "kind": "set"}


@pytest.mark.parametrize("name", FAILURES)
def test_failures_are_stored_and_the_others_finish(project, name):
    assert project.returncode == 1
    assert FAILURES[name] in project.results[name].error


def test_imports_and_files_work_as_they_do_outside(project):
    assert project.results["imports"].error is None


def test_a_suites_own_data_is_put_back_and_its_edits_are_pointed_out(project):
    in_place, copied = (project.results[name].counts() for name in ("in_place", "copied"))
    assert in_place == pytest.approx(copied, rel=0.01)
    write(project.folder / "project/suites/bench_x.py", SUITE.replace("[:1000]", "[:500]"))
    gate = "run", "--baseline", project.file, "-k", "in_place or copied"
    said = run(project.folder, *gate, env=project.env).stdout
    assert re.findall(r"note: (.*): The definition changed: code", said) == ["copied"]


@pytest.mark.parametrize(
    ("suite", "arguments", "status", "said"),
    [
        (None, [], 1, "at the top level of a bench_*.py file"),
        (None, ["bench_gone.py"], 1, "does not exist"),
        ("x = 1", [], 1, "No benchmark was found"),
        ("import absent_module", [], 1, 'bench_x.py", line 2'),
        ("def broken(:", [], 1, "SyntaxError"),
        ("import os; os.abort()", [], 1, "aborted"),
        ("Timer().collect_callgrind()", [], 1, "A suite only defines Timers"),
        ("a = Timer(label='x'); b = Timer(label='x')", [], 1, "Two benchmarks are named 'x'"),
        ("@benchmark\ndef x(): ...\n" * 2, [], 1, "Two benchmarks are named 'x'"),
        ("a = (Timer() for _ in 'ab')", [], 1, "Make it a list"),
        (QUICK, ["-o", "bench_x.py"], 2, "would be overwritten"),
        ("a = Timer(limit='lots')", [], 1, "lots"),
        (QUICK, ["-k", "slow"], 1, "No benchmark matches -k 'slow'. Use part of a name: quick."),
        (QUICK, ["--simulate", "tlb"], 2, "'cache' or 'branch'"),
        ("a = Timer(language='c', compiler='absent-cc')", [], 1, "'absent-cc' was not found"),
    ],
)
def test_bad_input_gets_one_message_and_harms_nothing(tmp_path, suite, arguments, status, said):
    if suite:
        write(tmp_path / "bench_x.py", suite)
    (tmp_path / "out.json").write_text("precious")
    done = run_here(tmp_path, "run", "-o", "out.json", *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert said in done.stderr
    assert "Traceback" not in done.stderr
    assert "instrbench/worker" not in done.stderr
    assert (tmp_path / "out.json").read_text() == "precious"


def test_an_unwritable_output_is_noticed_before_the_suite_runs(tmp_path):
    write(tmp_path / "bench_x.py", "open('ran', 'w')\n" + QUICK)
    done = run_here(tmp_path, "run", "-o", "bench_x.py/out.json")
    assert done.returncode == 1
    assert "out.json" in done.stderr
    assert not (tmp_path / "ran").exists()


def test_without_valgrind(tmp_path):
    write(tmp_path / "bench_x.py", QUICK)
    for command in ("run", "doctor"):
        done = run_here(tmp_path, command, PATH=str(tmp_path))
        assert done.returncode == 1
        assert "apt install valgrind" in done.stdout + done.stderr


def test_doctor_counts_each_language(tmp_path):
    done = run_here(tmp_path, "doctor")
    assert done.returncode == 0, done.stdout
    assert len(re.findall(r"(?m)^ok +(?:C|C\+\+|Python) .* counted [\d,]+ twice", done.stdout)) == 3


def test_counts_do_not_move_between_two_runs_that_share_a_cold_cache(tmp_path):
    def project(name):
        ignore = shutil.ignore_patterns("bench_frames.py", "__pycache__")
        return shutil.copytree(ROOT / "benchmarks/workloads", tmp_path / name, ignore=ignore)

    def start(*arguments, cwd, **variables):
        env = os.environ | {"INSTRBENCH_CACHE_DIR": str(tmp_path / "cold cache")} | variables
        return subprocess.Popen([*COMMAND, "run", *arguments], cwd=cwd, env=env)

    home, moved = project("a"), project("a much longer path/100% café")
    (moved / "stray.py").touch()
    module = moved / "orders.py"
    unrelated = "\nclass Unused:\n    def method(self):\n        return self.other\n\nWORDS ="
    module.write_text(module.read_text().replace("\nWORDS =", unrelated))
    junk = {f"JUNK{n}": "x" * n for n in range(300)} | {"PYTHONHASHSEED": "5"}
    runs = [
        start("-k", "not cpp", "-o", "../first.json", cwd=home),
        start(
            moved, "-j1", "-k", "not cpp and not json", "-o", "second.json", cwd=tmp_path, **junk
        ),
    ]
    assert [process.wait() for process in runs] == [0, 0]
    first = totals(tmp_path / "first.json")
    del first["json_round_trip"]
    assert totals(tmp_path / "second.json") == first


def test_a_baseline_gates_and_accepts(tmp_path):
    loop = "work = Timer('for (int i = 0; i < {}; i++) keep(i);', language='c')\n"
    write(tmp_path / "bench_x.py", loop.format(1000) + QUICK)
    assert run_here(tmp_path, "run", "--baseline", "base.json", "--accept").returncode == 0
    write(tmp_path / "bench_x.py", loop.format(1030) + QUICK)
    gate = ["run", "--baseline", "base.json"]
    steps = [[], ["--limit", "5%"], ["-k", "quick"], ["--accept-only", "work"], []]
    assert [run_here(tmp_path, *gate, *step).returncode for step in steps] == [3, 0, 0, 0, 0]


def test_shards_merge_into_the_whole_and_profiles_can_be_kept(tmp_path):
    write(tmp_path / "bench_x.py", QUICK + QUICK.replace("quick", "other"))
    run_here(tmp_path, "run", "--keep-profiles", "kept", "-o", "whole.json")
    whole = totals(tmp_path / "whole.json")
    for index in (1, 2, 3):
        shard = ["--shard", f"{index}/3", "-o", f"{index}.json", "--baseline", "whole.json"]
        assert run_here(tmp_path, "run", *shard).returncode == 0
    assert (
        run_here(tmp_path, "merge", "1.json", "2.json", "3.json", "-o", "all.json").returncode == 0
    )
    assert totals(tmp_path / "all.json") == whole
    [kept] = Artifact.load(tmp_path / "kept/callgrind.out.quick").values()
    assert kept.counts() == whole["quick"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_keeps_what_finished_and_leaves_no_valgrind(tmp_path, stop):
    slow = """
        import os, sys, time
        def slow():
            time.sleep(0.5)
            with open("part", "w") as file:
                print(os.getpid(), os.getppid(), sys.path[0], file=file)
            os.rename("part", "started")
            time.sleep(120)
        first, second = Timer("len('')"), Timer(slow)
    """
    write(tmp_path / "bench_x.py", slow)
    process = subprocess.Popen(
        [*COMMAND, "run", "-j1", "-o", "out.json"],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((tmp_path / "started").exists)
    process.send_signal(stop)
    process.wait()
    *pids, alias = (tmp_path / "started").read_text().split()
    wait_until(lambda: not any(map(is_running, pids)) and not os.path.lexists(alias))
    if stop != signal.SIGKILL:
        stored = Artifact.load(tmp_path / "out.json")
        assert (process.returncode, stored.partial, list(stored)) == (1, True, ["first"])


def test_a_disk_that_takes_no_more_gives_no_count_and_harms_nothing(tmp_path):
    write(tmp_path / "bench_x.py", "import json\nx = Timer(lambda: json.dumps([1.5, {'a': 2}]))")
    Artifact({"x": make_stats(100)}).save(tmp_path / "out.json")
    before = (tmp_path / "out.json").read_bytes()

    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))  # Too little for a profile.

    done = run(tmp_path, "run", "--baseline", "out.json", "--accept", preexec_fn=small_files_only)
    assert done.returncode == 1
    assert "FAILED" in done.stdout
    assert "Traceback" not in done.stderr
    assert (tmp_path / "out.json").read_bytes() == before

    write(tmp_path / "bench_x.py", "x = [Timer(f'{n} + 1', label=str(n)) for n in range(200)]")
    done = run(tmp_path, "run", "--baseline", "out.json", "--accept", preexec_fn=small_files_only)
    assert done.returncode == 1
    assert "Free some space" in done.stderr
    assert (tmp_path / "out.json").read_bytes() == before


def test_progress_shows_on_a_terminal(tmp_path):
    write(tmp_path / "bench_x.py", QUICK)
    screen, terminal = os.openpty()
    env = os.environ | {"TERM": "xterm"}
    subprocess.run([*COMMAND, "run"], cwd=tmp_path, env=env, stderr=terminal, check=True)
    assert b"counting" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


def test_a_commands_regions_are_gated_beside_the_whole(tmp_path):
    source = ROOT / "tests/measure/programs/spin.c"
    include = ROOT / "instrbench/worker/include"
    subprocess.run(
        ["cc", "-O2", "-static", f"-I{include}", source, "-o", tmp_path / "spin"], check=True
    )

    def gate(steps, *options):
        timer = f"spin = Timer.command(['./spin', {steps!r}], environ={{'N': '20'}})\n"
        write(tmp_path / "bench_spin.py", timer)
        done = run_here(tmp_path, "run", "--baseline", "base.json", "--format", "json", *options)
        found = json.loads(done.stdout)["benchmarks"]
        return done.returncode, {each["name"]: each.get("verdict") for each in found}

    assert list(gate("[a1][b1]", "--accept")[1]) == ["spin", "spin/a", "spin/b"]
    verdicts = {"spin": "unchanged", "spin/a": "regressed", "spin/b": "unchanged"}
    assert gate("[a3][b1]") == (3, verdicts)
    assert gate("[a3][b1]", "-k", "spin/b") == (0, {"spin/b": "unchanged"})
    (tmp_path / "spin").unlink()
    assert gate("[a1][b1]", "--accept") == (1, {"spin": "failed"})
    assert len(Artifact.load(tmp_path / "base.json")) == 3


def test_a_closed_stdout_is_named_and_loses_nothing(tmp_path):
    write(tmp_path / "bench_a.py", QUICK)
    done = run(tmp_path, "run", "-o", "out.json", preexec_fn=lambda: os.close(1))
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "Standard output is closed" in done.stderr
    assert Artifact.load(tmp_path / "out.json")["quick"].counts() > 0
