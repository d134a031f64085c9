"""Carries torch's global and thread-local settings from the caller to a process that counts.

`with torch.autocast(...)` or `with sdpa_kernel(...)` around a call changes what a model does, and
is in no pickle of the model.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
import torch.utils._device
from torch.backends import cuda, mha, mkldnn, opt_einsum, quantized

from instrbench.errors import UsageError

Setting = tuple[Callable[[], Any], Callable[[Any], object]]  # how to read it, and to set it

_C: Any = torch._C
_entered: list[object] = []  # Inference mode lasts as long as its guard does.


def _attribute(owner: object, name: str) -> Setting:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _enter_inference_mode(enabled: bool) -> None:
    _entered.append(guard := torch.inference_mode(enabled))
    guard.__enter__()


# They are set in this order. Inference mode changes the gradient mode.
_OF_MODELS: dict[str, Setting] = {
    "inference mode": (torch.is_inference_mode_enabled, _enter_inference_mode),
    "gradient mode": (torch.is_grad_enabled, _C._set_grad_enabled),
    "anomaly detection": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "autocast": (
        partial(torch.is_autocast_enabled, "cpu"),
        partial(torch.set_autocast_enabled, "cpu"),
    ),
    "autocast dtype": (
        partial(torch.get_autocast_dtype, "cpu"),
        partial(torch.set_autocast_dtype, "cpu"),
    ),
    "autocast cache": (torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
    # These apply to the CPU too, though torch keeps them under `cuda`.
    "flash attention": (cuda.flash_sdp_enabled, cuda.enable_flash_sdp),
    "math attention": (cuda.math_sdp_enabled, cuda.enable_math_sdp),
    "efficient attention": (cuda.mem_efficient_sdp_enabled, cuda.enable_mem_efficient_sdp),
    "cuDNN attention": (cuda.cudnn_sdp_enabled, cuda.enable_cudnn_sdp),
    "attention's order": (_C._get_sdp_priority_order, _C._set_sdp_priority_order),
    "attention's reduction": (
        cuda.fp16_bf16_reduction_math_sdp_allowed,
        cuda.allow_fp16_bf16_reduction_math_sdp,
    ),
    "attention's fast path": (mha.get_fastpath_enabled, mha.set_fastpath_enabled),
    "opt_einsum": _attribute(opt_einsum, "enabled"),
    "opt_einsum's strategy": _attribute(opt_einsum, "strategy"),
}
# These also decide what a compiled graph's library calls do.
_OF_LIBRARIES: dict[str, Setting] = {
    "determinism": (
        lambda: (_C._get_deterministic_algorithms(), _C._get_deterministic_algorithms_warn_only()),
        lambda both: _C._set_deterministic_algorithms(both[0], warn_only=both[1]),
    ),
    "filling of empty tensors": (
        _C._get_deterministic_fill_uninitialized_memory,
        _C._set_deterministic_fill_uninitialized_memory,
    ),
    "oneDNN": _attribute(mkldnn, "enabled"),
    "oneDNN's determinism": _attribute(mkldnn, "deterministic"),
    "NNPACK": (_C._get_nnpack_enabled, _C._set_nnpack_enabled),
    "quantized engine": _attribute(quantized, "engine"),
    **{
        f"float32 precision of {name}": _attribute(getattr(mkldnn, name), "fp32_precision")
        for name in ("matmul", "conv", "rnn")
    },
}
_SETTINGS = _OF_MODELS | _OF_LIBRARIES


def capture(caller: str) -> dict[str, Any]:
    """Read this thread's settings. Raise a UsageError if one cannot be carried."""
    if active := next(_not_carried(), None):
        raise UsageError(
            f"{active} is active, and {caller} cannot carry it to the process that counts. Call "
            f"{caller} outside it, or enter it inside the function that is counted."
        )
    return {name: read() for name, (read, _) in _SETTINGS.items()}


def of_libraries(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if name in _OF_LIBRARIES}


def apply(state: Mapping[str, Any]) -> None:
    for name, value in state.items():
        read, write = _SETTINGS[name]
        if read() != value:
            write(value)


def _not_carried() -> Iterator[str]:
    """Name the active settings that cannot be carried, as they run the caller's own code."""
    modes = torch.overrides._get_current_function_mode_stack()
    for mode in (*modes, *torch.utils._python_dispatch._get_current_dispatch_mode_stack()):
        device = getattr(mode, "device", None)  # `with torch.device("cpu")` changes nothing.
        if not (isinstance(mode, torch.utils._device.DeviceContext) and str(device) == "cpu"):
            yield f"The mode {type(mode).__name__}"
    if _C._autograd._top_saved_tensors_default_hooks(True):
        yield "torch.autograd.graph.saved_tensors_hooks"
    if _C._are_functorch_transforms_active():
        yield "A transform of torch.func, such as vmap,"
    if torch.autograd.forward_ad._current_level >= 0:
        yield "torch.autograd.forward_ad.dual_level"
    if torch.nn.modules.module._has_any_global_hook():
        yield "A hook for all modules, such as register_module_forward_hook's,"
