"""A benchmark binary as a group of benchmarks: finding such files, and asking them for names."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError, SuiteError
from instrbench.frameworks.compiled.harness import Harness
from instrbench.frameworks.search import Search
from instrbench.host.processes import Answer, TimedOut
from instrbench.host.scratch import temporary_folder
from instrbench.host.words import some
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.failures import explain
from instrbench.measure.program import count as program
from instrbench.measure.program.invocation import Command, prepare
from instrbench.results.definition import METHOD, Definition, TaskSpec
from instrbench.settings import Settings

_NOT_THE_PROJECTS = ("node_modules", "site-packages", "__pycache__", "CMakeFiles", "_deps")
_FOREIGN_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG", ".cargo-checksum.json", "conda-meta")


@dataclass(frozen=True)
class Binary:
    """The `code` of a group."""

    command: Command  # without arguments
    variables: Mapping[str, str]  # that its tool would set. They hold paths, so no result has them.
    harness: Harness
    listed: tuple[str, ...]  # the names that it prints, in the order in which it runs them
    printed_as: Mapping[str, str]  # by the name of the result
    compiler: str | None = None


def files_under(folder: Path) -> Iterator[Path]:
    """The outermost first, and none in hidden folders, caches or other people's code."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _NOT_THE_PROJECTS)
            and not any(os.path.exists(Path(parent, name, mark)) for mark in _FOREIGN_MARKS)
        )
        yield from (Path(parent, name) for name in sorted(files))


def as_command(
    name: str,
    path: Path,
    home: Path,
    cwd: Path,
    settings: Settings,
    environ: Mapping[str, str] | None = None,
) -> Benchmark[Command]:
    """The binary as a plain program, which is all that is known before it has listed its names."""
    command, task = Command((str(path),), cwd=str(cwd)), TaskSpec(name, "")
    made = Definition("command", environ=environ or {}, simulate=settings.simulate, method=METHOD)
    return Benchmark(name, program.TARGET, command, home, cwd, task, made, settings)


def with_arguments(benchmark: Benchmark[Command], *words: str) -> Benchmark[Command]:
    return replace(benchmark, code=replace(benchmark.code, argv=(*benchmark.code.argv, *words)))


def as_program(group: Benchmark[Binary]) -> Benchmark[Command]:
    """The group's binary, with the group's settings."""
    environ = {**group.code.variables, **group.definition.environ}
    definition = replace(group.definition, environ=environ)
    general: Benchmark[Any] = group
    return replace(general, target=program.TARGET, code=group.code.command, definition=definition)


def ask(benchmark: Benchmark[Command], search: Search, *words: str) -> Answer:
    """Run the binary without Valgrind, but with the variables that it will be counted with."""
    asked, deadline = with_arguments(benchmark, *words), search.deadline()
    with temporary_folder() as folder:
        try:
            how = prepare(asked, folder)
            with how.start(output=folder / "output") as guarded:
                status, errors = guarded.wait(deadline)
        except TimedOut:
            raise SuiteError(
                f"{benchmark.name} timed out while it listed its benchmarks. Raise `timeout`."
            ) from None
        except (MeasurementError, OSError) as error:
            raise SuiteError(f"{benchmark.name} cannot be started. {error}") from None
        return Answer(status, os.fsdecode((folder / "output").read_bytes()), how.storable(errors))


def listing(benchmark: Benchmark[Command], answer: Answer) -> list[str]:
    """The lines of an answer, which must have been a success."""
    if answer.status:
        cause = explain(answer.status, "", answer.errors or answer.output, "It")
        raise SuiteError(
            f"{benchmark.name} cannot list its benchmarks. It must run from {benchmark.cwd}, "
            f"with no variables of yours but those in the `pass-environ` setting. {cause}"
        )
    return [line for line in answer.output.split("\n") if line]


def named_apart(groups: Sequence[Benchmark[Binary]], search: Search) -> list[Benchmark[Binary]]:
    """The groups that have members. A name that two binaries print gets each one's before it."""
    counted = Counter(name for group in groups for name in set(group.code.listed))
    if shared := [repr(name) for name in counted if counted[name] > 1]:
        search.announce(f"Several binaries have {some(shared)}, so each is named `binary:name`.")
    named = []
    for group in groups:
        printed_as = {
            f"{group.name}:{name}" if counted[name] > 1 else name: name
            for name in group.code.listed
        }
        code = replace(group.code, printed_as=printed_as)
        named += [replace(group, code=code, members=tuple(printed_as))] if printed_as else []
    return named
