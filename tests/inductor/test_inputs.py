import json
import re
import shutil

import pytest
from support import outside_data

from instrbench.errors import ReadError
from instrbench.inductor.read import read_graphs
from instrbench.inductor.read.logs import digest

TRACE = "torch_trace_mlp_break_recompile_filtered.log"
LOG = "torch_logs_output_code.log"
TRACE_NAMES = [
    "inner.forward",
    "inner.backward",
    "broken.inference",
    "broken.resume.inference",
    "broken.recompile1.inference",
    "broken.resume.recompile1.inference",
]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "input").write_bytes(text.encode())
        return read_graphs([tmp_path / "input"])

    return read


def record(fields, payload=None):
    if payload is None:
        return f"V0101 00:00:00.000000 1 torch/x.py:1] {json.dumps(fields)}\n"
    lines = "".join(f"\t{line}\n" for line in payload.split("\n"))
    return record(fields | {"has_payload": digest(payload)}) + lines


def compiled(function, frame, code="# AOT ID: ['0_inference']", recompile=0, metrics=(), **ids):
    ids = {"frame_id": frame, "frame_compile_id": recompile, "attempt": 0} | ids
    module = record({"inductor_output_code": {}} | ids, code) if code else ""
    return module + record({"compilation_metrics": {"co_name": function, **dict(metrics)}} | ids)


def test_a_trace_names_graphs_after_their_functions(samples):
    graphs = read_graphs([samples / TRACE])
    assert list(graphs) == TRACE_NAMES
    assert graphs["inner.backward"].code == (samples / "mlp_backward_output_code.py").read_text()
    assert graphs["inner.backward"].torch_version == "2.13.0+cpu"
    assert graphs["broken.recompile1.inference"].facts == {
        "calls_per_model": None,
        "function": "broken",
        "recompile_reason": "tensor 'x' size mismatch at index 0. expected 8, actual 12",
        "restart_reasons": "Call to `torch._dynamo.graph_break()`",
        "graph_op_count": 2,
        "graph_node_count": 6,
        "graph_input_count": 3,
        "guard_count": 11,
        "shape_env_guard_count": 0,
        "cache_size": 1,
    }


def test_a_cache_hit_carries_its_module(samples):
    graphs = read_graphs([samples / "torch_trace_pointwise_cache_hit.log"])
    assert graphs["pointwise.inference"].code == (samples / "pointwise_output_code.py").read_text()


def test_frame_numbers_paths_and_times_change_neither_names_nor_facts(samples, read):
    def moved(line):
        line = re.sub(r'"frame_id": (\d)', lambda m: f'"frame_id": {9 - int(m[1])}', line)
        return re.sub(r'(_us": )\d+', r"\g<1>7", line).replace("/tmp/demo", "/srv/other")

    lines = (samples / TRACE).read_text().split("\n")
    text = "\n".join(line if line.startswith("\t") else moved(line) for line in lines)
    before, after = read_graphs([samples / TRACE]), read(text)
    assert {n: g.facts for n, g in before.items()} == {n: g.facts for n, g in after.items()}


def test_a_reason_loses_what_changes_from_run_to_run(read):
    reason = (
        "7/0: ___check_obj_id(G['f'], 139871234567890)  # f(x)  # /home/a/m.py:3 in g\n"
        "7/1: <F object at 0x7f00deadbeef> from /home/a/m.py:12 differs"
    )
    graphs = read(compiled("g", 7, recompile=2, metrics={"recompile_reason": reason}))
    assert graphs["g.recompile2.inference"].facts["recompile_reason"] == (
        "___check_obj_id(G['f'], <address>); <F object at <address>> from <path> differs"
    )


def test_functions_of_one_name_are_numbered_by_place_and_not_by_run_order(read):
    first = compiled("forward", 0, "# A", metrics={"co_filename": "/x/m.py", "co_firstlineno": 5})
    second = compiled("forward", 1, "# B", metrics={"co_filename": "/x/m.py", "co_firstlineno": 9})
    for text in (first + second, second + first):
        assert {n: g.code for n, g in read(text).items()} == {"forward": "# A", "forward#2": "# B"}


def test_ranks_attempts_and_compiled_autograd_are_kept_apart(read):
    graphs = read(
        compiled("f", 0, "# thrown away", rank=0)
        + compiled("f", 0, "# kept", rank=0, attempt=1)
        + compiled("f", 0, "# other rank", rank=1)
        + compiled("forward", 1, rank=1, compiled_autograd_id=0)
    )
    assert list(graphs) == ["rank0.f", "rank1.f", "rank1.compiled_autograd.backward"]
    assert graphs["rank0.f"].code == "# kept"


