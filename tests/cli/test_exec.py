import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support import ROOT, run_here, wait_until

from instrbench import Artifact

EXEC = [sys.executable, "-m", "instrbench", "exec"]
TEXT = "".join(f"{n * n}\n" for n in range(5000))


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text(TEXT)


def run(*command, **options):
    options = options or {"stdin": subprocess.DEVNULL}
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def processes_with(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if word.encode() in (words := path.read_bytes()) and b"--tool=callgrind" in words:
                found.append(path.parent.name)
    return found


def test_two_levels_of_gzip_are_gated_against_each_other():
    assert (
        run_here(".", "exec", "--baseline=b.json", "--accept", "gzip", "-1c", "text").returncode
        == 0
    )
    done = run_here(".", "exec", "--baseline=b.json", "--format=json", "--", "gzip", "-9c", "text")
    (benchmark,) = json.loads(done.stdout)["benchmarks"]
    assert (done.returncode, benchmark["name"], benchmark["verdict"]) == (3, "gzip", "regressed")


def test_a_file_a_redirection_and_a_pipe_are_the_same_input():
    run_here(".", "exec", "-o", "named", "--stdin=text", "--repeats=2", "--name=sum", "cksum")
    with open("text") as text:
        run(*EXEC, "-o", "redirected", "--name=sum", "cksum", stdin=text)
    run(*EXEC, "-o", "piped", "--name=sum", "cksum", input=TEXT)
    named, *others = (Artifact.load(name)["sum"] for name in ("named", "redirected", "piped"))
    assert named.facts["stdin"]["bytes"] == len(TEXT)
    assert named.repeats == tuple(stats.counts() for stats in others)


def test_input_that_comes_too_late_is_an_error():
    script = ": > started; read line < written"
    os.mkfifo("written")
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*EXEC, "sh", "-c", script], **pipes) as process:
        wait_until(Path("started").exists)
        print("late", file=process.stdin, flush=True)
        Path("written").write_text("\n")
        assert "--stdin -" in process.stderr.read()
    assert process.returncode == 1


def test_a_failure_is_reported_with_its_last_output_only():
    script = "head -c 50M /dev/zero; head -c 5M /dev/zero >&2; printf '\\n%s' $WORD >&2; exit 5"
    done = run_here(
        ".", "exec", "-o", "a.json", "-e", "WORD=bye", "--format=json", "sh", "-c", script
    )
    (benchmark,) = json.loads(done.stdout)["benchmarks"]
    assert (done.returncode, benchmark["total"]) == (1, None)
    assert benchmark["error"].startswith("The program sh exited with status 5.")
    assert "bye" in benchmark["error"].split()
    assert Path("a.json").stat().st_size < 10_000


@pytest.mark.parametrize(
    "arguments", [[], ["-e", "NAME", "true"], ["--stdin=none", "true"], ["--function=", "true"]]
)
def test_wrong_usage(arguments):
    done = run_here(".", "exec", *arguments)
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, "timeout"])
def test_no_valgrind_is_left_behind(ending, tmp_path):
    word = str(tmp_path)
    spin = "n=0; while [ $n -lt 1000000 ]; do n=$((n + 1)); done"  # for minutes, under Valgrind
    script = f"setsid sh -c ': > started; {spin}' {word} & wait"
    command = [*EXEC, *(["--timeout=2"] if ending == "timeout" else []), "sh", "-c", script, word]
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        if ending == "timeout":
            assert "timed out after 2 s" in process.stdout.read()
        else:
            wait_until(Path("started").exists)
            assert len(processes_with(word)) == 2
            process.send_signal(ending)
    assert process.returncode == (-ending if ending == signal.SIGKILL else 1)
    wait_until(lambda: not processes_with(word))


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_the_cmake_example_is_gated(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(ROOT / "examples" / "cmake", "words")
    for step in (["-S", "words", "-B", "build"], ["--build", "build", "--target", "baseline"]):
        done = run("cmake", *step)
        assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    assert sorted(Artifact.load("words/baseline.json")) == ["sort", "split"]
    test = ["ctest", "--test-dir", "build", "--output-on-failure"]
    assert run(*test).returncode == 0

    source = Path("words/words.c")
    source.write_text(source.read_text().replace("== ' '", "== ' ' || strchr(\",.;\", *text)"))
    run("cmake", "--build", "build")
    done = run(*test)
    assert done.returncode != 0
    assert "1 regressed" in done.stdout
    assert "split_words" in done.stdout

    kept = Path("words/baseline.json").read_text()
    assert (
        run_here(".", "exec", "--baseline=words/baseline.json", "--accept", "false").returncode == 1
    )
    assert Path("words/baseline.json").read_text() == kept


@pytest.mark.skipif(not Path("/usr/include/zlib.h").exists(), reason="needs zlib's headers")
def test_a_suite_counts_zlib_and_a_command():
    shutil.copytree(ROOT / "examples" / "zlib", "suite")
    shutil.copy(shutil.which("cksum"), "suite/tool")
    Path("suite/bench_tool.py").write_text(
        "from instrbench import Timer\ntool = Timer.command(['./tool'], stdin='../text')"
    )
    assert run_here(".", "run", "suite", "-o", "a.json").returncode == 0
    results = Artifact.load("a.json")
    assert "libz" in results["adler32"].stats()[0].function
    assert 65536 < results["adler32"].counts() < 10 * 65536
    assert results["tool"].facts["stdin"]["bytes"] == len(TEXT)
