import csv
import io
import os
import re
import threading
from functools import partial
from importlib import import_module

import pytest

from instrbench import diff
from instrbench.errors import MeasurementError, UsageError
from instrbench.inductor import count_kernels
from instrbench.measure.python import shipping
from instrbench.report import render
from instrbench.report.listing import View
from instrbench.worker.copies import unpack

pytestmark = [pytest.mark.torch, pytest.mark.xdist_group("torch")]


def rectify(x):
    return x.relu()


def rectify_and_scale(x):
    return x.relu() * x


@pytest.fixture(scope="module")
def head(torch):
    x = torch.randn(16, 64, requires_grad=True)
    return count_kernels(rectify_and_scale, x, backward=True)


def test_a_graph_has_its_kernel_and_its_counters(rectified):
    assert list(rectified) == ["model", "model.inference", "model.inference/cpp_fused_relu_0"]
    assert rectified["model"].counts() == rectified["model.inference"].counts()
    assert rectified["model"].uncounted == ()
    assert rectified["model.inference"].facts.items() >= {
        ("function", "rectify"),
        ("generated_kernel_count", 1),
        ("generated_cpp_vec_kernel_count", 1),
        ("ir_nodes_pre_fusion", 1),
        ("cpp_to_dtype_count", 0),
        ("num_bytes_accessed", 2 * 16 * 64 * 4),
    }


def test_a_cache_hit_changes_nothing(torch, rectified):
    again = count_kernels(rectify, torch.randn(16, 64))
    assert dict(again) == dict(rectified)


def test_each_graph_has_its_own_share_of_the_counters(head):
    accessed = {n: s.facts["num_bytes_accessed"] for n, s in head.items() if "function" in s.facts}
    assert accessed == {"model.forward": 2 * 4096, "model.backward": 3 * 4096}
    assert (
        head["model"].counts() == head["model.forward"].counts() + head["model.backward"].counts()
    )
    assert head["model"].uncounted == ()


def test_counters_show_in_a_diff_and_in_a_table(head):
    result = diff({"g": head["model.forward"]}, {"g": head["model.backward"]})
    assert "num_bytes_accessed changed: 8192 -> 12288" in render(result, "text", View())
    rows = csv.DictReader(io.StringIO(render(head, "csv", View())))
    assert [row["num_bytes_accessed"] for row in rows if row["kernel"]] == ["12288", "8192"]


def test_compiled_autograd(torch, head):
    x = torch.randn(16, 64, requires_grad=True)
    result = count_kernels(rectify_and_scale, x, backward=True, compiled_autograd=True, name="f")
    assert [name for name in result if "/" not in name] == [
        "compiled_autograd.backward",
        "f",
        "f.forward",
    ]
    assert result["f.forward"].counts() == head["model.forward"].counts()
    assert result["compiled_autograd.backward"].counts() > 1024 // 8
    graphs = result["f.forward"], result["compiled_autograd.backward"]
    assert result["f"].counts() == sum(graph.counts() for graph in graphs)


def test_an_error_in_the_function_is_reported(torch):
    with pytest.raises(MeasurementError, match=r"raised TypeError: .*missing 1 required"):
        count_kernels(rectify)


def test_what_cannot_be_pickled_is_named(torch):
    model = torch.nn.Sequential(torch.nn.ReLU())
    model[0].cache = {"owner": model, "guard": threading.Lock()}
    with pytest.raises(UsageError, match=re.escape("`fn.0.cache['guard']`, a lock, cannot")):
        count_kernels(model, torch.ones(1))
    rows = (n for n in ())
    with pytest.raises(UsageError, match="`fn -> rows`, a generator, cannot"):
        count_kernels(lambda x: x + next(rows), torch.ones(1))
    with pytest.raises(UsageError, match=re.escape("Argument 2[0], a generator, cannot")):
        count_kernels(rectify, 1, [rows])


def test_a_function_that_names_torchs_special_modules_can_be_sent(torch):
    names = {"torch": torch, "__name__": "__main__"}
    function = eval("lambda x: (torch.ops.aten.neg(x), torch.backends.mkldnn.enabled)", names)
    objects = {"function": function}
    sent = unpack(shipping.pack(objects, shipping.find_references(objects), os.fspath))
    assert sent["function"](torch.tensor(1)) == (-1, True)


def test_settings_that_cannot_be_carried_are_refused_by_name(torch):
    class Tracer(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return function(*args, **kwargs or {})

    contexts = {
        "Tracer": Tracer,
        "FlopCounterMode": partial(
            import_module("torch.utils.flop_counter").FlopCounterMode, display=False
        ),
        "DeviceContext": partial(torch.device, "meta"),
        "saved_tensors_hooks": torch.autograd.graph.save_on_cpu,
        "dual_level": torch.autograd.forward_ad.dual_level,
        "hook for all modules": partial(
            torch.nn.modules.module.register_module_forward_hook, print
        ),
        "set_stance": partial(torch.compiler.set_stance, "force_eager"),
    }
    for name, context in contexts.items():
        with context(), pytest.raises(UsageError, match=f"{name}.* is active"):
            count_kernels(rectify)


def test_wrong_arguments(torch):
    with pytest.raises(UsageError, match="function or a module"):
        count_kernels("rectify")
    with pytest.raises(UsageError, match="Argument 1, a lock, cannot be pickled"):
        count_kernels(rectify, threading.Lock())
    with pytest.raises(UsageError, match=r"cpp\.threads is fixed"):
        count_kernels(rectify, options={"cpp.threads": 4})
    with pytest.raises(UsageError, match="compiled already"):
        count_kernels(torch.compile(rectify, backend="eager"))
