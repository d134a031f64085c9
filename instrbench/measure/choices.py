"""From what a Timer describes, and what the settings add, to a Benchmark."""

import os
import shlex
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from instrbench.define import NEWEST, checks
from instrbench.define.spec import Spec
from instrbench.errors import MeasurementError
from instrbench.host.project import project_root
from instrbench.measure.benchmark import Benchmark, Target
from instrbench.measure.compiled import c, rust
from instrbench.measure.compiled.code import CompiledCode
from instrbench.measure.program import count as program
from instrbench.measure.program.invocation import Command
from instrbench.measure.python import count as python
from instrbench.measure.python import main_module
from instrbench.measure.python.code import PythonCode
from instrbench.measure.python.launch import Launch
from instrbench.measure.python.under_pytest import running_test
from instrbench.model.definition import Definition, TaskSpec
from instrbench.model.limit import parse_limits
from instrbench.settings import Settings

if TYPE_CHECKING:
    from instrbench.define.shapes import Description

_TARGETS: dict[str, Target[Any]] = {
    "python": python.TARGET,
    "c": c.TARGET,
    "c++": c.TARGET,
    "rust": rust.TARGET,
    "command": program.TARGET,
}


def from_spec(spec: Spec, name: str | None = None, home: Path | None = None) -> Benchmark[Any]:
    """The benchmark of a Timer in this process."""
    try:
        cwd = Path.cwd()
    except FileNotFoundError:
        raise MeasurementError("The working directory was deleted. Change to another.") from None
    made = from_description(name or spec.name("benchmark"), spec.describe(), home or cwd, cwd)
    if not isinstance(made.code, PythonCode):
        return made
    objects = spec.live_objects()
    if taken := main_module.taken_from_main(made.code.prologue, made.code.setup, made.code.stmt):
        objects = {**objects, "main": taken}
    return replace(made, code=replace(made.code, objects=objects, test=running_test()))


def from_description(
    name: str, given: "Description", home: Path, cwd: Path, suite: Launch | None = None
) -> Benchmark[Any]:
    """The benchmark of a Timer's description. It is counted once unless that says otherwise."""
    language = given["language"]
    stmt, setup = _tidy(given["stmt"]), _tidy(given["setup"])
    code: object
    if language == "python":
        prologue = "\n".join(map(textwrap.dedent, given["prologue"]))
        if suite and main_module.imports_main(prologue, setup, stmt):
            prologue = f"{main_module.SUITE_AS_MAIN}\n{prologue}"
        code = PythonCode(stmt, setup, prologue, tuple(given["globals"]), given["heap"], suite)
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
    definition = Definition(
        language=language,
        warmup=given["warmup"],
        rerun_setup=given["rerun_setup"],
        sources=tuple(_portable(source, home) for source in given["sources"]),
        flags=tuple(_portable(flag, home) for flag in given["flags"]),
        environ=given["environ"],
        simulate=given["simulate"],
        params=given["params"],
        function=given["function"],
        code=given["digest"],
        method=given["method"] or NEWEST,
    )
    return Benchmark(
        name,
        _TARGETS[language],
        code,
        home,
        cwd,
        task,
        definition,
        number=given["number"] or 1,
        limit=given["limit"],
        timeout=given["timeout"],
        python_functions=bool(given["python_functions"]),
        memory=given["memory"],
        keeps_method=given["method"] is not None,
        first_run=given["first_run"],
        exact_warmup=given["exact_warmup"],
    )


def with_settings(
    benchmark: Benchmark[Any], settings: Settings, stored_method: int | None = None
) -> Benchmark[Any]:
    """`benchmark` with what the settings, or the flags that replace them, add to it.

    Unless it or they name a method, it takes that of its stored baseline.
    """
    method = benchmark.definition.method
    if not benchmark.keeps_method:
        method = settings.method or stored_method or NEWEST
    simulate = checks.simulations([*benchmark.definition.simulate, *settings.simulate])
    return replace(
        benchmark,
        definition=replace(benchmark.definition, simulate=simulate, method=method),
        first_run=benchmark.first_run and settings.first_run,
        timeout=benchmark.timeout or settings.timeout,
        pass_environ=settings.pass_environ,
        python_functions=benchmark.python_functions or settings.python_functions,
        memory=benchmark.memory or settings.memory,
    )


def _portable(text: str, home: Path) -> str:
    """With relative paths, so that a definition reads the same in every checkout."""
    root = project_root(home)
    if root == root.parent:
        return text
    up = "" if root == home else os.path.relpath(root, home) + "/"
    return text.replace(f"{home}/", "").replace(f"{root}/", up).replace(str(home), ".")


def _tidy(code: str | None) -> str | None:
    return code and textwrap.dedent(code).removeprefix("\n").rstrip()
