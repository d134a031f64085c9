"""Google Benchmark, from 1.5. It runs a loop again, up to ten times longer, until one is long."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

from instrbench.errors import MeasurementError, SuiteError
from instrbench.frameworks.compiled.finding import Listing, built_framework
from instrbench.frameworks.compiled.harness import (
    REPORT,
    WINDOWS,
    Harness,
    Loop,
    Played,
    Role,
    Script,
    escaped,
    growing,
)
from instrbench.measure.benchmark import Skipped

# BM_sort/8/min_time:0.300/iterations:7/repeats:3/real_time/threads:2
_SETTING = re.compile(r"/(min_time|iterations|repeats|threads):([\d.]+)(?=/|$)")
_SEVERAL = re.compile(r"/(repeats|threads):(?!1\b)\d+")
# The line of a report that shows that a setting is not in use
_NOT_SET = {"repeats": r'"repetitions": [01],', "threads": r'"threads": 1,'}
# --benchmark_min_time=1000x
_ITERATIONS = re.compile(r"--benchmark_min_time=(\d+)x")
# --benchmark_repetitions=10
_REPLACED = re.compile(r"--benchmark_(min_time|min_warmup_time|repetitions|out|out_format)=.*")
_LIST = ("--benchmark_list_tests=true", "--benchmark_format=console")
_REPORTING = ("--benchmark_out_format=json", f"--benchmark_out=/proc/self/fd/{REPORT}")
_NOTHING = "--benchmark_filter=^$"
#       "error_message": "no input"
_MESSAGE = re.compile(r'^ +"(error|skip)_message": (".*")', re.MULTILINE)
#       "run_type": "iteration",   ...   "iterations": 64,
_RUN = re.compile(r'"run_type": "iteration",.*?"iterations": (\d+)', re.DOTALL)

_NO_INLINING = "Link Google Benchmark as a library that is built without link-time optimisation."


@dataclass(frozen=True)
class GoogleBenchmark(Harness):
    is_unique: bool = True
    fixed: int | None = None  # the iterations that the user's flag asks for
    has_warmup: bool = True  # From 1.7 a flag asks for one. Before, a repetition serves.
    has_units: bool = True  # From 1.8 a time is written `1s`, and iterations `1x`.
    unset: tuple[str, ...] = ()  # the settings in its name that are only its own arguments

    # A static binary holds the library's flags, and another names a function of the shared library.
    signs = (b"benchmark_list_tests", b"_ZN9benchmark5State16StartKeepRunningEv")
    library_signs = signs
    roles: ClassVar = {
        r"benchmark::State::(StartKeepRunning|ResumeTiming)\(": Role.START,
        r"benchmark::State::PauseTiming\(": Role.PAUSE,
        r"benchmark::State::FinishKeepRunning\(": Role.END,
    }
    own = (
        r"benchmark::(State::((Start|Finish)KeepRunning|(Pause|Resume)Timing)|ChronoClockNow"
        r"|(Thread|Process)CPUUsage|\(anonymous namespace\)::MakeTime|internal::ThreadTimer::"
        r"|internal::GetNullLogInstance)|0x\w+ .*/libbenchmark\.so"
    )
    not_found = (
        f"Count a build that is not stripped, and let main() pass on its arguments. {_NO_INLINING}"
    )

    def _setting(self, name: str, default: float = 0) -> float:
        found = {} if name in self.unset else dict(_SETTING.findall(self.name))
        return float(found.get(name, default))

    @property
    def _by_hand(self) -> bool:
        """Whether the benchmark reports its own time, and so ignores the library's clock."""
        return "manual_time" in self.name.split("/")

    def script(self, window: int) -> Script:
        if not self.is_unique:
            raise MeasurementError(
                "The binary has two benchmarks of this name. Give each a name of its own."
            )
        if self._by_hand and self._setting("min_time") and not self.has_units:
            raise MeasurementError(
                "Its iterations follow the times that it sets by hand, up to its MinTime(). Use "
                "Iterations() in its place, or Google Benchmark 1.8 or newer."
            )
        warms_up, seconds = self.has_warmup and not self._by_hand, "s" * self.has_units
        repetitions = 1 if warms_up or window > 1 else 2
        threads = int(self._setting("threads", 1))
        loop = Loop(int(self._setting("iterations", self.fixed or 1)) * threads)
        if window == 1:
            loops = [loop] * (warms_up + int(self._setting("repeats", repetitions)))
            least = ("1x" if self.has_units else "0") if self._by_hand else f"1{seconds}"
        else:
            loops = [*[loop] * warms_up, *growing(10, window)]
            least = f"1e15{seconds}" if self._by_hand else f"1{seconds}"
        arguments = [
            f"--benchmark_filter=^{escaped(self.name)}$",
            f"--benchmark_min_time={f'{self.fixed}x' if self.fixed else least}",
            *[f"--benchmark_min_warmup_time={int(warms_up)}"] * self.has_warmup,
            f"--benchmark_repetitions={repetitions}",
            "--benchmark_report_aggregates_only=false",
            *_REPORTING,
        ]
        # Its further repetitions would each run the whole window again.
        stops = window > 1 and (self._by_hand or self._setting("repeats") > 1)
        return Script(
            [*self.given, *arguments], loops, len(loops) - 1, 0, stops, threads, 0, REPORT
        )

    def survey(self) -> Script | None:
        is_fixed = self.fixed or self._setting("iterations") or self._setting("threads") > 1
        if is_fixed or (self._by_hand and self._setting("min_time")):
            return None
        return replace(self.script(WINDOWS[-1]), growth=10)

    def review(self, played: Played) -> None:
        if found := _MESSAGE.search(played.output):
            message = json.loads(found[2], strict=False)
            if found[1] == "skip":
                raise Skipped(message)
            raise MeasurementError(f"It called SkipWithError: {message}")
        if played.hidden_pause:
            raise MeasurementError(
                "Its timed loop reads the wall clock and the CPU clock, as PauseTiming() does "
                f"where it is inlined, so paused work may be in the count. {_NO_INLINING} "
                "If the code reads those clocks itself, move that out of the loop."
            )

    def iterations(self, played: Played) -> int:
        """KeepRunningBatch() runs more than it is asked to. The report tells of the last loop."""
        loops = played.script.loops[: played.begun]
        reported = int([loops[-1].iterations, *_RUN.findall(played.output)][-1])
        return reported * super().iterations(played) // loops[-1].iterations


