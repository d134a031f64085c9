"""Which cuts of a Google Benchmark binary are the timed loop of which benchmark.

It reports each benchmark in JSON as soon as its repetitions are over, so the loops between two
reports are those of the second.
"""

import json
import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from instrbench.frameworks.compiled.harness import (
    Failed,
    Harness,
    Outcome,
    Report,
    Skipped,
    Timed,
    any_of,
    escaped,
)
from instrbench.frameworks.compiled.recording import Cut
from instrbench.host.binaries import has_section
from instrbench.results.costs import Costs

START = "--dump-after=benchmark::State::StartKeepRunning()"
FINISH = "--dump-before=benchmark::State::FinishKeepRunning()"
RESUME = "--dump-after=benchmark::State::ResumeTiming()"
PAUSE = "--dump-before=benchmark::State::PauseTiming()"

# Nothing before a loop is wanted, and to drop it is far quicker than to write it out. Callgrind
# loses one of two equal patterns, hence the `?`.
_DROP_SET_UP = "--zero-before=?enchmark::State::StartKeepRunning()*"

_BEGUN = b'"benchmarks": ['
#     {\n      "name": "BM_sort/8",\n      ...\n    }
_RECORD = re.compile(rb"^    \{\n.*?\n    \}", re.MULTILINE | re.DOTALL)
# BM_sort/8/min_time:0.300/iterations:7/real_time/threads:2
_SETTING = re.compile(r"/(min_time|min_warmup_time|iterations|threads):([\d.]+)(?=/|$)")
_CPU_CLOCKS = ("clock_gettime", "getrusage")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}
_NO_INLINING = "Link Google Benchmark as a library that is built without link-time optimisation."

Record = dict[str, Any]
Loop = list[Cut]


@dataclass(frozen=True)
class GoogleBenchmark(Harness):
    binary: Path
    given: tuple[str, ...]  # the user's arguments
    listed: tuple[str, ...]  # what it runs with those
    takes_iterations: bool  # From 1.8 a flag sets them, whatever time a benchmark asks for.
    may_pause: bool = True  # The library pauses at each loop's ends too, and every cut takes time.

    boundary = b'"run_name"'
    prints_to_stdout = False

    def refusal(self, name: str) -> str | None:
        if "min_time" in _settings(name) and not self.takes_iterations:
            return (
                "Its iterations follow the clock, since it sets MinTime(). Use Iterations() in "
                "its place, or Google Benchmark 1.8 or newer, where a flag overrides it."
            )
        return None

    def batches(self, names: Sequence[str]) -> Iterator[Sequence[str]]:
        kinds = defaultdict(list)
        for name in names:
            kinds[threads_of(name) > 1, _is_timed_by_hand(name)].append(name)
        for alike in kinds.values():
            yield from [alike] if tuple(alike) == self.listed else super().batches(alike)

    def arguments(self, names: Sequence[str], output: Path) -> list[str]:
        wanted = [f"--benchmark_filter={any_of(map(escaped, names))}"]
        by_hand = _is_timed_by_hand(names[0])
        return [
            *self.given,
            *(() if tuple(names) == self.listed else wanted),
            f"--benchmark_min_time={'1x' if self.takes_iterations else '0'}",
            # The shortest warm-up is one run. A time that is set by hand may stay 0 for ever.
            f"--benchmark_min_warmup_time={'0' if by_hand else '1e-12'}",
            f"--benchmark_repetitions={2 if by_hand else 1}",
            "--benchmark_enable_random_interleaving=false",
            "--benchmark_report_aggregates_only=false",
            "--benchmark_out_format=json",
            f"--benchmark_out={output}",
        ]

    def timing_arguments(self, names: Sequence[str], output: Path) -> list[str]:
        """For a native run, whose loops go on until the clock's own cost is small."""
        seconds = "0.0002s" if self.takes_iterations else "0.0002"
        return [*self.arguments(names, output), f"--benchmark_min_time={seconds}"]

    def seconds_per_iteration(self, printed: bytes) -> dict[str, tuple[float, float]]:
        """Each benchmark's CPU time and wall time, in its last repetition or else their median."""
        seconds = {}
        for name, _, records in _reports(printed):
            runs = [each for each in records if each["run_type"] == "iteration"]
            runs = runs or [each for each in records if each.get("aggregate_name") == "median"]
            if runs and not any(run.get("error_occurred") or run.get("skipped") for run in runs):
                last, unit = runs[-1], _SECONDS[runs[-1]["time_unit"]]
                seconds[name] = last["cpu_time"] * unit, last["real_time"] * unit
        return seconds

    def options(self, names: Sequence[str]) -> list[str]:
        # Threads that each run the loop pause on their own. A single loop counts its helpers too.
        apart = ["--separate-threads=yes"] if threads_of(names[0]) > 1 else []
        markers = (START, FINISH, RESUME, PAUSE) if self.may_pause else (START, FINISH)
        return [*apart, _DROP_SET_UP, *(f"{marker}*" for marker in markers)]

    def read(self, names: Sequence[str], printed: bytes, cuts: Sequence[Cut]) -> Report:
        report, first = Report(), 0
        for name, end, records in _reports(printed):
            last = bisect_right(cuts, end, key=lambda cut: cut.printed)
            report.outcomes[name] = self._outcome(name, records, cuts[first:last])
            report.ends[name], first = end, last
        if _BEGUN in printed:
            report.running = next((name for name in names if name not in report.outcomes), None)
        return report

    def doubt(self, costs: Costs) -> str | None:
        """Pausing reads both the wall clock and the CPU's, which gives away an inlined pause."""
        wall = {name for name in costs.functions if name.function.endswith("_clock::now()")}
        others = (callee for caller, callee in costs.calls if caller not in wall)
        if wall and any(name.function.lstrip("_").startswith(_CPU_CLOCKS) for name in others):
            return (
                "Its timed loop reads the wall clock and the CPU clock, as PauseTiming() does "
                "where it is inlined or called from a plug-in, so paused work may be in the "
                f"count. {_NO_INLINING} "
                "If the code reads those clocks itself, move that out of the loop."
            )
        return None

    def _outcome(self, name: str, records: Sequence[Record], cuts: Sequence[Cut]) -> Outcome:
        for record in records:
            if record.get("error_occurred"):
                return Failed(f"It called SkipWithError: {record.get('error_message')}")
            if record.get("skipped"):
                return Skipped(record.get("skip_message", ""))
        if not (loops := _loops(cuts)):
            return Failed(self._why_no_loop())
        runs = [record for record in records if record["run_type"] == "iteration"]
        threads, repetitions = records[0]["threads"], records[0]["repetitions"]
        asked = int(float(_settings(name).get("iterations", 1))) * threads
        iterations = runs[-1]["iterations"] if runs else asked
        # A memory manager and a profiler manager each run the loop again after a repetition.
        again = int(any("allocs_per_iter" in run for run in runs))
        each, warm = threads + again, 0 if _is_timed_by_hand(name) else threads
        if "min_warmup_time" in _settings(name):
            warm = max(len(loops) - each * repetitions, warm)
        elif iterations == asked and len(loops) == warm + (each + 1) * repetitions:
            each += 1
        if len(loops) != (expected := warm + each * repetitions):
            return Failed(
                f"Its loop ran {len(loops)} times, where {expected} were asked for: its "
                "iterations follow the clock, or the library's functions are partly inlined. "
                f"Give it Iterations(), and let main() pass on its arguments. {_NO_INLINING}"
            )
        counted, first = (
            [cut for loop in loops[start : start + threads] for cut in loop]
            for start in (len(loops) - each, 0)
        )
        warmup = repetitions - 1 + bool(warm)
        return Timed(counted, iterations, warmup, first if warmup else ())

    def _why_no_loop(self) -> str:
        start = "Its timed loop cannot be found"
        if not has_section(str(self.binary), ".symtab"):
            return f"{start}: {self.binary.name} is stripped. Count a build that is not stripped."
        return (
            f"{start}: it left the loop early, or StartKeepRunning() and FinishKeepRunning() are "
            f"inlined. {_NO_INLINING}"
        )


