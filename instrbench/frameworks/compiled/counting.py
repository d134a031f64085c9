"""Running a benchmark binary under Callgrind, and making a result of each timed loop.

As many benchmarks as possible share one run. One that crashes or times out fails alone: the
binary is started again for those after it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError
from instrbench.frameworks.compiled.binary import Binary, as_program, with_arguments
from instrbench.frameworks.compiled.harness import Failed, Harness, Outcome, Skipped, Timed
from instrbench.frameworks.compiled.memory import track_binary
from instrbench.frameworks.compiled.recording import Recording, Transcript
from instrbench.frameworks.compiled.timing import stopwatch
from instrbench.host.processes import DISCARD, Deadline
from instrbench.host.project import project_roots
from instrbench.host.scratch import temporary_folder
from instrbench.measure.benchmark import (
    Benchmark,
    Results,
    RunOptions,
    Target,
    make_result,
    skip_lines,
)
from instrbench.measure.calls import stands_out, without_binding
from instrbench.measure.detail import plain_file, plain_symbol, without_callers
from instrbench.measure.program.count import program_environment
from instrbench.measure.program.invocation import prepare
from instrbench.measure.program.run import Starter, log_pipe
from instrbench.results.costs import Costs
from instrbench.results.definition import TaskSpec
from instrbench.results.reader.parser import Lines, Parser
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded

_TWICE = "The binary has two benchmarks of this name. Give each a name of its own."
_ZEROED = "Its timed loop zeroes Callgrind's counts with a client request of its own. Remove that."
_USED_UP = (
    "The counted run does a small part of the first run's work. If the warm-up uses up its input "
    "or fills a cache, renew that before the loop. To count the warm path, set `first-run = false`."
)
_NOT_RUN = (
    "The binary lists it, but did not report on it. Its main() must pass its arguments on to the "
    "framework, and leave the filter and the reporters to them."
)


@dataclass(frozen=True)
class Found:
    """What became of one benchmark, and the run in which it did."""

    name: str  # as the binary prints it
    outcome: Outcome
    recording: Recording = field(default_factory=lambda: Recording(b""))
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class _DeadlineOfEach(Deadline):
    """Starts afresh whenever the binary moves on to another benchmark."""

    transcript: Transcript = field(kw_only=True)

    def check(self) -> None:
        Deadline(self.seconds, self.cancelled, self.subject, self.transcript.progressed).check()


def group(
    command: Benchmark[Any],
    harness: Harness,
    listed: Sequence[str],
    compiler: str | None = None,
) -> Benchmark[Binary]:
    """A binary that has listed its names. `named_apart` then makes them its members."""
    code = Binary(command.code, command.definition.environ, harness, tuple(listed), {}, compiler)
    definition = replace(command.definition, environ={})
    return replace(command, target=TARGET, code=code, definition=definition)


def count(benchmark: Benchmark[Binary], options: RunOptions) -> Results:
    names = {benchmark.code.printed_as[name]: name for name in benchmark.members}
    results: Results = {}
    skipped: dict[str, str] = {}
    reader = _Reader()
    for found in find_loops(benchmark, options):
        name = names[found.name]
        if isinstance(found.outcome, Skipped):
            skipped[name] = found.outcome.reason
        else:
            member = replace(benchmark, task=TaskSpec(name, ""))
            results[name] = _result(member, options, found, reader)
    for line in skip_lines(skipped):
        options.announce(line)
    return results


TARGET = Target(count, time=stopwatch, memory=track_binary)


def find_loops(benchmark: Benchmark[Binary], options: RunOptions) -> Iterator[Found]:
    """Run the binary until each of the group's members has an outcome."""
    binary = benchmark.code
    listed, waiting = Counter(binary.listed), []
    for name in map(binary.printed_as.__getitem__, benchmark.members):
        if reason := _TWICE if listed[name] > 1 else binary.harness.refusal(name):
            yield Found(name, Failed(reason))
        else:
            waiting.append(name)
    for names in binary.harness.batches(waiting):
        while names:
            settled = _run(benchmark, options, names)
            yield from settled.values()
            names = [name for name in names if name not in settled]


