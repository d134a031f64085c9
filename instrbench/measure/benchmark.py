"""Benchmark: a Timer with every choice made, ready to be counted."""

from __future__ import annotations

import os
import shlex
import textwrap
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from instrbench.callgrind.valgrind import fixed_environment
from instrbench.errors import MeasurementError
from instrbench.measure.environment import project_root
from instrbench.model.definition import Definition, TaskSpec
from instrbench.model.limit import parse_limits
from instrbench.model.stats import CallgrindStats

if TYPE_CHECKING:
    from instrbench.define.timer import Timer
    from instrbench.measure.python.launch import Launch


@dataclass(frozen=True)
class Command:
    """The arguments of `Timer.command`."""

    argv: tuple[str, ...]
    function: str | None = None
    stdin: str | bytes | None = None
    cwd: str | None = None
    inherit_environ: bool = False


@dataclass(frozen=True)
class Benchmark:
    name: str
    home: Path  # where relative paths start: the suite's folder, else the working directory
    task: TaskSpec
    definition: Definition
    number: int
    stmt: str | None  # None for a callable
    setup: str | None
    sources: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    compiler: str | None = None
    command: Command | None = None
    heap: str = "fresh"
    python_functions: bool = False
    limit: str | None = None
    timeout: float | None = None
    variables: tuple[str, ...] = ()  # the names in `globals`
    prologue: str = ""  # CopyIfCallgrind's set-ups
    suite: Launch | None = None  # the worker that has this benchmark's live objects...
    parts: Mapping[str, Any] = field(default_factory=dict)  # ...or else the objects, to ship
    collect_baseline: bool = True
    retain: bool = False  # keep the profile's text
    full_detail: bool = False  # keep every line and call
    cancelled: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def of_timer(cls, timer: Timer, **choices: Any) -> Benchmark:
        """The benchmark of a Timer in this process. `choices` replace fields."""
        try:
            home = Path.cwd()
        except FileNotFoundError:
            raise MeasurementError(
                "The working directory was deleted. Change to another."
            ) from None
        made = cls.described(timer._name("benchmark"), timer._describe(), home)
        return replace(made, parts=timer._parts(), **choices)

    @classmethod
    def described(cls, name: str, given: Mapping[str, Any], home: Path) -> Benchmark:
        """The benchmark of a Timer's description. It is counted once unless that says otherwise."""
        language = given["language"]
        stmt, setup = _tidy(given["stmt"]), _tidy(given["setup"])
        if language != "python":
            stmt, setup = ("" if code == "pass" else code for code in (stmt, setup))
        command = given["command"] and Command(**given["command"])
        if given["limit"] is not None:
            parse_limits(given["limit"])

        # A definition reads the same in every checkout.
        root = project_root(home)
        up = "" if root == home else os.path.relpath(root, home) + "/"

        def portable(text: str) -> str:
            if root == root.parent:
                return text
            return text.replace(f"{home}/", "").replace(f"{root}/", up).replace(str(home), ".")

        shown = shlex.join(map(portable, command.argv)) if command else stmt
        tags = ("label", "sub_label", "description", "env", "num_threads")
        return cls(
            name=name,
            home=home,
            task=TaskSpec(
                given["stmt_name"] if shown is None else shown,
                given["setup_name"] if setup is None else setup,
                _tidy(given["global_setup"]) or "",
                *(given[key] for key in tags),
            ),
            definition=Definition(
                language=language,
                sources=tuple(map(portable, given["sources"])),
                flags=tuple(map(portable, given["flags"])),
                function=command.function if command else None,
                code=given.get("code"),
                **{k: given[k] for k in ("warmup", "rerun_setup", "environ", "simulate", "params")},
            ),
            number=given["number"] or 1,
            stmt=stmt,
            setup=setup,
            command=command,
            variables=tuple(given["globals"]),
            prologue="\n".join(map(textwrap.dedent, given["prologue"])),
            **{k: given[k] for k in ("sources", "flags", "compiler", "heap", "python_functions")},
            **{k: given[k] for k in ("limit", "timeout")},
        )

    @property
    def process_environment(self) -> dict[str, str]:
        """All the variables of the measured process."""
        return fixed_environment(self.definition.environ, self.task.num_threads)

    def result(self, **fields: Any) -> CallgrindStats:
        """A result that holds this benchmark's definition."""
        return CallgrindStats(
            self.task, self.number, definition=self.definition, limit=self.limit, **fields
        )


def _tidy(code: str | None) -> str | None:
    return code and textwrap.dedent(code).removeprefix("\n").rstrip()