def _settings(name: str) -> dict[str, str]:
    return dict(_SETTING.findall(name))


def threads_of(name: str) -> int:
    """An argument may be named `threads` too, which only costs a run of its own."""
    return int(float(_settings(name).get("threads", 1)))


def _is_timed_by_hand(name: str) -> bool:
    return "manual_time" in name.split("/")


def _reports(printed: bytes) -> Iterator[tuple[str, int, list[Record]]]:
    """Each benchmark's name, where its records begin, and the records. The JSON may be cut off."""
    records = (
        (found.start(), json.loads(os.fsdecode(found[0]), strict=False))
        for found in _RECORD.finditer(printed, max(printed.find(_BEGUN), 0))
    )
    own = (each for each in records if each[1].get("aggregate_name") not in ("BigO", "RMS"))
    for name, group in groupby(own, lambda each: each[1]["run_name"]):
        starts, grouped = zip(*group, strict=True)
        yield name, starts[0], list(grouped)


def _loops(cuts: Sequence[Cut]) -> list[Loop]:
    """The loops that were finished, each with the cuts that end a stretch of its timed work."""
    finished: list[Loop] = []
    running: dict[int, Loop] = {}
    paused: set[int] = set()
    for cut in cuts:
        if cut.thread in running and cut.thread not in paused:
            running[cut.thread].append(cut)
        if cut.trigger.startswith(START):
            running[cut.thread] = []
            paused.discard(cut.thread)
        elif cut.trigger.startswith(RESUME):
            paused.discard(cut.thread)
        elif cut.trigger.startswith(PAUSE):
            paused.add(cut.thread)
        elif cut.trigger.startswith(FINISH) and cut.thread in running:
            finished.append(running.pop(cut.thread))
    return finished
