"""Counting an existing program: as a whole, inside one function, or region by region."""

import os
import re
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import source_from_cache
from pathlib import Path

from instrbench.errors import InstrbenchError, MeasurementError
from instrbench.host.files import is_elf
from instrbench.host.git import listed
from instrbench.host.processes import leaving_no_valgrinds, run_tool
from instrbench.host.project import project_root, project_roots
from instrbench.host.scratch import built_library, is_temporary, temporary_folder
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Target, make_result
from instrbench.measure.detail import plain_file, plain_symbol, without_callers
from instrbench.measure.program.function import count_inside
from instrbench.measure.program.invocation import Command, Regions, prepare, region_prefix
from instrbench.measure.program.native import stopwatch, trace, track_command
from instrbench.measure.program.regions import Log, RegionCost, RegionTotals
from instrbench.measure.program.run import Starter
from instrbench.measure.valgrind import find_valgrind, machine_environment
from instrbench.results.costs import Costs
from instrbench.results.environment import Environment
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded, without

_SHARED_REGION = Coded(
    "shared-region",
    "Several threads enter regions. A region counts all the threads of its process, so it may hold "
    "work that another did meanwhile. --function counts each thread by itself.",
)
_SCRIPT_SUFFIXES = (
    *(".py", ".pyc", ".sh", ".bash", ".pl", ".pm", ".rb", ".lua", ".php", ".jar", ".class"),
    *(".js", ".mjs", ".cjs", ".wasm", ".awk", ".tcl", ".R", ".jl"),
)
# SYSCALL[71,1](257) sys_openat ( 4294967196, 0x40290b1(/src/tool/__init__.py), 524288 ) --> ...
_OPENED = re.compile(rb"sys_open\w* \( (?:\d+, )?0x\w+\((.*)\), ")


def count(benchmark: Benchmark[Command], options: RunOptions) -> Results:
    with temporary_folder() as folder:
        deadline = options.deadline(benchmark.settings.timeout, "The program")
        starter = Starter(benchmark, options, prepare(benchmark, folder), deadline)
        _compile_bytecode(starter.invocation.program, benchmark.home)
        runs = _make_runs(starter)
        _record_scripts(starter)
    meant = ("child-left-out",) if "processes" in benchmark.leave_out else ()
    warnings = list(without(meant, (warning for run in runs for warning in run.warnings)))
    environment = _environment([run.log for run in runs])
    is_beside = benchmark.code.regions is Regions.BESIDE_WHOLE
    costs = defaultdict(list)
    for run in runs:
        for name, cost in run.regions().items():
            costs[region_prefix(benchmark) + name].append(cost)
    if problem := next((run.problem for run in runs if run.problem), None):
        if not is_beside:
            raise MeasurementError(problem)
        costs.clear()
        warnings.append(
            Coded("unbalanced-regions", f"Only the whole program is counted. {problem}")
        )
    if is_beside or not costs:
        costs[benchmark.name] = [run.whole() for run in runs]
    return {name: _result(starter, each, environment, warnings) for name, each in costs.items()}


# A missing program fails its own benchmark and no other, so there is nothing to check beforehand.
TARGET = Target(count, time=stopwatch, memory=track_command, trace=trace)


def _compile_bytecode(program: Path, home: Path) -> None:
    """Compile the project for a Python program, so that its count is the same after an edit."""
    is_python, root = program.name.startswith("python"), project_root(home)
    is_script = program.parent == Path(sysconfig.get_path("scripts")) and not is_elf(program)
    if (is_python or is_script) and not is_temporary(root):  # `compare` compiles its own copies.
        python = program if is_python else sys.executable
        with suppress(InstrbenchError):  # Outside git, the project's files are not known.
            names = "\n".join(listed(root, "ls-files", "-co", "--exclude-standard", "*.py"))
            run_tool(python, "-Im", "compileall", "-qq", "-i-", cwd=root, stdin=names)


def _make_runs(starter: Starter) -> list[RegionTotals]:
    benchmark = starter.benchmark
    for _ in range(benchmark.definition.warmup):
        starter.run()
    if benchmark.definition.function is not None:
        return count_inside(starter, benchmark.definition.function, benchmark.number)
    by_region = benchmark.code.regions is not Regions.IGNORED
    return [starter.run(by_region=by_region) for _ in range(benchmark.number)]


def _environment(logs: Sequence[Log]) -> Environment:
    """The machine's environment. A static program sees the real CPUs, so those are recorded."""
    library = built_library("steady")
    if library and all(os.path.realpath(library) in log.objects for log in logs):
        return machine_environment()
    return replace(
        machine_environment(), cpus=f"{len(os.sched_getaffinity(0))} of {os.cpu_count()}"
    )


def _result(
    starter: Starter, runs: Sequence[RegionCost], environment: Environment, warnings: list[str]
) -> CallgrindStats:
    benchmark, invocation = starter.benchmark, starter.invocation
    costs = without_callers(Costs.sum(run.costs for run in runs))
    entries = sum(run.entries for run in runs)
    if any(run.threads > 1 for run in runs):
        warnings = [*warnings, _SHARED_REGION]
    return make_result(
        benchmark,
        starter.options,
        costs.renamed(plain_symbol, plain_file),
        environment,
        roots=project_roots(benchmark.home, invocation.program.resolve().parent),
        warnings=warnings,
        profile=b"".join(run.profile for run in runs),
        repeated=sum(run.rep_turns for run in runs) or None,
        facts=invocation.facts | ({"entries": entries} if entries else {}),
    )


def _record_scripts(starter: Starter) -> None:
    """Record the scripts that the program reads, for `compare`. Skip the project's own binaries.

    A profile of `python -m tool` shows only the interpreter, but `compare` must know whose `tool`
    ran. So the program runs once more, uncounted, while Valgrind lists its system calls.
    """
    benchmark, program = starter.benchmark, starter.invocation.program.resolve()
    is_own = program.is_relative_to(project_root(benchmark.home))
    if starter.options.record_files and not (is_own and is_elf(program)):
        starter.options.record(benchmark, [program, *_scripts_read(starter)])


def _scripts_read(starter: Starter) -> set[Path]:
    invocation = starter.invocation
    with temporary_folder() as folder, leaving_no_valgrinds(folder):
        tracing = "--instr-atstart=no", "--trace-syscalls=yes"
        with invocation.start([*find_valgrind().command(folder), *tracing]) as program:
            program.wait(starter.deadline)
        # A script that ends in `exec` is only known from the arguments: the log starts afresh.
        names = set(invocation.argv)
        for log in folder.glob("log.*"):
            with log.open("rb") as lines:
                names.update(os.fsdecode(found[1]) for found in map(_OPENED.search, lines) if found)
    files = (invocation.cwd / _source(name) for name in names if name.endswith(_SCRIPT_SUFFIXES))
    return {file for file in files if os.path.isfile(file)}


def _source(name: str) -> str:
    """The source of a .pyc file, which is all that Python reads of an unchanged module."""
    with suppress(ValueError):
        return source_from_cache(name) if name.endswith(".pyc") else name
    return name
