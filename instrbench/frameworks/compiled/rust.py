"""Rust's frameworks: criterion with CodSpeed's fork of it, libtest's `#[bench]`, and divan."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from instrbench.errors import MeasurementError
from instrbench.frameworks.compiled.finding import Listing
from instrbench.frameworks.compiled.harness import (
    AGES,
    WINDOWS,
    Harness,
    Loop,
    Played,
    Role,
    Script,
    clock_was_read,
    escaped,
    growing,
)
from instrbench.measure.benchmark import Skipped

# sort/1000: benchmark      sort/1000: bench
_LISTED = re.compile(r"(.+): bench(?:mark)?")
# a very long name...      a very long name... #2
_SHORTENED = re.compile(r"(.*?)(\.\.\.)?( #\d+)?", re.DOTALL)
# test slow ... ignored, too slow
_IGNORED = re.compile(r"^test .* \.\.\. ignored(?:, (.*))?$", re.MULTILINE)
_STEP = 20  # iterations in each loop of a survey, where loops continue one another
_STEPS = WINDOWS[-1] // _STEP


@dataclass(frozen=True)
class RustHarness(Harness):
    idle: ClassVar[Sequence[str]] = ()  # for `Binary.idle`
    near = False
    # <std::time::Instant>::now      std::sys::pal::unix::time::Timespec::now
    own = (
        r"<?std::(time::Instant>?::(now|elapsed)|sys::\S*(Timespec|Instant)>?::now) "
        r"|<\w+::measurement::WallTime as "
    )

    @classmethod
    def listed(cls, listing: Listing, given: tuple[str, ...]) -> Sequence[Harness]:
        return [cls(listing.binary, name, given) for name in _names(listing, *given)]

    def _ignored(self) -> list[str]:
        return [word for word in self.given if word in ("--ignored", "--include-ignored")]


@dataclass(frozen=True)
class Criterion(RustHarness):
    """Its warm-up doubles the iterations until they take long. Slow samples then have one each."""

    pattern: str = ""  # for its filter
    place: int | None = None  # among the benchmarks that the pattern matches, if there are several

    signs = (b"CRITERION_HOME",)
    idle = ("--bench", "--noplot", "^$")
    roles: ClassVar = {
        r"<?\w*criterion\w*::bencher::\w*Bencher.*::(__codspeed_root_frame__)?iter": Role.AROUND,
        r"<\w+::measurement::WallTime as .*>::start": Role.START,
        r"<\w+::measurement::WallTime as .*>::end": Role.PAUSE,
        r"nix::time::clock_gettime|<?codspeed::\S*::current_timestamp": Role.IGNORED,
    }
    not_found = (
        "Call `iter`, with the default measurement. In `iter_custom`, use `Instant::now()` and "
        "`elapsed()`."
    )

    @classmethod
    def listed(cls, listing: Listing, given: tuple[str, ...]) -> Sequence[Harness]:
        """criterion matches whole names, but shortens long ones and numbers equal ones."""
        parts = filter(None, map(_SHORTENED.fullmatch, _names(listing, *given)))
        titles = {each[0]: each.groups() for each in parts}
        alike = Counter(start for start, _, _ in titles.values())
        found = []
        for name, (start, dots, number) in titles.items():
            pattern = f"^{escaped(start)}" + (".*" if dots else f"({number})?$" if number else "$")
            is_alone = not dots and alike[start] == 1
            matched = [name] if is_alone else _names(listing, pattern)
            place = matched.index(name) if len(matched) > 1 and name in matched else None
            found.append(cls(listing.binary, name, (), pattern, place))
        return found

    def script(self, window: int) -> Script:
        if self.place is not None:  # Without `--bench` each runs once, so the others take no time.
            loops = [Loop(1)] * (self.place + 1)
            return Script([self.pattern], loops, counted=self.place, first=self.place)
        loops = growing(2, window, too_short=-AGES) * (2 if window == 1 else 1)
        arguments = ["--bench", "--noplot", "--warm-up-time=100000", self.pattern]
        return Script(arguments, loops, counted=len(loops) - 1, stops=True)

    def survey(self) -> Script | None:
        script = replace(self.script(WINDOWS[-1]), growth=2)
        return script if self.place is None else None

    def review(self, played: Played) -> None:
        readings, expected = max(played.sites[played.script.first :]), 4
        if not played.marked and readings > expected:
            raise clock_was_read(
                readings,
                expected,
                "Only `iter` and `iter_batched` allow the clock, in a build without LTO: "
                '--framework-args "--config profile.bench.lto=false".',
            )
        is_sampling = ": Collecting " in played.output + played.outcome.stderr
        is_meant_to = played.script.loops[-1].iterations == 1
        is_timed = played.marked or readings == expected
        if self.place is None and is_timed and played.ended > 1 and is_sampling != is_meant_to:
            raise MeasurementError(
                "Its warm-up went by the true clock, so its iterations are not known. Remove its "
                "`warm_up_time`, or keep the clock out of its executor."
            )

    def has_left_early(self, played: Played) -> bool:
        if self.place is None:
            return super().has_left_early(played)
        return played.output.count("Success\n") <= self.place


@dataclass(frozen=True)
class Libtest(RustHarness):
    """It times one iteration, and then makes 50 samples of as many as fit in a millisecond."""

    signs = (b"RUST_TEST_THREADS",)
    idle = ("--bench", "--test-threads=1", "--exact", "")
    unmarked = Role.EITHER
    not_found = "Call `iter`."

    def _arguments(self) -> list[str]:
        return [*self._ignored(), "--test-threads=1", "--nocapture", "--exact", self.name]

    def script(self, window: int) -> Script:
        # It also reads the clock when it starts, and before its samples.
        loops = [Loop(1, 10**6 // window, skip=1), Loop(window, skip=1)]
        return Script(
            ["--bench", *self._arguments()], loops, counted=1, stops=True, same_sites=True
        )

    def survey(self) -> Script:
        script = self.script(_STEP)
        loops = [*script.loops, *[Loop(_STEP)] * (_STEPS - 1)]
        return replace(script, loops=loops, growth=1)

    def rehearsal(self, window: int) -> tuple[Script, int]:
        return Script(self._arguments(), [Loop(1, skip=1)]), 4

    def review(self, played: Played) -> None:
        if found := _IGNORED.search(played.output):
            raise Skipped(found[1] or "it is marked #[ignore]")
        if played.stray_reading:
            raise MeasurementError(
                "It reads the clock in some iterations, so the end of its loop is not certain. "
                "Keep the clock out of the benchmark, or use criterion's `iter`, which allows it."
            )


@dataclass(frozen=True)
class Divan(RustHarness):
    """Its flags fix the iterations. It calibrates the clock once, before the first sample."""

    signs = (b"DIVAN_SAMPLE_COUNT",)
    roles: ClassVar = {r"<?std::\S*::Once>?::call": Role.IGNORED}
    unmarked = Role.EITHER
    not_found = "Call `bench` on its Bencher."

    @classmethod
    def listed(cls, listing: Listing, given: tuple[str, ...]) -> Sequence[Harness]:
        names = _names(listing, *given, "--format=terse")
        return [cls(listing.binary, name, given) for name in names]

    def _samples(self, count: int, size: int) -> Script:
        arguments = [
            *("--bench", *self._ignored(), "--exact", self.name),
            *(f"--sample-count={count}", f"--sample-size={size}", "--threads=1", "--timer=os"),
            *("--min-time=0", "--max-time=1e12", "--skip-ext-time=true"),
        ]
        return Script(arguments, [Loop(size)] * count, counted=count - 1)

    def script(self, window: int) -> Script:
        return replace(self._samples(2, window), stops=True)

    def survey(self) -> Script:
        return replace(self._samples(_STEPS + 1, _STEP), stops=True, growth=1)

    def rehearsal(self, window: int) -> tuple[Script, int]:
        return self._samples(2, window), 4


def _names(listing: Listing, *arguments: str) -> list[str]:
    lines = listing.lines(*arguments, "--list", "--bench")  # Else criterion 0.3 runs them.
    return [found[1] for line in lines if (found := _LISTED.fullmatch(line))]


# criterion and divan hold libtest's sign too where they are built as tests.
HARNESSES: Sequence[type[RustHarness]] = (Criterion, Divan, Libtest)