def _list(listing: Listing) -> list[Harness]:
    given = listing.search.settings.framework_args
    # A flag that it cannot read, it quotes. Whether it then fails is up to its main().
    probe = listing.run(Script([*_LIST, _NOTHING, "--benchmark_min_time=1x"]))
    has_units, fixed = '"1x"' not in probe.outcome.stderr, None
    for word in given:
        if found := _ITERATIONS.fullmatch(word):
            fixed = int(found[1])
        elif _REPLACED.fullmatch(word):
            listing.search.announce(
                f"{word} has no effect, since nothing is timed. To count so many iterations, "
                "use Iterations() or --benchmark_min_time=1000x."
            )
    if fixed and not has_units:
        raise SuiteError(
            f"{listing.name} has a Google Benchmark older than 1.8, which cannot be given a number "
            "of iterations by a flag. Call Iterations() on the benchmark, or upgrade the library."
        )
    given = tuple(word for word in given if not _REPLACED.fullmatch(word))
    # What it prints when nothing is listed comes from its own main().
    own = listing.lines(*given, *_LIST, _NOTHING)
    names = Counter(line for line in listing.lines(*given, *_LIST) if line not in own)
    # The user's filter would stay in each benchmark's heap, and so could move its count.
    given = tuple(word for word in given if not word.startswith("--benchmark_filter="))
    binary = listing.binary
    if plain := next((name for name in names if "/repeats:" not in name), None):
        idle = f"--benchmark_filter=^{escaped(plain)}$", "--benchmark_repetitions=0"
        binary = replace(binary, idle=(*given, *idle, "--benchmark_out=/dev/null"))
    has_warmup = listing.holds(b"benchmark_min_warmup_time")
    once = *given, f"--benchmark_min_time={'1x' if has_units else 0}", "--benchmark_repetitions=1"
    families = {name: _SEVERAL.sub(r"/\1:", name) for name in names}
    samples = {family: name for name, family in families.items() if family != name}
    unset = {family: _unset(listing, name, once) for family, name in samples.items()}
    made = GoogleBenchmark(binary, "", given, True, fixed, has_warmup, has_units)
    return [
        replace(made, name=name, is_unique=count == 1, unset=unset.get(families[name], ()))
        for name, count in names.items()
    ]


def _unset(listing: Listing, name: str, flags: Sequence[str]) -> tuple[str, ...]:
    """Threads(4) and ArgName("threads") both give `/threads:4`. Only a run's report tells which."""
    arguments = [*flags, f"--benchmark_filter=^{escaped(name)}$", *_REPORTING]
    with suppress(SuiteError):  # Counting will say what is wrong with it.
        report = listing.run(Script(arguments, output=REPORT)).output
        return tuple(key for key in _SEVERAL.findall(name) if re.search(_NOT_SET[key], report))
    return ()


FRAMEWORK = built_framework("Google Benchmark", GoogleBenchmark, _list)
