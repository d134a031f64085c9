"""Counting a Python statement or callable."""

import ast
import marshal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from instrbench.errors import MeasurementError
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.environment import machine_environment, python_name
from instrbench.measure.forkserver import pool
from instrbench.measure.forkserver.results import make_result
from instrbench.measure.forkserver.server import Outcome, raise_if_unfinished
from instrbench.measure.python import launch as launching
from instrbench.measure.python import search_path
from instrbench.measure.python.launch import Launch, read_report
from instrbench.measure.python.packages import package_versions
from instrbench.model.stats import CallgrindStats
from instrbench.passes.python_functions import read_call_tree
from instrbench.worker.module_state import settings_of


def check(benchmark: Benchmark) -> None:
    launching.check_extension()


def count(benchmark: Benchmark) -> CallgrindStats:
    prologue = benchmark.prologue
    if _uses_torch_unbound(benchmark):
        prologue = f"import torch\n{prologue}"
    launch, payload, warnings = (
        (benchmark.suite, None, []) if benchmark.suite else _ship(benchmark, prologue)
    )
    job: dict[str, Any] = {
        "name": benchmark.name if benchmark.suite else None,
        "stmt": benchmark.stmt,
        "setup": benchmark.setup,
        "prologue": prologue,
        "payload": payload,
        "rerun_setup": benchmark.definition.rerun_setup,
        "restores": benchmark.definition.rerun_setup and benchmark.stmt is None,
        "recursion_limit": None if benchmark.suite else sys.getrecursionlimit(),
        "warnings": [],
        "heap": benchmark.heap,
        "awaits": False,
        "hooked": False,
    }
    with _run(benchmark, launch, job) as (outcome, report):
        environment = replace(
            machine_environment(benchmark.home),
            python=python_name(),
            heap=report["heap"],
            extension_compiler=report["compiler"],
            packages=package_versions(report["modules"], launch.path),
        )
        roots = [*launch.projects, *search_path.site_folders()]
        warnings += [*report["warnings"], *_changed_modules(report["values"])]
        result = make_result(benchmark, outcome, environment, roots, warnings)
    return _with_functions(benchmark, launch, job, result) if benchmark.python_functions else result


def _with_functions(
    benchmark: Benchmark, launch: Launch, job: dict[str, Any], result: CallgrindStats
) -> CallgrindStats:
    try:
        with _run(benchmark, launch, job | {"hooked": True}) as (outcome, report):
            tree, warnings = read_call_tree(benchmark, launch, outcome.profile, report)
    except MeasurementError as error:
        tree = None
        warnings = [
            "The count is right, but it could not be divided among Python functions: in that "
            f"second run, where calls use more stack, {str(error).splitlines()[0]}"
        ]
    return replace(result, call_tree=tree, warnings=(*result.warnings, *warnings))


@contextmanager
def _run(
    benchmark: Benchmark, launch: Launch, job: dict[str, Any]
) -> Iterator[tuple[Outcome, dict[str, Any]]]:
    """Run `job`, again where the worker finds that it must, and update it with what was learnt."""
    was_cold = False
    while True:
        with (
            pool.borrow(launch, benchmark, partial(launching.start, launch, benchmark)) as server,
            server.run(benchmark, {"job": marshal.dumps(job, 2)}) as outcome,
        ):
            report = read_report(outcome.folder) or {}
            if any(job[name] != value for name, value in report.get("again", {}).items()):
                job |= report["again"]
                continue
            if "error" in report:
                raise MeasurementError(launch.aliases.reveal(report["error"]))
            raise_if_unfinished(outcome, reported=bool(report))
            if report["cold"] and not was_cold:
                was_cold = True
                continue
            at_start = read_report(server.folder) or {}
            report["modules"] += at_start.get("modules", [])
            report["values"] = at_start.get("values", {})
            yield outcome, report
            return


def _ship(benchmark: Benchmark, prologue: str) -> tuple[Launch, bytes | None, list[str]]:
    """The worker for a Timer of this process, its live objects as bytes, and warnings."""
    imports = [*_leading_imports(prologue), *_leading_imports(benchmark.setup or "")]
    files: list[str | None] = []
    homes: list[str | None] = []
    if benchmark.parts:
        from instrbench.measure.python import shipping

        contents = shipping.survey(benchmark.parts)
        imports += sorted(contents.modules)
        files = [getattr(sys.modules.get(name), "__file__", None) for name in contents.modules]
        homes = [getattr(module, "__file__", None) for module in contents.copied]
    folders = [search_path.real(file).parent for file in homes if file]
    needed = {search_path.package_root(search_path.real(file).parent) for file in files if file}
    needed |= search_path.providers(_all_imports(f"{prologue}\n{benchmark.setup or ''}"))
    launch = Launch(
        home=folders[0] if folders else search_path.real(benchmark.home),
        path=tuple(search_path.for_shipment(folders, needed)),
        packages=tuple(search_path.editable_packages().items()),
        # The standard library is imported in the child, so that more Timers share a worker.
        imports=tuple(dict.fromkeys(filter(_is_worth_a_worker, imports))),
    )
    if not benchmark.parts:
        return launch, None, []
    return (
        launch,
        shipping.pack(benchmark.parts, contents, launch.aliases.hide),
        [*contents.warnings],
    )


def _changed_modules(fresh: dict[str, dict[str, str]]) -> Iterator[str]:
    """Warnings about the user's modules that are not here as the worker's import left them."""
    for name, values in fresh.items():
        file = getattr(sys.modules.get(name), "__file__", None)
        if not file or search_path.is_installed(search_path.real(file)):
            continue
        here = settings_of(sys.modules[name])
        for key in [key for key in values if here.get(key, values[key]) != values[key]][:3]:
            yield (
                f"`{name}.{key}` is {here[key]} in this process, but was counted as {values[key]}: "
                "the worker imports modules afresh. Make the change in `setup`."
            )


def _is_worth_a_worker(module: str) -> bool:
    return module.partition(".")[0] not in sys.stdlib_module_names


def _leading_imports(code: str) -> Iterator[str]:
    """The modules that `code` imports before it does anything else."""
    with suppress(SyntaxError, ValueError):
        for node in ast.parse(code).body:
            if not (modules := _imported(node)):
                return
            yield from modules


def _all_imports(code: str) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(code)):
            yield from _imported(node)


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _uses_torch_unbound(benchmark: Benchmark) -> bool:
    """PyTorch's Timer needs no `import torch`. It is slow, so ours does it only if it has to."""
    code = f"{benchmark.prologue}\n{benchmark.setup or ''}\n{benchmark.stmt or ''}"
    if "torch" not in code or "torch" in benchmark.variables:
        return False
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError):
        return False
    uses = [node.ctx for node in nodes if isinstance(node, ast.Name) and node.id == "torch"]
    bound = [node.asname or node.name for node in nodes if isinstance(node, ast.alias)]
    bound += [node.arg for node in nodes if isinstance(node, ast.arg)]
    only_read = all(isinstance(use, ast.Load) for use in uses)
    return bool(uses) and only_read and "torch" not in (name.split(".")[0] for name in bound)
