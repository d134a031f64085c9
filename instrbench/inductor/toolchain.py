"""Builds kernels as Inductor does, but for one instruction set whatever the host's is."""

import importlib.metadata
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from instrbench.errors import MeasurementError, ToolError
from instrbench.host.build import HARNESS, compile_object, link
from instrbench.host.compilers import Compiler, find_compiler, torch_folder
from instrbench.inductor.sending import INSTALL_TORCH
from instrbench.measure.compiled.harness import compile_harness
from instrbench.measure.valgrind import find_valgrind, machine_environment
from instrbench.results.environment import Environment
from instrbench.results.stats import CallgrindStats

MARCH = "x86-64-v3"
SOURCE_FILE = "kernel.cpp"

_FLAGS = (
    *("-O3", "-DNDEBUG", "-fno-omit-frame-pointer", "-g1", "-std=c++20", "-fPIC", "-fopenmp"),
    # Inductor turns some of these on and then off again; what is left on depends on their order.
    *("-fno-trapping-math", "-funsafe-math-optimizations", "-ffinite-math-only"),
    *("-fno-signed-zeros", "-fno-finite-math-only", "-fno-unsafe-math-optimizations"),
    *("-fmath-errno", "-ffp-contract=off"),
    *(f"-march={MARCH}", "-mavx2", "-mfma", "-mf16c", "-DCPU_CAPABILITY_AVX2"),
    *("-DTORCH_INDUCTOR_CPP_WRAPPER", "-DSTANDALONE_TORCH_HEADER"),
    "-DC10_USING_CUSTOM_GENERATED_MACROS",
)
_GCC_FLAGS = ("-fexcess-precision=fast", "-fno-tree-loop-vectorize")
_CLANG_FLAGS = ("-gdwarf-4",)  # Valgrind 3.19 cannot read clang's DWARF 5.

_PREFIX = "torch/csrc/inductor/cpp_prefix.h"
_HEADER = f"include/{_PREFIX}"
# Older versions include a copy of that header in their cache, which is long gone:
# #include "/tmp/torchinductor_me/sk/cskh5dx6.h"
_CACHED_PREFIX = re.compile(r'^#include "[^"\n]*\.h"', re.MULTILINE)
_STANDARD_HEADERS = ("algorithm", "atomic", "cmath", "cstdint", "limits", "stdexcept", "omp.h")
# at::vec::Vectorized<float>      #include <torch/csrc/inductor/cpp_prefix.h>
_USES_TORCH = re.compile(r"\b(?:at|c10)::|#include <(?:torch|ATen|c10)/")
_HOME = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Toolchain:
    compiler: Compiler
    torch: Path | None  # its folder, found without importing it
    torch_version: str

    @classmethod
    def find(cls) -> Self:
        """Find the compiler and torch. Raise a ToolError unless Valgrind can run AVX2 here."""
        machine = platform.machine()
        if machine != "x86_64" or "avx2" not in find_valgrind().cpu_features:
            raise ToolError(
                f"Inductor's kernels are counted as x86-64 code with AVX2, which this host "
                f"({machine}) cannot run. Count on an x86-64 machine with AVX2; `show` and `diff` "
                "work here."
            )
        compiler = find_compiler("c++")
        if torch := torch_folder():
            with suppress(importlib.metadata.PackageNotFoundError):
                return cls(compiler, torch, importlib.metadata.version("torch"))
        return cls(compiler, None, "")

    @property
    def flags(self) -> tuple[str, ...]:
        return _FLAGS + (_GCC_FLAGS if self.compiler.name.startswith("gcc") else _CLANG_FLAGS)

    def check_headers(self, source: str, what: str) -> None:
        """Raise a ToolError if `source` needs headers that are not here."""
        if _USES_TORCH.search(source) and not (self.torch and (self.torch / _HEADER).is_file()):
            found = f"torch {self.torch_version} lacks them" if self.torch else "torch is missing"
            raise ToolError(
                f"{what} needs torch's headers, such as <{_PREFIX}>, and {found}. Install the "
                f"version that generated it beside instrbench, or {INSTALL_TORCH}."
            )

    def is_of_another_torch(self, source: str, version: str | None) -> bool:
        """Whether another release generated `source`. Only a trace gives its `version`."""
        if version is None:
            return bool(_CACHED_PREFIX.search(source))
        return version.partition("+")[0] != self.torch_version.partition("+")[0]

    @cached_property
    def server(self) -> Path:
        """The fork server of compiled statements, with replay.cpp as its statement."""
        flags = ("-O1", "-std=c++17", f"-I{HARNESS}")
        replay = compile_object(self.compiler, _HOME / "replay.cpp", flags, _HOME)
        objects = [compile_harness(self.compiler), replay]
        return link(self.compiler, objects, ("-pthread", "-ldl"), _HOME)

    @property
    def environment(self) -> Environment:
        return replace(machine_environment(), compiler=self.compiler.name)

    def with_torch(self, stats: CallgrindStats) -> CallgrindStats:
        """Record in a result that it depends on the installed torch."""
        if not (self.torch and stats.environment):
            return stats
        packages = {"torch": self.torch_version}
        environment = replace(stats.environment, compiler=self.compiler.name, packages=packages)
        roots = str(self.torch / "include"), str(self.torch.parent), *stats.roots
        return replace(stats, environment=environment, roots=roots)

    def build(self, source: str) -> tuple[Path, bool]:
        """Build a kernel as a shared library, and say whether that took torch's headers."""
        if not _USES_TORCH.search(source):
            standard = [flag for name in _STANDARD_HEADERS for flag in ("-include", name)]
            try:
                return self._library(_CACHED_PREFIX.sub("", source), standard), False
            except MeasurementError as error:
                if self.torch is None:
                    hint = f"If it uses helpers from torch's headers, run {INSTALL_TORCH}."
                    raise MeasurementError(f"{error}\n{hint}") from None
        source = _CACHED_PREFIX.sub(f"#include <{_PREFIX}>", source)
        return self._library(source, self._torch_flags), True

    def _library(self, source: str, more_flags: Sequence[str]) -> Path:
        flags = [*self.flags, *more_flags]
        built = compile_object(self.compiler, SOURCE_FILE, flags, _HOME, {SOURCE_FILE: source})
        return link(self.compiler, [built], [*self.flags, "-shared"], _HOME)

    @cached_property
    def _torch_flags(self) -> list[str]:
        assert self.torch is not None
        include = f"-I{self.torch / 'include'}"
        if not self.compiler.name.startswith("gcc"):
            return [include]
        # gcc uses `X.gch` in place of the header `X`, and then builds four times faster.
        flags = [*self.flags, include, "-xc++-header"]
        precompiled = compile_object(self.compiler, self.torch / _HEADER, flags, _HOME)
        folder = precompiled.with_suffix(".headers")
        (folder / _PREFIX).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (folder / f"{_PREFIX}.gch").symlink_to(precompiled)
        return [f"-I{folder}", include, "-fpch-deps"]
