"""What `compare`, `bisect` and `history --commits` share: their options, and counting revisions."""

import functools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import click

from instrbench.callgrind.valgrind import find_valgrind
from instrbench.cli.measuring import Measuring, measuring_options
from instrbench.cli.options import Command, build_options, gate_options
from instrbench.cli.reporting import Gate
from instrbench.errors import SuiteError
from instrbench.frameworks.pytest.instructions import with_their_counts
from instrbench.gate.diff import Diff
from instrbench.gate.selection import Selection, covered
from instrbench.host.git import WORKING_TREE, Repository, Revision
from instrbench.host.processes import terminate_as_interrupt
from instrbench.host.project import project_root
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Target, narrowed
from instrbench.measure.python.code import PythonCode
from instrbench.model.words import some
from instrbench.passes import python_functions, time
from instrbench.report import cells
from instrbench.revisions.project import Project
from instrbench.revisions.side import Recorder, Side, conclude, pin_notes
from instrbench.revisions.suite import Suite, find_suite
from instrbench.store.artifact import Artifact


class Counted(NamedTuple):
    """A side whose checkout still exists, so that its benchmarks can run again."""

    side: Side
    benchmarks: Sequence[Benchmark[Any]]  # those that were counted, without the settings


@dataclass(frozen=True)
class Revisions:
    project: Project
    measuring: Measuring
    gate: Gate
    named_suites: tuple[Path, ...]
    explains: bool  # whether to divide a count that changed among Python functions
    times: bool  # whether to time the benchmarks whose count changed. `measuring` times none.

    @property
    def repository(self) -> Repository:
        return self.project.repository

    def explaining_all(self) -> "Revisions":
        """The same, with Python functions for the counts that did not change too."""
        settings = replace(self.measuring.settings, python_functions=self.explains)
        return replace(self, measuring=replace(self.measuring, settings=settings))

    def suite_of(self, head: Revision) -> Suite:
        find_valgrind()
        settings, cwd = self.measuring.settings, self.project.search.cwd
        paths = self.named_suites or settings.paths
        searches = [paths] if paths else [[cwd], [project_root(cwd)]]
        holder = WORKING_TREE if self.named_suites else head
        return find_suite(self.repository, holder, searches, settings.framework)

    def count_pair(
        self, base: Revision, head: Revision, suite: Suite, wanted: Selection | None = None
    ) -> tuple[Side, Side]:
        """Count both. Then, while both checkouts exist, run the passes for what changed."""
        with (
            self.counted(head, suite, wanted) as new,
            self.counted(base, suite, wanted or self.measuring.wants) as old,
        ):
            rows = [row for row in self.diff(old.side, new.side).benchmarks if row.delta]
            if self.explains:
                old = self._with_python_functions(old, {row.base_name for row in rows})
                new = self._with_python_functions(new, {row.name for row in rows})
            if self.times:
                return self._with_times(old, new, [(r.base_name or r.name, r.name) for r in rows])
            return old.side, new.side

    def count(self, revision: Revision, suite: Suite, wanted: Selection | None = None) -> Side:
        with self.counted(revision, suite, wanted) as counted:
            return counted.side

    @contextmanager
    def counted(
        self, revision: Revision, suite: Suite, wanted: Selection | None = None
    ) -> Iterator[Counted]:
        """Count the head, or with `wanted` those benchmarks in another revision."""
        recorder = Recorder()
        options = replace(self.measuring.options, record_files=recorder)
        measuring = replace(self.measuring, options=options)
        if measuring.profiles:
            folder = measuring.profiles / (revision.commit or "working-tree")[:12]
            measuring = replace(measuring, profiles=folder)
        title = self.repository.title(revision.commit) if revision.commit else "the working tree"
        click.echo(f"Counting {cells.printable(title)}", err=True)
        with self.project.built(revision, suite, is_head=wanted is None) as built:
            everything = built.benchmarks
            chosen = narrowed(everything, wanted) if wanted else measuring.choose(everything)
            artifact = _whole(measuring.count(chosen))
            if not wanted and artifact and not any(map(self._selection(artifact), artifact)):
                raise SuiteError(
                    f"No region matches -k {measuring.keywords!r}. Use one of {some(artifact, 8)}."
                )
            yield Counted(conclude(built, artifact, recorder.used), with_their_counts(chosen))

    def diff(self, base: Side, head: Side, selected: Selection | None = None) -> Diff:
        selected = selected or self._selection(head.artifact)
        result = self.gate.compare(
            base.artifact, head.artifact, covered(selected, head.benchmarks, head.artifact)
        )
        notes = [*base.notes, *head.notes, *pin_notes(base, head)]
        for name, stats in base.artifact.items():
            if stats.error is not None and name in head.artifact and not head.artifact[name].error:
                cause = " ".join(" ".join(stats.error.splitlines()[:2]).split())
                notes.append(f"Why {name} failed in the base: {cells.shorten(cause, 200)}")
        return with_notes(result, *notes)

    def _selection(self, head: Artifact) -> Selection:
        """What -k selects, and a program that failed before it gave the selected regions."""
        failed = {name for name, stats in head.items() if stats.error is not None}
        return lambda name: name in failed or self.measuring.selected(name)

    def _with_times(
        self, old: Counted, new: Counted, pairs: Sequence[tuple[str, str]]
    ) -> tuple[Side, Side]:
        base, head = (
            time.Counted(self.measuring.ready(each.benchmarks), each.side.artifact)
            for each in (old, new)
        )
        before, after = time.add_times_in_turns(base, head, pairs, self.measuring.options)
        return (
            replace(old.side, artifact=old.side.artifact._with(before)),
            replace(new.side, artifact=new.side.artifact._with(after)),
        )

    def _with_python_functions(self, counted: Counted, names: Collection[str | None]) -> Counted:
        artifact = counted.side.artifact

        def divide(benchmark: Benchmark[Any], options: RunOptions) -> Results:
            results = {name: artifact[name] for name in benchmark.names}
            return python_functions.add(replace(benchmark, python_functions=True), options, results)

        undivided = narrowed(
            counted.benchmarks, lambda name: name in names and not artifact[name].call_tree
        )
        jobs = [
            replace(b, target=Target(divide)) for b in undivided if isinstance(b.code, PythonCode)
        ]
        if not jobs or self.measuring.settings.python_functions:
            return counted
        options = replace(self.measuring.options, repeats=1, passes=())
        once = replace(self.measuring, options=options, profiles=None)
        divided = _whole(once.count(jobs, "Python functions"))
        results = {
            name: replace(stats, environment=artifact[name].environment)
            for name, stats in divided.items()
            if stats.error is None
        }
        side = replace(counted.side, artifact=artifact._with({**artifact, **results}))
        return counted._replace(side=side)


