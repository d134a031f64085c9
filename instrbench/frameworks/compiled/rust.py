"""Which cuts of a criterion or libtest binary are the timed routine of which benchmark.

Without `--bench`, both print a benchmark's name, run its routine once between two readings of the
clock, and print how that went.
"""

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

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
from instrbench.results.costs import Costs


def _spellings(option: str, method: str, *types: str) -> tuple[str, ...]:
    """As Valgrind writes a method's name under each of Rust's two mangling schemes."""
    return tuple(f"{option}={owner}::{method}" for each in types for owner in (each, f"<{each}>"))


# No optimiser can inline the C library, so the readings are counted there.
READING, READ = "--dump-before=clock_gettime", "--dump-after=clock_gettime"
# Where these are functions, the work inside them is cut off too.
_INSTANT, _TIMESPEC = "std::time::Instant", "std::sys::pal::unix::time::Timespec"
_ELAPSED = _spellings("--dump-before", "elapsed", _INSTANT)
_ENTERED = (*_ELAPSED, *_spellings("--dump-before", "now", _TIMESPEC))
_LEFT = _spellings("--dump-after", "now", _INSTANT, _TIMESPEC)
# Only criterion calls these, so between them the routine is free to read the clock.
_WALL_TIME = "<criterion::measurement::WallTime as criterion::measurement::Measurement>"
_START, _END = f"--dump-after={_WALL_TIME}::start", f"--dump-before={_WALL_TIME}::end"

# <std::sys::sync::once::futex::Once>::call      once_cell::imp::OnceCell<T>::initialize
_ONCE = re.compile(r"\bOnce>?::call|\bOnce(?:Cell|Lock)\b.*::initialize")
_NOTABLE_SHARE = 0.05
# a very long name...      a very long name... #2
_SHORTENED = re.compile(r"(.*?)(\.\.\.)?( #\d+)?", re.DOTALL)


@dataclass(frozen=True)
class _Span:
    """From where a name was printed to where the next was."""

    name: str
    start: int
    text: bytes


class _RustHarness(Harness):
    prints_to_stdout = True

    def options(self, names: Sequence[str]) -> list[str]:
        """Callgrind loses one of two equal patterns, so those for leaving start with a `?`."""
        leaving = (marker.partition("=")[2] for marker in (READ, *_LEFT, _START))
        return [
            *(f"{marker}*" for marker in (READING, *_ENTERED, _END)),
            *(f"--dump-after=?{function[1:]}*" for function in leaving),
        ]

    def warnings(self, costs: Costs) -> list[str]:
        once = [
            c.inclusive[0] for name, c in costs.functions.items() if _ONCE.search(name.function)
        ]
        if not once or max(once) < _NOTABLE_SHARE * costs.total:
            return []
        return [
            f"{max(once) / costs.total:.0%} of the count sets up a lazy value, which later runs "
            "would not. The routine runs once, without a warm-up: call it once before `iter`."
        ]


@dataclass(frozen=True)
class Criterion(_RustHarness):
    listed: tuple[str, ...]  # A filter may run more of them than were asked for.

    boundary = b"Success\n"

    def arguments(self, names: Sequence[str], output: Path) -> list[str]:
        return [any_of(map(_pattern_of_title, names))]

    def read(self, names: Sequence[str], printed: bytes, cuts: Sequence[Cut]) -> Report:
        report = Report()
        for span in _spans(printed, "Testing {}\n", self.listed):
            if self.boundary not in span.text:
                report.running = span.name
                continue
            # The routine may print the word too.
            report.ends[span.name] = end = span.start + span.text.rindex(self.boundary)
            report.outcomes[span.name] = _criterion_routine(_between(cuts, span.start, end))
        return report


