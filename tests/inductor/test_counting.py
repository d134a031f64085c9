"""Replays of kernels that need no torch, through the command line."""

import csv
import io
import json
import platform
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import pytest
from click.testing import CliRunner
from support import outside_data, unconfirmed

from instrbench import Artifact
from instrbench.cli import measuring
from instrbench.cli.main import main
from instrbench.inductor import count_files, toolchain
from instrbench.inductor.read.logs import digest
from instrbench.measure.valgrind import find_valgrind

# Two instructions a turn.
SPIN = ("float* p, const int64_t n", 'long i = n; asm volatile("1: dec %0; jnz 1b" : "+r"(i));')
SPIN_TWICE = (SPIN[0], SPIN[1].replace("= n", "= 2 * n"))
OTHER = ("float* p", "p[0] = 1;")


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(
        main, [*map(str, arguments)], catch_exceptions=False
    )


@pytest.fixture
def record(cli, tmp_path, make_module):
    def record(name, *statements, **kernels):
        (tmp_path / f"{name}.py").write_text(make_module(*statements, **kernels))
        result = cli("inductor", f"{name}.py", "-o", f"{name}.json")
        assert result.exit_code == 0, result.output
        return Artifact.load(tmp_path / f"{name}.json")

    return record


def verdicts(cli):
    report = json.loads(cli("diff", "base.json", "head.json", "--format", "json").stdout)
    return {row["name"].rpartition("/")[2]: row["verdict"] for row in report["benchmarks"]}


def test_the_log_from_2024_needs_no_torch(without_torch):
    artifact = count_files(outside_data("inductor/torch_2024_compiled_autograd.log"))
    assert {name: stats.counts() for name, stats in artifact.items()} == {
        "graph1": 109,
        "graph1/cpp_fused_threshold_backward_0": 42,
        "graph1/cpp_fused_threshold_backward_1": 42,
        "graph1/cpp_fused_sum_2": 25,
    }


def test_a_kernel_is_one_call_and_the_graph_is_all_of_them(without_torch, record, cli):
    calls = "spin_0(x, 1000)", "spin_0(x, 1000)", "extern_kernels.mm(x, x)", "spin_0(x, 3000)"
    artifact = record("run", *calls, spin_0=SPIN)
    kernel, graph = artifact["graph1.inference/spin_0"], artifact["graph1.inference"]
    assert 2000 < kernel.counts() < 2010
    assert graph.counts() == 3 * kernel.counts() + 4000
    assert list(kernel.stats()) == [(kernel.counts(), "spin.cpp:spin")]
    assert "dec %0" in kernel.lines()[0].text
    assert kernel.facts["shapes"] == "float32[64], 1000; float32[64], 3000"
    assert kernel.facts["calls_per_graph"] == 3
    assert "-march=x86-64-v3" in kernel.definition.flags
    assert "This is the first" in kernel.warnings[0]
    assert "extern_kernels.mm([64], [64])" in cli("show", "run.json").stdout
    rows = list(csv.DictReader(io.StringIO(cli("show", "run.json", "--format", "csv").stdout)))
    assert (rows[1]["kernel"], rows[1]["total"]) == ("spin", str(kernel.counts()))


def test_arguments_arrive_as_the_graph_passes_them(record):
    integers = ", ".join(f"const int64_t n{n}" for n in range(20))
    check = (
        "if (n0 != 100 || n19 != 119 || scale != 2.5f || b - a != 16 || (long)a % 64 || "
        "!(a[63] > 0 && a[63] < 1)) throw 1; a[63] = -1;"
    )
    numbers = ", ".join(map(str, range(100, 120)))
    call = f"k_0(x, 2.5, {numbers}, reinterpret_tensor(x, (4,), (1,), 16))"
    artifact = record(
        "run", call, k_0=(f"float* a, const float scale, {integers}, float* b", check)
    )
    assert artifact["graph1.inference/k_0"].counts() > 0


