"""What `compare` and `bisect` share: their options, and counting one revision."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from instrbench.callgrind.valgrind import find_valgrind
from instrbench.cli.measuring import Measuring, measuring_options
from instrbench.cli.options import Command, gate_options
from instrbench.cli.reporting import Gate
from instrbench.errors import SuiteError
from instrbench.gate.diff import Diff
from instrbench.gate.selection import Selection, covered
from instrbench.host.git import WORKING_TREE, Repository, Revision
from instrbench.host.processes import terminate_as_interrupt
from instrbench.host.project import project_root
from instrbench.measure.benchmark import Benchmark
from instrbench.model.words import some
from instrbench.report import cells
from instrbench.revisions.project import Project, Side
from instrbench.revisions.suite import Suite, find_suite
from instrbench.store.artifact import Artifact


@dataclass(frozen=True)
class Revisions:
    project: Project
    measuring: Measuring
    gate: Gate
    named_suites: tuple[Path, ...]

    @property
    def repository(self) -> Repository:
        return self.project.repository

    def suite_of(self, head: Revision) -> Suite:
        find_valgrind()
        if self.named_suites:
            return find_suite(self.repository, WORKING_TREE, [self.named_suites])
        cwd, paths = self.project.cwd, self.gate.settings.paths
        return find_suite(self.repository, head, [paths] if paths else [[cwd], [project_root(cwd)]])

    def count(self, revision: Revision, suite: Suite, wanted: Selection | None = None) -> Side:
        """Count the head, or with `wanted` those benchmarks in another revision."""
        measuring = self.measuring
        if measuring.profiles:
            folder = measuring.profiles / (revision.commit or "working-tree")[:12]
            measuring = replace(measuring, profiles=folder)

        def count(benchmarks: Sequence[Benchmark[Any]]) -> Artifact:
            if wanted is not None:
                return measuring.count([b for b in benchmarks if wanted(b.name)])
            artifact = measuring.count(measuring.choose(benchmarks))
            if not artifact.partial and not any(map(self._selection(artifact), artifact)):
                raise SuiteError(
                    f"No region matches -k {measuring.keywords!r}. Use one of {some(artifact, 8)}."
                )
            return artifact

        title = self.repository.title(revision.commit) if revision.commit else "the working tree"
        click.echo(f"Counting {cells.printable(title)}", err=True)
        return self.project.count(revision, suite, count, is_head=wanted is None)

    def _selection(self, head: Artifact) -> Selection:
        """What -k selects, and a program that failed before it gave the selected regions."""
        failed = {name for name, stats in head.items() if stats.error is not None}
        return lambda name: name in failed or self.measuring.selected(name)

    def diff(self, base: Side, head: Side, selected: Selection | None = None) -> Diff:
        selected = selected or self._selection(head.artifact)
        result = self.gate.compare(
            base.artifact, head.artifact, covered(selected, head.benchmarks, head.artifact)
        )
        notes = [*base.notes, *head.notes]
        for name, stats in base.artifact.items():
            if stats.error is not None and name in head.artifact and not head.artifact[name].error:
                cause = " ".join(" ".join(stats.error.splitlines()[:2]).split())
                notes.append(f"Why {name} failed in the base: {cells.shorten(cause, 200)}")
        if unbuilt := self.project.unbuilt():
            notes.append(
                f"Neither side had {some(unbuilt, 3)}, which git ignores. If the benchmarks "
                "should use compiled code, give the command that builds it with --build."
            )
        return with_notes(result, *notes)


def with_notes(result: Diff, *notes: str) -> Diff:
    return replace(
        result, notes=tuple(dict.fromkeys([*result.notes, *map(cells.printable, notes)]))
    )


def revision_options(command: Command) -> Command:
    """Adds --build, --suite and the options of counting and gating; passes `revisions`."""

    @click.option(
        "--build",
        metavar="COMMAND",
        help="A shell command that builds each revision in place.  [default: the settings']",
    )
    @click.option(
        "--suite",
        "suites",
        multiple=True,
        type=click.Path(path_type=Path),
        metavar="PATH",
        help="Count this file or folder, as it is in the working tree. Repeatable.",
    )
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
            cwd,
            settings.build if build is None else build,
            folder if folder.is_relative_to(repository.top) else repository.top,
            measuring.settings.timeout,
        )
        # Naming the function is what these commands are for, so only the flag turns that off.
        by_function = click.get_current_context().params["python_functions"] is not False
        measuring = replace(
            measuring, settings=replace(measuring.settings, python_functions=by_function)
        )
        named = tuple(path.resolve() for path in suites)
        with terminate_as_interrupt():
            return command(revisions=Revisions(project, measuring, gate, named), **rest)

    decorated: Command = wrapper
    return decorated
