"""Builds kernels as Inductor does, but for one instruction set whatever the host's is."""

from __future__ import annotations

import importlib.metadata
import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from instrbench.errors import MeasurementError, ToolError
from instrbench.host import build
from instrbench.host.build_cache import cached_build
from instrbench.host.compilers import Compiler, find_compiler, torch_folder
from instrbench.host.processes import Deadline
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
# Older versions include a copy of that header in their cache, which is long gone:
# #include "/tmp/torchinductor_me/sk/cskh5dx6.h"
_CACHED_PREFIX = re.compile(r'^#include "[^"\n]*\.h"', re.MULTILINE)
_STANDARD_HEADERS = ("algorithm", "atomic", "cmath", "cstdint", "limits", "stdexcept", "omp.h")
# at::vec::Vectorized<float>      #include <torch/csrc/inductor/cpp_prefix.h>
_USES_TORCH = re.compile(r"\b(?:at|c10)::|#include <(?:torch|ATen|c10)/")


@dataclass(frozen=True)
class Torch:
    """An installed torch, found without importing it."""

    folder: Path
    version: str

    @property
    def include(self) -> Path:
        return self.folder / "include"

    @property
    def library(self) -> Path:
        return self.folder / "lib" / "libtorch_cpu.so"

    def differs_from(self, version: str | None, source: str) -> bool:
        """Whether another release generated `source`. Only a trace gives its `version`."""
        if version is None:
            return bool(_CACHED_PREFIX.search(source))
        return version.partition("+")[0] != self.version.partition("+")[0]


@dataclass(frozen=True)
class Built:
    library: Path
    uses_torch: bool


@dataclass(frozen=True)
class Toolchain:
    compiler: Compiler
    torch: Torch | None

    @classmethod
    def find(cls) -> Toolchain:
        """Find the compiler and torch. Raise a ToolError unless Valgrind can run AVX2 here."""
        machine = platform.machine()
        if machine != "x86_64" or "avx2" not in find_valgrind().cpu_features:
            raise ToolError(
                f"Inductor's kernels are counted as x86-64 code with AVX2, which this host "
                f"({machine}) cannot run. Count on an x86-64 machine with AVX2; `show` and `diff` "
                "work here."
            )
        torch = None
        if folder := torch_folder():
            with suppress(importlib.metadata.PackageNotFoundError):
                torch = Torch(folder, importlib.metadata.version("torch"))
        return cls(find_compiler("c++"), torch)

    @property
    def flags(self) -> tuple[str, ...]:
        return _FLAGS + (_GCC_FLAGS if self._is_gcc else _CLANG_FLAGS)

    @property
    def _is_gcc(self) -> bool:
        return self.compiler.name.startswith("gcc")

    def check_headers(self, source: str, what: str) -> None:
        """Raise a ToolError if `source` needs headers that are not here."""
        if not _USES_TORCH.search(source):
            return
        if self.torch is None:
            raise ToolError(
                f"{what} needs torch's headers, and torch is not installed. Install the version "
                f"that generated it beside instrbench, or {INSTALL_TORCH}."
            )
        if not (self.torch.include / _PREFIX).is_file():
            raise ToolError(
                f"{what} needs <{_PREFIX}>, which torch {self.torch.version} does not have. "
                f"Install a newer one: {INSTALL_TORCH}."
            )

    @cached_property
    def server(self) -> Path:
        """The fork server of compiled statements, with replay.cpp as its statement."""
        home = Path(__file__).resolve().parent
        flags = ("-O1", "-std=c++17", f"-I{build.HARNESS}")
        replay = build.compile_object(self.compiler, home / "replay.cpp", flags, home)
        objects = [compile_harness(self.compiler), replay]
        return build.link(self.compiler, objects, ("-pthread", "-ldl"), home)

    @property
    def environment(self) -> Environment:
        return replace(machine_environment(), compiler=self.compiler.name)

    def with_torch(self, stats: CallgrindStats) -> CallgrindStats:
        """Record in a result that it depends on the installed torch."""
        if not (self.torch and stats.environment):
            return stats
        packages = {"torch": self.torch.version}
        environment = replace(stats.environment, compiler=self.compiler.name, packages=packages)
        roots = str(self.torch.include), str(self.torch.folder.parent), *stats.roots
        return replace(stats, environment=environment, roots=roots)

    def build(self, source: str, deadline: Deadline) -> Built:
        """Build a kernel as a shared library, without torch's headers if it can do without."""
        deadline.check()
        if not _USES_TORCH.search(source):
            standard = [flag for name in _STANDARD_HEADERS for flag in ("-include", name)]
            try:
                return Built(self._library(_CACHED_PREFIX.sub("", source), standard), False)
            except MeasurementError as error:
                if self.torch is None:
                    hint = f"If it uses helpers from torch's headers, run {INSTALL_TORCH}."
                    raise MeasurementError(f"{error}\n{hint}") from None
        assert self.torch is not None
        current = _CACHED_PREFIX.sub(f"#include <{_PREFIX}>", source)
        return Built(self._library(current, (), self.torch), True)

    def _library(self, source: str, extra: Sequence[str], torch: Torch | None = None) -> Path:
        def produce(output: Path) -> Iterable[Path]:
            work = output.parent
            (work / SOURCE_FILE).write_bytes(source.encode(errors="replace"))
            flags = [*extra, f"-I{work}", *([f"-I{torch.include}"] if torch else [])]
            if torch and self._is_gcc:
                # gcc uses `X.gch` in place of the header `X`, and then builds four times faster.
                precompiled = work / f"{_PREFIX}.gch"
                precompiled.parent.mkdir(parents=True)
                precompiled.symlink_to(self._precompiled_header(torch))
                flags.append("-fpch-deps")
            return self._compile([*flags, "-shared", SOURCE_FILE], output)

        return cached_build(self._key(source, extra, torch), ".so", (), produce)

    def _precompiled_header(self, torch: Torch) -> Path:
        def produce(output: Path) -> Iterable[Path]:
            header = str(torch.include / _PREFIX)
            return self._compile([f"-I{torch.include}", "-xc++-header", header], output)

        return cached_build(self._key(torch), ".gch", (), produce)

    def _key(self, *parts: object) -> list[object]:
        return ["inductor", self.compiler.identity, self.flags, *parts]

    def _compile(self, arguments: Sequence[str], output: Path) -> Iterable[Path]:
        """Run the compiler, and return the files that it read."""
        work = output.parent
        listing = ("-MD", "-MF", "inputs", "-MT", "output")
        command = [*self.compiler.command, *self.flags, *arguments, *listing, "-o", str(output)]
        build.run_compiler(command, work, work)
        return [work / name for name in build.read_dependencies(work / "inputs")]