def test_each_kernel_fails_alone(cli, make_module, tmp_path, without_torch):
    failures = {
        "throws": (
            'throw std::runtime_error("index out of bounds");',
            "threw: index out of bounds",
        ),
        "overruns": ("p[64] = 1;", "SIGSEGV"),
        "hangs": ('for (;;) asm volatile("");', "timed out after 3 s"),
        "exits": ("std::exit(0);", "cannot call exit()"),
        "unbuilt": ("nonsense;", "does not build"),
        "unlinked": ("void gone(); gone();", "undefined symbol"),
        "threaded": (r"\n#pragma omp parallel\n p[omp_get_thread_num()] = 1;", "by thread number"),
    }
    kernels = {name: ("float* p", body) for name, (body, _) in failures.items()}
    calls = [f"{name}(x)" for name in kernels]
    code = make_module(*calls, "lost(y)", "fine(x)", **kernels, lost=OTHER, fine=OTHER)
    (tmp_path / "m.py").write_text(code)
    assert cli("inductor", "m.py", "-o", "m.json", "--timeout", "3").exit_code == 1
    results = {name.rpartition("/")[2]: stats for name, stats in Artifact.load("m.json").items()}
    for name, (_, cause) in failures.items():
        assert cause in results[name].error
    assert "cannot be worked out" in results["lost"].error
    assert results["fine"].counts() > 0
    assert "no total, because throws, overruns" in results["graph1.inference"].error


def test_a_kernel_that_allocates_counts_the_same_in_any_company(record):
    def allocating(size):
        return "float* p", f'p = new float[{size}]; asm volatile("" :: "r"(p)); delete[] p;'

    kernels = {f"k{size}_0": allocating(size) for size in (300, 4096, 20_000)}
    together = record("together", *(f"{name}(x)" for name in kernels), **kernels)
    alone = record("alone", "k4096_0(x)", k4096_0=kernels["k4096_0"])
    name = "graph1.inference/k4096_0"
    assert together[name].counts() == alone[name].counts()


def test_it_counts_as_other_commands_do(cli, make_module, tmp_path):
    (tmp_path / "m.py").write_text(make_module("spin_0(x, 1000)", spin_0=SPIN))
    git = "git", "-c", "user.name=a", "-c", "user.email=a@example.com"
    for words in ("init", "-q"), ("commit", "-qm", "start", "--allow-empty"):
        subprocess.run([*git, *words], check=True)
    flags = "--repeats", 2, "--simulate", "cache", "--keep-profiles", "raw"
    assert cli("inductor", "m.py", "-o", "m.json", *flags).exit_code == 0
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    plain = count_files("m.py")
    for name, stats in Artifact.load("m.json").items():
        assert stats.repeats == (plain[name].counts(),) * 2
        assert stats.environment.commit == commit
        assert stats.costs.totals["I1mr"] == 0
    assert len(list((tmp_path / "raw").iterdir())) == 1


def test_an_interrupt_keeps_the_graphs_that_were_counted(cli, make_module, tmp_path, monkeypatch):
    @contextmanager
    def interrupted_after_one(write, is_terminal):
        yield lambda doing: "(2 of 2)" in doing and signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(measuring, "progress", interrupted_after_one)
    (tmp_path / "a.py").write_text(make_module("spin_0(x, 1000)", spin_0=SPIN))
    (tmp_path / "b.py").write_text(make_module("spin_0(x, 10**15)", spin_0=SPIN))
    assert cli("inductor", "a.py", "b.py", "-j", 1, "-o", "m.json").exit_code == 1
    artifact = Artifact.load("m.json")
    assert artifact.partial
    assert list(artifact) == ["graph1.inference", "graph1.inference/spin_0"]


def test_an_integer_divisor_is_not_left_at_zero(record):
    ints = "i = empty_strided_cpu((2,), (1,), torch.int64)"
    artifact = record("run", ints, "k_0(i)", k_0=("int64_t* p", "p[0] /= p[1];"))
    assert "it was given ones" in artifact["graph1.inference/k_0"].warnings[0]


def test_control_flow_is_not_counted_in_silence(record):
    artifact = record("run", "if x.item(): k_0(x)", k_0=OTHER)
    assert "depends on the data" in artifact["graph1.inference"].warnings[0]


def test_shifted_suffixes_are_no_change(record, cli):
    record("base", "spin_0(x, 1000)", "other_1(x)", spin_0=SPIN, other_1=OTHER)
    record("head", "other_0(x)", "spin_1(x, 1000)", other_0=OTHER, spin_1=SPIN)
    assert set(verdicts(cli).values()) == {"unchanged"}
    assert "changed:" not in cli("diff", "base.json", "head.json").stdout


@unconfirmed
def test_a_kernel_that_doubles_fails_the_gate(record, cli):
    record("base", "spin_0(x, 1000)", spin_0=SPIN)
    record("head", "spin_3(x, 1000)", spin_3=SPIN_TWICE)
    assert verdicts(cli) == {"graph1.inference": "regressed", "spin_3": "regressed"}
    assert cli("inductor", "head.py", "--baseline", "base.json").exit_code == 3
    assert cli("inductor", "head.py", "--baseline", "base.json", "--limit", "110%").exit_code == 0


