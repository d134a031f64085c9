"""Counts single calls of kernels and of torch's libraries, on made-up data."""

import operator
import os
import re
import signal
import struct
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError
from instrbench.host.scratch import scratch_folder
from instrbench.inductor.read.module import Buffer, Call, Kernel
from instrbench.inductor.read.values import DType, LibraryCall
from instrbench.inductor.sending import INSTALL_TORCH, torch_benchmark
from instrbench.inductor.setups import InTorch, prepare
from instrbench.inductor.toolchain import SOURCE_FILE, Toolchain
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.compiled.harness import borrow_server
from instrbench.measure.detail import without_callers
from instrbench.measure.failures import explain
from instrbench.measure.forkserver.server import Outcome, raise_if_unfinished
from instrbench.results.costs import Costs, Symbol
from instrbench.results.reader import dump_label, join_dumps, read_dumps, split_dumps
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded
from instrbench.settings import Settings
from instrbench.timer import Timer

# Count only inside `kernel`. Callgrind switches that per thread, and a replay has one thread.
_VALGRIND_OPTIONS = ("--collect-atstart=no", "--toggle-collect=kernel")
# Exit statuses of replay.cpp. The dynamic linker uses the second too.
_THREW, _UNDEFINED_SYMBOL = 126, 127
_LIBTORCH = "INSTRBENCH_LIBTORCH"  # the variable that makes replay.cpp load it

# Positive, since a root or logarithm of a negative takes a slow path that real data does not.
_FLOATS = [(n * 37 % 61 + 1) / 62 for n in range(61)]
_STRUCT_CODES = {"float16": "e", "float32": "f", "float64": "d"}
_STRUCT_CODES |= {"complex32": "e", "complex64": "f", "complex128": "d"}


