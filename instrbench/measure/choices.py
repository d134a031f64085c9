"""From what a Timer describes, and what the settings add, to a Benchmark."""

import os
import shlex
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from instrbench.errors import MeasurementError
from instrbench.host.project import project_root
from instrbench.host.secrets import Secrets
from instrbench.measure.benchmark import Benchmark, Target, with_number
from instrbench.measure.compiled import c, rust
from instrbench.measure.compiled.code import CompiledCode
from instrbench.measure.program import count as program
from instrbench.measure.program.invocation import Command, Regions, with_regions
from instrbench.measure.python import count as python
from instrbench.measure.python import imports
from instrbench.measure.python.launch import Launch, PythonCode
from instrbench.measure.python.search_path import running_test
from instrbench.results.definition import METHOD, Definition, TaskSpec
from instrbench.results.limit import parse_limits
from instrbench.results.names import matches
from instrbench.settings import Settings
from instrbench.worker import checks
from instrbench.worker.spec import Spec

if TYPE_CHECKING:
    from instrbench.worker.messages import Description

_TARGETS: dict[str, Target[Any]] = {
    "python": python.TARGET,
    "c": c.TARGET,
    "c++": c.TARGET,
    "rust": rust.TARGET,
    "command": program.TARGET,
}


def from_spec(
    spec: Spec, name: str | None = None, home: Path | None = None, settings: Settings | None = None
) -> Benchmark[Any]:
    """The benchmark of a Timer in this process."""
    try:
        cwd = Path.cwd()
    except FileNotFoundError:
        raise MeasurementError("The working directory was deleted. Change to another.") from None
    name, settings = name or spec.name("benchmark"), settings or Settings()
    made = from_description(name, spec.describe(), home or cwd, cwd, settings)
    if not isinstance(made.code, PythonCode):
        return made
    objects = spec.live_objects()
    if taken := imports.taken_from_main(made.code.prologue, made.code.setup, made.code.stmt):
        objects = {**objects, "main": taken}
    return replace(made, code=replace(made.code, objects=objects, test=running_test()))


def from_description(
    name: str,
    given: "Description",
    home: Path,
    cwd: Path,
    settings: Settings,
    suite: Launch | None = None,
) -> Benchmark[Any]:
    """The benchmark of a Timer's description. It is counted once unless that says otherwise."""
    language = given["language"]
    stmt, setup = _tidy(given["stmt"]), _tidy(given["setup"])
    code: object
    if language == "python":
        prologue = "\n".join(map(textwrap.dedent, given["prologue"]))
        if suite and imports.imports_main(prologue, setup, stmt):
            prologue = f"{imports.SUITE_AS_MAIN}\n{prologue}"
        code = PythonCode(stmt, setup, prologue, tuple(given["globals"]), given["heap"], suite)
        code = replace(code, name=name)
    elif language == "command":
        code = Command(given["argv"], given["stdin"], given["cwd"], given["inherit_environ"])
        stmt = shlex.join(_portable(word, home) for word in given["argv"])
    else:
        stmt, setup = ("" if text == "pass" else text for text in (stmt, setup))
        code = CompiledCode(
            given["sources"], given["flags"], given["compiler"], given["compile_commands"]
        )
    if given["cwd"] and language != "command":
        cwd = Path(os.path.realpath(home / given["cwd"]))
    if given["limit"] is not None:
        parse_limits(given["limit"])
    task = TaskSpec(
        given["stmt_name"] if stmt is None else stmt,
        given["setup_name"] if setup is None else setup,
        _tidy(given["global_setup"]) or "",
        given["label"],
        given["sub_label"],
        given["description"],
        given["env"],
        given["num_threads"],
    )
    patterns = (kinds for pattern, kinds in settings.leave_out.items() if matches(pattern, name))
    leave_out = frozenset(given["leave_out"]).union(*patterns)
    fixed, warmup = frozenset(given["fixed"]), given["warmup"]
    if "warmup" not in fixed and settings.warmup is not None:
        fixed, warmup = fixed | {"warmup"}, settings.warmup
    settings = replace(
        settings,
        simulate=checks.simulations([*given["simulate"], *settings.simulate]),
        timeout=given["timeout"] or settings.timeout,
        python_functions=given["python_functions"] or settings.python_functions,
        memory=given["memory"] or settings.memory,
        first_run=given["first_run"] and settings.first_run and "first-run" not in leave_out,
    )
    definition = Definition(
        language=language,
        warmup=warmup,
        rerun_setup=given["rerun_setup"],
        sources=tuple(_portable(source, home) for source in given["sources"]),
        flags=tuple(_portable(flag, home) for flag in given["flags"]),
        environ=given["environ"],
        simulate=settings.simulate,
        params=given["params"],
        function=given["function"],
        code=given["digest"],
        method=METHOD,
    )
    return Benchmark(
        Secrets(settings.pass_environ).out_of_name(name),
        _TARGETS[language],
        code,
        home,
        cwd,
        task,
        definition,
        settings,
        number=given["number"] or 1,
        limit=given["limit"],
        fixed=fixed,
        has_one_setup=not given["rerun_setup"]
        and bool(setup not in ("", "pass") or given["globals"]),
        in_a_row=not (fixed & {"number", "rerun_setup"} or given["has_input"]),
        leave_out=leave_out,
    )


def with_one_result(benchmark: Benchmark[Any], number: int | None) -> Benchmark[Any]:
    """The benchmark without a program's regions, and with exactly `number` runs, if given."""
    return with_regions(with_number(benchmark, number) if number else benchmark, Regions.IGNORED)


def _portable(text: str, home: Path) -> str:
    """Make the paths in `text` relative, so that a definition is the same in every checkout."""
    root = project_root(home)
    if root == root.parent:
        return text
    up = "" if root == home else os.path.relpath(root, home) + "/"
    return text.replace(f"{home}/", "").replace(f"{root}/", up).replace(str(home), ".")


def _tidy(code: str | None) -> str | None:
    return code and textwrap.dedent(code).removeprefix("\n").rstrip()