def test_the_total_decides_when_fusion_changes_the_kernels(record, cli):
    record("base", "spin_0(x, 1000)", "other_1(x)", spin_0=SPIN, other_1=OTHER)
    record("head", "fused_0(x, 400)", "extern_kernels.mm(x, x)", fused_0=SPIN_TWICE)
    assert verdicts(cli) == {
        "graph1.inference": "suspicious",
        "fused_0": "new",
        "spin_0": "missing",
        "other_1": "missing",
    }
    result = cli("diff", "base.json", "head.json")
    assert result.exit_code == 3
    assert "may hide a cost: extern_kernels.mm" in " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("sample", "cause", "cure"),
    [
        ("avx512_mocked_isa", "generated for AVX-512", "ATEN_CPU_CAPABILITY=avx2"),
        ("cpp_wrapper", "generated with cpp_wrapper", "TORCHINDUCTOR_CPP_WRAPPER=0"),
        ("only_mm", "no CPU kernel here, only calls of extern_kernels.mm", "count_nodes"),
        ("only_mm", "no CPU kernel here", "--library-calls"),
        ("pointwise", "needs torch's headers", "pip install torch"),
    ],
)
def test_refusals(cli, samples, tmp_path, without_torch, sample, cause, cure):
    result = cli("inductor", samples / f"{sample}_output_code.py", "-o", "out.json")
    assert result.exit_code == 1
    assert cause in result.stderr
    assert cure in result.stderr
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize(("machine", "features"), [("aarch64", ("avx2",)), ("x86_64", ("sse2",))])
def test_a_host_without_avx2_is_refused(cli, samples, monkeypatch, machine, features):
    valgrind = replace(find_valgrind(), cpu_features=features)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(toolchain, "find_valgrind", lambda: valgrind)
    result = cli("inductor", samples / "pointwise_output_code.py")
    assert result.exit_code == 1
    assert "Count on an x86-64 machine with AVX2" in result.stderr


def test_the_input_is_never_overwritten(cli, tmp_path):
    (tmp_path / "m.py").write_text("precious")
    assert cli("inductor", "m.py", "-o", "./m.py").exit_code == 2
    assert (tmp_path / "m.py").read_text() == "precious"


def test_without_torch_the_package_imports_and_says_what_to_install():
    script = """
import sys
sys.modules["torch"] = None
from instrbench import InstrbenchError
from instrbench.inductor import count_kernels
from instrbench.inductor import count_nodes
for count in (count_kernels, count_nodes):
    try:
        count(abs, 1)
    except InstrbenchError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.count("needs torch, which is not installed. Run `pip install") == 2


def test_two_traces_diff_to_nothing_and_an_extra_recompile_stands_out(cli, make_module, tmp_path):
    code = make_module("spin_0(x, 1000)", spin_0=SPIN)

    def trace(name, frame, compiles):
        text = ""
        for number in range(compiles):
            ids = {"frame_id": frame, "frame_compile_id": number, "attempt": 0}
            reason = f"{frame}/0: tensor 'x' size mismatch" if number else None
            metrics = {"co_name": "f", "co_filename": f"/{name}/m.py", "recompile_reason": reason}
            module = {"inductor_output_code": {}, **ids, "has_payload": digest(code)}
            for fields, payload in (module, code), ({"compilation_metrics": metrics, **ids}, None):
                text += f"V0101 00:00:00.000000 1 torch/x.py:1] {json.dumps(fields)}\n"
                text += "".join(f"\t{line}\n" for line in payload.split("\n")) if payload else ""
        (tmp_path / f"{name}.log").write_text(text)
        return cli("inductor", f"{name}.log", "-o", f"{name}.json").stdout

    trace("base", 0, 2)
    note = "note: f.recompile1.inference: It is a recompile: tensor 'x' size mismatch"
    assert note in trace("head", 5, 2)
    assert set(verdicts(cli).values()) == {"unchanged"}
    assert not re.search("note:|warning:", cli("diff", "base.json", "head.json").stdout)
    trace("head", 5, 3)
    assert (
        "warning: f.recompile2.inference: It is a new recompile: tensor 'x' size mismatch"
        in cli("diff", "base.json", "head.json").stdout
    )