def _run(
    benchmark: Benchmark[Binary], options: RunOptions, names: Sequence[str]
) -> dict[str, Found]:
    """One run, which settles at least one of the names."""
    harness, recording = benchmark.code.harness, Recording(benchmark.code.harness.boundary)
    deadline = _DeadlineOfEach(
        benchmark.settings.timeout, options.cancelled, transcript=recording.log
    )
    failure, warnings = None, tuple[str, ...]()
    with temporary_folder() as folder:
        pipe = log_pipe(folder)
        command = with_arguments(as_program(benchmark), *harness.arguments(names, pipe))
        runner = Starter(command, options, prepare(command, folder), deadline)
        output = pipe if harness.prints_to_stdout else DISCARD
        try:
            warnings = runner.record(folder, recording, harness.options(names), output)
        except MeasurementError as error:
            if options.cancelled.is_set():
                raise
            failure = str(error)
    options.record(benchmark, [runner.invocation.program, *recording.log.objects])
    report = harness.read(names, recording.log.printed, recording.cuts)
    outcomes = {
        name: report.outcomes[name]
        for name in names
        if name in report.outcomes and recording.is_whole(report.ends[name])
    }
    if failure and report.running and report.running in names:
        outcomes[report.running] = Failed(failure)
    elif not failure or not outcomes:
        outcomes = dict.fromkeys(names, Failed(failure or _NOT_RUN)) | outcomes
    return {name: Found(name, outcome, recording, warnings) for name, outcome in outcomes.items()}


class _Reader:
    """Reads many small profiles of one program, which have most of their lines in common."""

    def __init__(self) -> None:
        self._parser = Parser[str]()

    def costs(self, profile: bytes) -> Costs:
        self._parser.parse(Lines("its profile", [profile]), lambda _: "")
        tally = self._parser.tallies.pop("")
        return without_callers(tally.costs()).renamed(plain_symbol, plain_file)


def _result(
    benchmark: Benchmark[Binary], options: RunOptions, found: Found, reader: _Reader
) -> CallgrindStats:
    binary, timed = benchmark.code, found.outcome
    environment = replace(program_environment([found.recording.log]), compiler=binary.compiler)
    if not isinstance(timed, Timed):
        return benchmark.result(error=timed.reason, environment=environment)
    profile = found.recording.profile(timed.cuts)
    costs = reader.costs(profile)
    is_zeroed = any(cut.is_zeroed for cut in timed.cuts)
    if doubt := _ZEROED if is_zeroed else binary.harness.doubt(costs):
        return benchmark.result(error=doubt, environment=environment)
    first_run = _first_run(benchmark, found.recording, timed, costs.total, reader)
    definition = replace(benchmark.definition, warmup=timed.warmup)
    return make_result(
        replace(benchmark, number=timed.iterations, definition=definition),
        options,
        costs,
        environment,
        roots=project_roots(benchmark.home, Path(binary.command.argv[0]).resolve().parent),
        warnings=[
            *found.warnings,
            *(Coded("lazy-value", w) for w in binary.harness.warnings(costs)),
            *([Coded("used-up", _USED_UP)] if first_run else []),
        ],
        profile=profile,
        first_run=first_run,
        repeated=found.recording.rep_turns(timed.cuts) or None,
    )


def _first_run(
    benchmark: Benchmark[Binary], recording: Recording, timed: Timed, total: int, reader: _Reader
) -> int | None:
    """What the warm-up did beyond the later runs of its loop, with one run's own work."""
    counted = total / timed.iterations

    def first(whole_loop: int) -> int:
        return round(whole_loop - total + counted)

    if not benchmark.settings.first_run or not timed.first_cuts:
        return None
    if not stands_out(benchmark, first(recording.instructions(timed.first_cuts)), counted):
        return None
    found = first(without_binding(reader.costs(recording.profile(timed.first_cuts))))
    return found if stands_out(benchmark, found, counted) else None