def test_a_compile_without_code_is_kept_only_if_it_matters(read):
    graphs = read(
        compiled("f", 0)
        + compiled("empty", 1, code="")
        + compiled("f", 0, code="", recompile=1)
        + compiled("g", 2, code="", metrics={"fail_type": "Unsupported"})
    )
    assert list(graphs) == ["f.inference", "f.recompile1", "g"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace("(1024L)", "(2048L)", 1), "does not match its MD5"),
        (lambda text: text.replace("expected 8, actual 12\n", "\n", 1), "does not match its MD5"),
        (lambda text: text[: text.index("cpp_fused_tanh_1 =")], "does not match its MD5"),
        (lambda text: text[:-100], "JSON is not whole"),
        (lambda text: text + "Killed\n", "neither a record nor"),
        (lambda text: text + record({"artifact": 3}), "lacks a field"),
        (lambda text: text + compiled("f", float("inf")), "lacks a field"),
        (lambda text: text + record({"inductor_output_code": {}}), "lacks a field"),
    ],
)
def test_a_damaged_trace_is_refused(samples, read, damage, cause):
    with pytest.raises(ReadError, match=rf"damaged at .*input:\d+: .*{cause}.*TORCH_TRACE="):
        read(damage((samples / TRACE).read_text()))


def test_windows_line_endings_are_no_damage(samples, read):
    assert list(read((samples / TRACE).read_text().replace("\n", "\r\n"))) == TRACE_NAMES


def test_a_file_with_several_graphs_says_that_their_calls_are_unknown(samples):
    def may_repeat(*files):
        return {graph.may_repeat for graph in read_graphs(samples / f for f in files).values()}

    assert may_repeat("torch_trace_mlp_break_recompile_filtered.log") == {True}
    assert may_repeat("torch_logs_output_code.log") == {True}
    assert may_repeat("torch_trace_pointwise_cache_hit.log") == {False}
    assert may_repeat("mlp_forward_output_code.py", "norm_output_code.py") == {False}


def test_a_text_log_gives_each_module_once(samples):
    graphs = read_graphs([samples / LOG])
    assert list(graphs) == [
        "graph1.inference",
        "graph2.inference",
        "graph3.forward",
        "graph3.backward",
        "graph4.inference",
        "graph5.inference",
        "graph4.recompile1.inference",
        "graph5.recompile1.inference",
        "graph6.inference",
    ]
    assert graphs["graph2.inference"].code == (samples / "norm_output_code.py").read_text()


def test_ranks_and_other_output_may_be_mixed_into_a_text_log(samples, read):
    lines = [line for line in (samples / LOG).read_text().splitlines() if "] [0/0] [" in line]
    graphs = read(
        "".join(
            f"12:00:01Z [rank0]:{line}\nloss 0.3\n[rank1]:{line.replace('[0/0]', '[!0/1/0]')}\n"
            for line in lines
        )
    )
    assert list(graphs) == ["rank0.graph1.inference", "rank1.compiled_autograd.backward"]
    assert {g.code for g in graphs.values()} == {(samples / "pointwise_output_code.py").read_text()}


def test_the_log_from_2024():
    (graph,) = read_graphs([outside_data("inductor/torch_2024_compiled_autograd.log")]).values()
    assert graph.code.lstrip().startswith("from ctypes import")
    assert graph.code.rstrip().endswith("compiled_module_main('None', benchmark_compiled_module)")


@pytest.mark.parametrize(("part", "cause"), [(slice(60), "cut short"), (slice(9, None), "start")])
def test_half_a_text_log_is_refused(samples, read, part, cause):
    with pytest.raises(ReadError, match=cause):
        read("\n".join((samples / LOG).read_text().split("\n")[part]))


def test_lone_modules_are_numbered_in_order_and_a_backward_joins_its_forward(samples):
    files = ("rename_head", "mlp_forward", "pointwise", "mlp_backward", "avx512_mocked_isa")
    assert list(read_graphs(samples / f"{name}_output_code.py" for name in files)) == [
        "graph1.inference",
        "graph2.forward",
        "graph3.inference",
        "graph2.backward",
        "graph4.inference",
    ]


def test_folders(samples, tmp_path):
    (tmp_path / "trace").mkdir()
    shutil.copy(samples / TRACE, tmp_path / "trace" / "dedicated_log_torch_trace_x.log")
    assert list(read_graphs([tmp_path / "trace"])) == TRACE_NAMES
    for folder, name in {"model__10": "constant", "model__2": "mlp_forward"}.items():
        (tmp_path / "debug" / folder).mkdir(parents=True)
        shutil.copy(
            samples / f"{name}_output_code.py", tmp_path / "debug" / folder / "output_code.py"
        )
    assert list(read_graphs([tmp_path / "debug"])) == ["graph1.forward", "graph2.inference"]


@pytest.mark.parametrize("text", ["", "hello\n", "\0\1\2", record({"str": ["a.py", 0]})])
def test_an_input_without_generated_code_is_refused(read, text):
    with pytest.raises(ReadError, match=r"no CPU kernel.*TORCH_LOGS=output_code"):
        read(text)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(ReadError, match=r"Cannot read .*gone: No such file"):
        read_graphs([tmp_path / "gone"])