def _whole(artifact: Artifact) -> Artifact:
    if artifact.partial:
        raise KeyboardInterrupt
    return artifact


def with_notes(result: Diff, *notes: str) -> Diff:
    return replace(
        result, notes=tuple(dict.fromkeys([*result.notes, *map(cells.printable, notes)]))
    )


def revision_options(command: Command) -> Command:
    """Adds --build, --suite and the options of counting and gating; passes `revisions`."""

    @build_options
    @measuring_options(suites=True)
    @gate_options("-o", "--output")
    @functools.wraps(command)
    def wrapper(
        build: str | None, suites: Sequence[Path], measuring: Measuring, gate: Gate, **rest: Any
    ) -> Any:
        cwd, settings = Path.cwd(), gate.settings
        repository = Repository.around(cwd)
        folder = settings.file.parent if settings.file else project_root(cwd)
        project = Project(
            repository,
            measuring.search(cwd),
            settings.build if build is None else build,
            folder if folder.is_relative_to(repository.top) else repository.top,
        )
        # Naming the function is what these commands are for, so only the flag turns that off.
        explains = click.get_current_context().params["python_functions"] is not False
        named = tuple(path.resolve() for path in suites)
        untimed = replace(measuring, settings=replace(measuring.settings, time=False))
        revisions = Revisions(project, untimed, gate, named, explains, measuring.settings.time)
        with terminate_as_interrupt():
            return command(revisions=revisions, **rest)

    decorated: Command = wrapper
    return decorated
