"""How a program is started, so that it sees the same in every checkout."""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import IO, Any

from instrbench.errors import MeasurementError
from instrbench.host.files import digest
from instrbench.host.processes import DISCARD, Deadline, Guarded
from instrbench.host.project import project_root
from instrbench.host.secrets import Secrets, passed_variables
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.failures import explain
from instrbench.measure.valgrind import fixed_environment

PADDING = "INSTRBENCH_PADDING"

_PAGE = 4096
_FOLDER_LENGTH = 256


class Regions(Enum):
    """Which results a program with regions gives."""

    BESIDE_WHOLE = auto()  # `name`, and `name/region` for each: in a suite
    IN_PLACE_OF_WHOLE = auto()  # `region` for each: under `exec`
    IGNORED = auto()  # where the caller takes one result


@dataclass(frozen=True)
class Command:
    """The arguments of `Timer.command`."""

    argv: tuple[str, ...]
    stdin: str | bytes | None = None
    cwd: str | None = None
    inherit_environ: bool = False
    regions: Regions = Regions.BESIDE_WHOLE


def with_regions(benchmark: Benchmark[Any], regions: Regions) -> Benchmark[Any]:
    if not isinstance(benchmark.code, Command):
        return benchmark
    return replace(benchmark, code=replace(benchmark.code, regions=regions))


def region_prefix(benchmark: Benchmark[Command]) -> str:
    """What comes before a region's name in that of its result."""
    return f"{benchmark.name}/" if benchmark.code.regions is Regions.BESIDE_WHOLE else ""


@dataclass(frozen=True)
class Invocation:
    """A command that is resolved and ready to start."""

    program: Path
    argv: tuple[str, ...]
    cwd: Path
    environment: dict[str, str]
    stdin: Path
    inherited: dict[str, str]
    facts: dict[str, object]  # what the count depends on that the definition does not hold

    def start(
        self, under: Sequence[str] = (), stderr: int | IO[bytes] = subprocess.PIPE
    ) -> Guarded:
        """Start the program natively, or `under` Valgrind's command. Its output is dropped."""
        with open(self.stdin, "rb") as stdin, open(DISCARD, "wb") as stdout:
            return Guarded(
                [*under, *self.argv],
                env=self.environment,
                cwd=self.cwd,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
            )

    def run(self, deadline: Deadline, under: Sequence[str] = ()) -> None:
        """Run the program to its end. If it fails, raise why."""
        with self.start(under) as program:
            status, printed = program.wait(deadline)
        if status:
            raise MeasurementError(self.explain(status, printed))

    def explain(self, status: int, printed: str = "", log: str = "") -> str:
        """Say why the program ended with this status, with the end of what it `printed`."""
        return explain(status, log, self.storable(printed), f"The program {self.program.name}")

    def storable(self, printed: str) -> str:
        """What the program printed, without padding or the values of inherited variables."""
        printed = printed.replace(self.argv[0], re.sub("/+", "/", self.argv[0]))
        return Secrets(self.inherited).out_of(printed)


def prepare(benchmark: Benchmark[Command], folder: Path) -> Invocation:
    """Check and resolve a command. Input given as bytes is written to `folder`."""
    command, home = benchmark.code, benchmark.home
    cwd = home / (command.cwd or "")
    if not cwd.is_dir():
        raise MeasurementError(
            f"The working directory {command.cwd} is not a folder. Relative paths start at {home}."
        )
    program = _find_program(command.argv[0], home)
    argv = (_steady_path(command.argv[0], program, cwd, home), *command.argv[1:])

    given, environment = benchmark.definition.environ, benchmark.process_environment
    inherited = passed_variables(benchmark.settings.pass_environ)
    if command.inherit_environ:
        inherited = {name: value for name, value in os.environ.items() if name not in given}
        both = {**inherited, **given}
        environment = fixed_environment(both, benchmark.task.num_threads, native=benchmark.native)
        unwanted = {"LC_ALL", "TZ"} - both.keys()
        environment = {name: environment[name] for name in sorted(environment.keys() - unwanted)}

    stdin = _input(command, home, folder)
    facts: dict[str, object] = {"environ": "inherited"} if command.inherit_environ else {}
    if stdin.is_file():
        facts["stdin"] = {"bytes": stdin.stat().st_size, "sha256": digest(stdin)[:12]}
    return Invocation(program, argv, cwd, _padded(argv, environment), stdin, inherited, facts)


def _find_program(name: str, home: Path) -> Path:
    if "/" not in name:
        found = shutil.which(name)
        if found is None:
            remedy = f"Write ./{name} for the one here." if (home / name).is_file() else ""
            raise MeasurementError(
                f"The program {name!r} was not found on PATH. "
                + (remedy or "Install it, or give its path. Give each argument as its own word.")
            )
        program = Path(found).absolute()
    else:
        program = home / name
    if not program.is_file():
        raise MeasurementError(
            f"The program {name} was not found. Build it first; relative paths start at {home}."
        )
    if not os.access(program, os.R_OK | os.X_OK):
        raise MeasurementError(f"The program {name} must be readable and executable: chmod +rx it.")
    if program.stat().st_mode & (stat.S_ISUID | stat.S_ISGID):
        raise MeasurementError(
            f"The program {name} is setuid or setgid, which Valgrind cannot run. Count a copy."
        )
    return program


def _steady_path(name: str, program: Path, cwd: Path, home: Path) -> str:
    """A path to `program` whose length does not depend on where the checkout is."""
    folder, root = program.parent.resolve(), project_root(home.resolve())
    is_local = root != root.parent and folder.is_relative_to(root)
    is_relative = "/" in name and not os.path.isabs(name)
    if (is_local or is_relative) and cwd.resolve().is_relative_to(root):
        return os.path.join(os.path.relpath(folder, cwd.resolve()), program.name)
    if "/" not in name and not is_local:
        return str(program)
    return os.fsdecode(os.fsencode(f"{program.parent}/").ljust(_FOLDER_LENGTH, b"/")) + program.name


def _padded(argv: tuple[str, ...], environment: dict[str, str]) -> dict[str, str]:
    """Add a first variable that fills the arguments and variables up to a whole page.

    They lie at the top of the stack, and string routines take other paths near a page's end. The
    program's path is there twice, the second time for AT_EXECFN.
    """
    rest = {name: value for name, value in environment.items() if name != PADDING}
    strings = [argv[0], *argv, *(f"{name}={value}" for name, value in rest.items())]
    size = sum(len(os.fsencode(text)) + 1 for text in strings)
    return {PADDING: "_" * (-size % _PAGE), **rest}


def _input(command: Command, home: Path, folder: Path) -> Path:
    if isinstance(command.stdin, bytes):
        (folder / "stdin").write_bytes(command.stdin)
        return folder / "stdin"
    if command.stdin is None:
        return Path(os.devnull)
    path = home / command.stdin
    if not (os.path.exists(path) and (path.is_file() or path.is_char_device())):
        raise MeasurementError(
            f"The standard input {command.stdin[:200]!r} is not a file. Relative paths start at "
            f"{home}. In Python, give the input itself as bytes."
        )
    return path
