"""Catch2 2 and 3. It doubles a loop's iterations until they take long, and then makes samples.

It lists only test cases, so these are run once, without Valgrind, to learn their benchmarks.
"""

import html
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from instrbench.errors import MeasurementError, SuiteError
from instrbench.frameworks.compiled.finding import Listing, built_framework
from instrbench.frameworks.compiled.harness import (
    REPORT,
    WINDOWS,
    Harness,
    Loop,
    Role,
    Script,
    growing,
)
from instrbench.measure.failures import explain

# What a run without arguments has, and the test cases that are hidden for being benchmarks
_TEST_CASES = "~[.],[!benchmark],[benchmark]"
_FLAGS = (
    *("--benchmark-samples=1", "--benchmark-no-analysis", "--benchmark-warmup-time=0"),
    *("--rng-seed=1", "--reporter=xml", f"--out=/proc/self/fd/{REPORT}"),
)
# <Section name="small" filename=...      </Section>      <BenchmarkResults name="sort" samples=...
_ELEMENT = re.compile(r'<(Section|BenchmarkResults) name="([^"]*)"|</Section>')
_SPECIAL = re.compile(r'[\\,[\]*~"]|^-')  # in the name of a test case: Sort [fast], twice
_QUOTED = re.compile(r'^"(#.*)"$')  # as it is listed: "#12 is fixed"
_CLOCK_READ = (
    "The benchmarks of its test case do not each time one loop, or they read the clock, so the "
    "start and the end of its loop are not certain. Keep the clock out of them, and call "
    "`meter.measure` once."
)


@dataclass(frozen=True)
class Catch2(Harness):
    place: int = 0  # among the benchmarks of its test case
    others: int = 0  # the number of the other benchmarks in it
    problem: str = ""  # that the test case had when it was listed

    signs = (b"17BenchmarkFunction5modelIZ",)  # of a lambda, which each BENCHMARK has
    library_signs = (b"ChronometerModel",)
    # The optimiser inlines start() and finish() into the function that has the loop.
    roles: ClassVar = {
        r"Catch::Benchmark::Detail::ChronometerModel<.*>::start\(": Role.START,
        r"Catch::Benchmark::Detail::ChronometerModel<.*>::finish\(": Role.END,
        r"(?!.*(ChronometerModel|is_callable<)).*Catch::Benchmark::Chronometer\b": Role.EITHER,
    }
    tick = 10**5
    own = r"Catch::Benchmark::Detail::ChronometerModel<"
    not_found = "Let main() pass on its arguments to Catch2."

    def script(self, window: int) -> Script:
        if self.problem:
            raise MeasurementError(self.problem)
        first = 2 * self.place
        loops = [*[Loop(1)] * first, *growing(2, window) * (2 if window == 1 else 1)]
        return Script(self.given, loops, len(loops) - 1, first, stops=True, output=REPORT)

    def survey(self) -> Script:
        return replace(self.script(WINDOWS[-1]), growth=2)

    def rehearsal(self, window: int) -> tuple[Script, int] | None:
        """One iteration was tried when it was listed, but a later one may read the clock."""
        if window == 1:
            return None
        script = replace(self.script(window), stops=False)
        loops = len(script.loops) + 1 + 2 * (self.others - self.place)  # Its sample is one more.
        return script, 2 * loops


def _list(listing: Listing) -> list[Harness]:
    if not any("ChronometerModel" in name for name in listing.defines):
        raise SuiteError(
            f"{listing.name} or its Catch2 library is stripped, so its timed loops cannot be "
            "found. Count a build that is not stripped."
        )
    chosen = listing.search.settings.framework_args or (_TEST_CASES,)
    is_old = listing.holds(b"--list-test-names-only")
    flags = ["--list-test-names-only"] if is_old else ["--list-tests", "--verbosity=quiet"]
    # What it prints when nothing is listed comes from its own main().
    own = listing.run(Script(["[no such tag]", *flags])).output.splitlines()
    listed = listing.run(Script([*chosen, *flags]))  # Version 2 exits with the number of them.
    cases = (_QUOTED.sub(r"\1", line) for line in listed.output.splitlines() if line not in own)
    return [each for case in cases for each in _benchmarks(listing, case)]


def _benchmarks(listing: Listing, case: str) -> Iterator[Harness]:
    arguments = (_SPECIAL.sub(r"\\\g<0>", case), *_FLAGS)
    played = listing.run(Script(arguments, output=REPORT))
    names, problem = _names(case, played.output), ""
    if status := played.outcome.status:
        failed = played.outcome.stderr or f"Run it to see why: {listing.name} {arguments[0]!r}"
        problem = explain(status, "", failed, "Its test case")
    elif played.ended != 2 * len(names):
        problem = _CLOCK_READ if played.begun else f"Its loop cannot be found. {Catch2.not_found}"
    if problem and not names:
        listing.search.announce(f"The test case {case!r} fails before it has run a benchmark.")
    for place, name in enumerate(names):
        yield Catch2(listing.binary, name, arguments, place, len(names) - 1, problem)


def _names(case: str, report: str) -> list[str]:
    """Each is `test case/section/benchmark`. The report may be cut off, so it is not parsed."""
    around, names, seen = [case], [], Counter[str]()
    for element, own in _ELEMENT.findall(report):
        around = [*around, html.unescape(own)] if element else around[:-1]
        if element == "BenchmarkResults":
            seen[name := "/".join(around)] += 1
            names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
            around.pop()
    return names


FRAMEWORK = built_framework("Catch2", Catch2, _list)