@dataclass
class Replays:
    """The kernels and library calls of a run, which are built and counted side by side."""

    toolchain: Toolchain
    torch_state: Mapping[str, Any]
    threads: ThreadPoolExecutor
    _started: dict[object, Future[list[CallgrindStats]]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def start(
        self, part: Kernel | LibraryCall, graph: Benchmark[Any], options: RunOptions, repeat: int
    ) -> Future[list[CallgrindStats]]:
        """Start counting a part's calls. A part that graphs share is counted once per repeat."""
        count: Any = count_kernel if isinstance(part, Kernel) else count_library_call
        with self._lock:
            if (part, repeat) not in self._started:
                self._started[part, repeat] = self.threads.submit(count, part, self, graph, options)
            return self._started[part, repeat]


def count_library_call(
    call: LibraryCall, replays: Replays, graph: Benchmark[Any], options: RunOptions
) -> list[CallgrindStats]:
    """Count the call as a Python benchmark, after one call that lets the library set itself up."""

    def portable(value: Any) -> Any:
        return InTorch(value.name) if isinstance(value, DType) else value

    function = InTorch(f"ops.{call.operator}".removeprefix("ops.extern_kernels."))
    keywords = {name: portable(value) for name, value in call.keywords}
    step = "call_function", function, tuple(map(portable, call.args)), keywords
    timer = Timer(
        operator.call,
        partial(prepare, {"steps": [step], "state": replays.torch_state}, 0),
        number=1,
        warmup=1,
        rerun_setup=False,
        first_run=False,
        simulate=graph.definition.simulate,
        timeout=graph.settings.timeout,
    )
    settings = Settings(pass_environ=graph.settings.pass_environ)
    benchmark = torch_benchmark(call.stem, timer, settings)
    options = replace(options, count_empty_loop=False, full_detail=True)
    return [*map(replays.toolchain.with_torch, benchmark.target.count(benchmark, options).values())]


def count_kernel(
    kernel: Kernel, replays: Replays, graph: Benchmark[Any], options: RunOptions
) -> list[CallgrindStats]:
    """Build the kernel, and count each of its calls."""
    if kernel.error:
        raise MeasurementError(kernel.error)
    options.deadline(None).check()
    library, uses_torch = replays.toolchain.build(kernel.source)
    counted = {}
    for call in dict.fromkeys(kernel.calls):
        stats = _count_call(library, call, replays.toolchain, graph, options)
        stats = replace(stats, costs=_renamed(kernel, library, stats.costs))
        counted[call] = replays.toolchain.with_torch(stats) if uses_torch else stats
    return [counted[call] for call in kernel.calls]


def _count_call(
    library: Path, call: Call, toolchain: Toolchain, graph: Benchmark[Any], options: RunOptions
) -> CallgrindStats:
    """Run the call as a job; again with libtorch, or with other integers, if it needs them."""
    # `num_threads(N)` in a kernel overrides OMP_NUM_THREADS, but not this variable.
    environ, integers = {"OMP_THREAD_LIMIT": "1"}, 0
    while True:
        # The warm-up call binds symbols, which costs thousands of instructions.
        definition = replace(graph.definition, warmup=1, rerun_setup=True, environ=environ)
        job = replace(graph, definition=definition, cwd=scratch_folder())
        files: dict[str, bytes | Path] = {"kernel": library, "call": _encode(call, integers)}
        with (
            borrow_server(job, options, toolchain.server, _VALGRIND_OPTIONS) as server,
            server.run(job, options, files) as outcome,
        ):
            if outcome.status == _UNDEFINED_SYMBOL and toolchain.torch and _LIBTORCH not in environ:
                # libtorch loads slowly, so only the kernels that need it wait for it.
                environ[_LIBTORCH] = str(toolchain.torch / "lib/libtorch_cpu.so")
            elif outcome.status in (_THREW, -signal.SIGFPE) and not integers:
                integers = 1  # Zero is a valid index into anything, but no divisor.
            else:
                stats = graph.result(environment=toolchain.environment, **_read_job(outcome))
                break
    if integers:
        text = "The kernel fails on integers of 0, as a division does, so it was given ones."
        stats = replace(stats, warnings=(Coded("kernel-replay", text),))
    return toolchain.with_torch(stats) if _LIBTORCH in environ else stats


def _read_job(outcome: Outcome) -> dict[str, Any]:
    """Return the fields of the job's result, or raise the reason why it failed."""
    if outcome.status == _THREW:
        raise MeasurementError(
            f"The kernel threw: {outcome.stderr.strip()[:500]}\nIts integer inputs were made up, "
            "and it may need others. Count that part of the model with a Timer."
        )
    if outcome.status:
        cause = explain(outcome.status, outcome.log, outcome.stderr, "The kernel")
        hint = f"\nIf that symbol is libtorch's, and torch is missing, run {INSTALL_TORCH}."
        raise MeasurementError(cause + (hint if outcome.status == _UNDEFINED_SYMBOL else ""))
    raise_if_unfinished(outcome)
    costs = read_dumps(outcome.profile, group=dump_label).get("statement")
    if costs is None or not costs.total:
        raise MeasurementError("Callgrind saw no call of a function named `kernel`.")
    preamble, dumps = split_dumps(outcome.profile.read_bytes())
    counted = [dump for dump in dumps if dump_label(dump.trigger) == "statement"]
    return {
        "costs": without_callers(costs),
        "stmt_callgrind_out": os.fsdecode(join_dumps(preamble, counted)),
        "repeated": sum(dump.rep_turns() for dump in counted),
    }


def _renamed(kernel: Kernel, library: Path, costs: Costs) -> Costs:
    """Put the kernel's own name in place of `kernel` and kernel.cpp, which all are built as."""
    own_file = f"{kernel.stem}.cpp"

    def file(path: str) -> str:
        return own_file if path.rpartition("/")[2] == SOURCE_FILE else path

    def symbol(old: Symbol) -> Symbol:
        if not old.object.endswith(library.name):
            return old
        # kernel      kernel._omp_fn.0
        function, own = re.subn(r"^kernel\b", kernel.stem, old.function)
        return Symbol(own_file if own else file(old.file), function)

    return costs.renamed(symbol, file)


def _encode(call: Call, integers: int) -> bytes:
    """Write the arguments as replay.cpp reads them. Integer buffers will hold `integers`."""
    words: list[object] = [len(call.storages), *call.storages, len(call.arguments)]
    for value in call.arguments:
        if isinstance(value, Buffer):
            words += ["p", value.storage, value.start, value.size, _pattern(value.dtype, integers)]
        else:
            words += ["f" if isinstance(value, float) else "i", value]
    return " ".join(map(str, words)).encode()


def _pattern(dtype: DType, integers: int) -> str:
    """The bytes that a buffer repeats, in hexadecimal."""
    if dtype.name in _STRUCT_CODES:
        return struct.pack(f"<{len(_FLOATS)}{_STRUCT_CODES[dtype.name]}", *_FLOATS).hex()
    if dtype.name == "bfloat16":
        return b"".join(struct.pack("<f", number)[2:] for number in _FLOATS).hex()
    if dtype.name.startswith("float8"):
        return "30"  # between 0 and 1 in every layout
    return integers.to_bytes(dtype.size, "little").hex()
