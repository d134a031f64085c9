"""Calls built kernels under Callgrind. replay.cpp is the other end."""

import os
import re
import shutil
import signal
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from instrbench.callgrind.failures import explain
from instrbench.callgrind.reader import read_dumps
from instrbench.callgrind.reader.parts import dump_label
from instrbench.callgrind.valgrind import find_valgrind, fixed_environment
from instrbench.errors import MeasurementError, ReadError
from instrbench.host.processes import Guarded
from instrbench.host.scratch import full_disk_hint, new_folder
from instrbench.inductor.read.module import Buffer, Call
from instrbench.inductor.read.values import DType
from instrbench.inductor.replay.toolchain import INSTALL_TORCH, Toolchain
from instrbench.model.costs import Costs

_OPTIONS = (
    "--instr-atstart=no",  # Loading and filling buffers is quick.
    "--collect-atstart=no",
    "--toggle-collect=kernel",  # Per thread, and there is only one.
)
# `num_threads(N)` in a kernel beats OMP_NUM_THREADS, but not this.
_ENVIRON = {"OMP_THREAD_LIMIT": "1"}
_UNRESOLVED = re.compile(r"undefined symbol: \S+")

# Positive, since a root or logarithm of a negative takes a slow path that real data does not.
_FLOATS = [(n * 37 % 61 + 1) / 62 for n in range(61)]


@dataclass(frozen=True)
class Job:
    library: Path
    call: Call


@dataclass(frozen=True)
class Replayed:
    """One call's costs, or else why there are none."""

    costs: Costs | None = None
    error: str = ""
    integers: int = 0  # what the integer buffers held
    used_libtorch: bool = False


def replay(jobs: Sequence[Job], toolchain: Toolchain, timeout: float) -> dict[Job, Replayed]:
    """Count each job. libtorch takes many seconds to load, so only those that call it wait."""
    runner = _Runner(toolchain.harness(), timeout)
    results = runner.run(jobs)
    if unresolved := [job for job in jobs if _UNRESOLVED.search(results[job].error)]:
        if toolchain.torch:
            results |= replace(runner, libtorch=toolchain.torch.library).run(unresolved)
        else:
            hint = f"\nIf that is one of libtorch's, run {INSTALL_TORCH}."
            results |= {job: Replayed(error=results[job].error + hint) for job in unresolved}
    return results


@dataclass(frozen=True)
class _Runner:
    harness: Path
    timeout: float
    libtorch: Path | None = None

    def run(self, jobs: Sequence[Job]) -> dict[Job, Replayed]:
        """Zero is a valid index into anything, but no divisor: those kernels get ones."""
        results = self._run_once(jobs, 0)
        dividing = [job for job in jobs if re.search("ZeroDivision|SIGFPE", results[job].error)]
        return results | self._run_once(dividing, 1)

    def _run_once(self, jobs: Sequence[Job], integers: int) -> dict[Job, Replayed]:
        if not jobs:
            return {}
        folder = new_folder()
        try:
            for number, job in enumerate(jobs):
                (folder / f"{number}.so").symlink_to(job.library)
            lines = (f"{n} {_describe(job.call, integers)}\n" for n, job in enumerate(jobs))
            (folder / "jobs").write_text("".join(lines))
            self._start(folder)
            outcomes = {job: self._read(folder, str(n)) for n, job in enumerate(jobs)}
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return {
            job: replace(outcome, integers=integers, used_libtorch=self.libtorch is not None)
            for job, outcome in outcomes.items()
        }

    def _start(self, folder: Path) -> None:
        command = [*find_valgrind().command(folder), *_OPTIONS, str(self.harness)]
        command += [str(min(self.timeout, 1e8)), *([str(self.libtorch)] if self.libtorch else [])]
        with (
            (folder / "jobs").open("rb") as jobs,
            (folder / "stderr").open("wb") as stderr,
            Guarded(
                command, env=fixed_environment(_ENVIRON), cwd=folder, stdin=jobs, stderr=stderr
            ) as guarded,
        ):
            status = guarded.process.wait()
        if status:
            log = _text(folder / f"log.{guarded.process.pid}")
            why = explain(status, log, _text(folder / "stderr"), "The replay")
            raise MeasurementError(why + full_disk_hint(folder))

    def _read(self, folder: Path, job: str) -> Replayed:
        try:
            process, wait_status = _text(folder / f"{job}.status").split()
        except ValueError:
            raise MeasurementError(f"The replay left no result.{full_disk_hint(folder)}") from None
        status = os.waitstatus_to_exitcode(int(wait_status))
        said = _text(folder / f"{job}.err").strip()
        if status == -signal.SIGALRM:
            return Replayed(
                error=f"The kernel was stopped after {self.timeout:g} s. Raise the timeout, or "
                "compile for smaller inputs."
            )
        if said.startswith("threw"):
            return Replayed(
                error=f"The kernel {said.splitlines()[0][:500]}\nIts integer inputs were made up, "
                "and it may need others. Count that part of the model with a Timer."
            )
        if status:
            log = _text(folder / f"log.{process}")
            cause = explain(status, log, said, "The kernel").replace(f"{folder}/", "")
            return Replayed(error=re.sub(r"\n  in .*\.bin\).*", "", cause, flags=re.DOTALL))
        try:
            dumps: Mapping[str, Costs] = read_dumps(folder / f"profile.{process}", group=dump_label)
        except ReadError as error:
            return Replayed(error=f"{error}{full_disk_hint(folder)}")
        if job not in dumps or not dumps[job].total:
            return Replayed(error="Callgrind did not see a whole call of `kernel`. Does it exit?")
        return Replayed(dumps[job])


def _text(path: Path) -> str:
    try:
        with path.open(errors="replace") as file:
            return file.read(1 << 20)
    except OSError:
        return ""


def _describe(call: Call, integers: int) -> str:
    words: list[object] = [len(call.storages), *call.storages, len(call.arguments)]
    for value in call.arguments:
        if isinstance(value, Buffer):
            words += ["p", value.storage, value.start, value.size, _pattern(value.dtype, integers)]
        else:
            words += ["f" if isinstance(value, float) else "i", value]
    return " ".join(map(str, words))


@cache
def _pattern(dtype: DType, integers: int) -> str:
    """The bytes that a buffer repeats, in hexadecimal."""
    codes = {"float16": "e", "float32": "f", "float64": "d"}
    codes |= {"complex32": "e", "complex64": "f", "complex128": "d"}
    if dtype.name in codes:
        return struct.pack(f"<{len(_FLOATS)}{codes[dtype.name]}", *_FLOATS).hex()
    if dtype.name == "bfloat16":
        return b"".join(struct.pack("<f", number)[2:] for number in _FLOATS).hex()
    if dtype.name.startswith("float8"):
        return "30"  # between 0 and 1 in every layout
    return integers.to_bytes(dtype.size, "little").hex()
