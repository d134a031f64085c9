"""Building against the installed torch, as PyTorch's C++ Timer does unasked."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

# torch::ones({3})      #include <ATen/ATen.h>
_USES_TORCH = re.compile(r"\b(?:torch|at|c10)::|#\s*include\s*[<\"](?:torch|ATen|c10)/")


def torch_folder() -> Path | None:
    """Where torch is installed, found without importing it."""
    spec = find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def with_torch(code: str, flags: Sequence[str]) -> tuple[tuple[str, ...], str | None]:
    """`flags`, with torch's where C++ `code` names it; and the header to include first."""
    torch = torch_folder() if _USES_TORCH.search(code) else None
    if torch is None or any("-ltorch" in flag for flag in flags):
        return tuple(flags), None
    headers = [torch / "include", torch / "include/torch/csrc/api/include"]
    compiling = "-std=c++20", "-g1", *(f"-isystem{folder}" for folder in headers)
    return (*compiling, *flags, f"-L{torch / 'lib'}", "-ltorch_cpu", "-lc10"), "torch/torch.h"