@dataclass(frozen=True)
class Libtest(_RustHarness):
    given: tuple[str, ...]  # the user's arguments

    boundary = b" ... "

    def arguments(self, names: Sequence[str], output: Path) -> list[str]:
        ignored = [word for word in self.given if word in ("--ignored", "--include-ignored")]
        return [*ignored, "--test-threads=1", "--exact", *names]

    def read(self, names: Sequence[str], printed: bytes, cuts: Sequence[Cut]) -> Report:
        report = Report()
        for span in _spans(printed, "\ntest {} ... ", names):
            # ok      FAILED      ignored, too slow
            if not (verdict := re.search(rb"(ok|FAILED|ignored)(?:, (.*))?$", span.text, re.M)):
                report.running = span.name
                continue
            report.ends[span.name] = end = span.start + verdict.start()
            if verdict[1] == b"ok":
                outcome = _between_readings(_between(cuts, span.start, end), 2)
            elif verdict[1] == b"ignored":
                outcome = Skipped(os.fsdecode(verdict[2] or b"it is marked #[ignore]"))
            else:
                outcome = Failed(f"It panicked. {_panic_message(printed, span.name)}".strip())
            report.outcomes[span.name] = outcome
        return report


def _pattern_of_title(title: str) -> str:
    """criterion matches whole names, but prints long ones shortened, and equal ones numbered."""
    found = _SHORTENED.fullmatch(title)
    assert found is not None
    return escaped(found[1]) + (".*" if found[2] else f"({found[3]})?" if found[3] else "")


def _spans(printed: bytes, heading: str, names: Sequence[str]) -> Iterator[_Span]:
    headings = {os.fsencode(heading.format(name)): name for name in names}
    found = list(re.finditer(b"|".join(map(re.escape, headings)), printed))
    ends = [each.start() for each in found[1:]] + [len(printed)]
    for each, end in zip(found, ends, strict=False):
        yield _Span(headings[each[0]], each.end(), printed[each.end() : end])


def _between(cuts: Sequence[Cut], start: int, end: int) -> Sequence[Cut]:
    first = bisect_left(cuts, start, key=lambda cut: cut.printed)
    return cuts[first : bisect_right(cuts, end, key=lambda cut: cut.printed)]


def _places(cuts: Sequence[Cut], markers: str | tuple[str, ...]) -> list[int]:
    return [place for place, cut in enumerate(cuts) if cut.trigger.startswith(markers)]


def _criterion_routine(cuts: Sequence[Cut]) -> Outcome:
    """criterion reads the clock around `iter` as a whole, and again around the routine."""
    starts, ends = _places(cuts, _START), _places(cuts, _END)
    if len(starts) == len(ends) == 1:
        return Timed(cuts[starts[0] + 1 : ends[0] + 1])
    return _between_readings(cuts, 4)


def _between_readings(cuts: Sequence[Cut], expected: int) -> Outcome:
    """The work between the middle two of the readings, if these are the harness's own."""
    before, after = _places(cuts, READING), _places(cuts, READ)
    if len(after) < expected or len(before) != len(after):
        return Failed(
            "Its routine is not timed with the clock, so it cannot be found. Call `iter`, with "
            "the default measurement; in `iter_custom`, use `Instant::now()` and `elapsed()`."
        )
    start, end = after[expected // 2 - 1], before[expected // 2]
    if len(after) > expected or _places(cuts[:start], _ELAPSED):
        return Failed(
            f"It read the clock {len(after):,} times, where its harness does so {expected} times, "
            "so the routine's start and end are not certain. Call `iter` once, and keep the clock "
            "out of the benchmark. Only criterion's `iter` and `iter_batched` allow it, in a "
            'build without LTO: --framework-args "--config profile.bench.lto=false".'
        )
    start += max(_places(cuts[start:end], _LEFT), default=0)
    end = start + min(_places(cuts[start:end], _ENTERED), default=end - start)
    return Timed(cuts[start + 1 : end + 1])


def _panic_message(printed: bytes, name: str) -> str:
    section = os.fsdecode(printed).partition(f"\n---- {name} stdout ----\n")[2]
    lines = re.split(r"\n---- |\nfailures:\n", section)[0].strip().splitlines()
    return "\n  ".join(line[:300] for line in lines[-12:] if "RUST_BACKTRACE" not in line)
