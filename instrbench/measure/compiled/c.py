"""Counting a statement in C or C++.

A benchmark is normally a library, which a child of one started server loads. It is a program of its
own where loading could change its meaning. Both are linked from the same object code.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host.processes import available_cores
from instrbench.host.tools import run_tool
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Stopwatch, Target
from instrbench.measure.compiled.code import LANGUAGES, CompiledCode, language_of
from instrbench.measure.compiled.database import flag_facts, with_compile_commands
from instrbench.measure.compiled.declarations import declared_names
from instrbench.measure.compiled.harness import (
    DEFAULT_FLAGS,
    PREBUILT,
    build_loader,
    compile_harness,
    run_library,
    run_program,
)
from instrbench.measure.environment import machine_environment
from instrbench.measure.forkserver.results import job_result
from instrbench.measure.forkserver.server import RunJob
from instrbench.measure.forkserver.stopwatch import job_stopwatch
from instrbench.measure.results import STATEMENT
from instrbench.model.costs import Costs
from instrbench.model.symbols import Symbol
from instrbench.toolchain.build import HARNESS, compile_object, link
from instrbench.toolchain.compilers import Compiler, find_compiler
from instrbench.toolchain.flags import folders
from instrbench.toolchain.libtorch import with_torch

_LINK_ONLY = re.compile(r"-(?:l|L|Wl,|Xlinker|rdynamic|fuse-ld)")
# -O3  -DNDEBUG  -std=c++20  -fno-math-errno: these mean the same for a library as for a program
_ONLY_COMPILES = re.compile(
    r"-(?:[ODUIg]|W(?!l,)|std=|m(?!32)|i|pedantic|w$|pthread$|lm$|lpthread$"
    r"|f(?!no-pi|no-PI|lto|sanitize|openmp|profile|use-ld))"
)
# 0000000000001100 T malloc      (or the mangled names of operator new and delete)
_ALLOCATOR = re.compile(r" (?:malloc|free|_Zn[wa]m|_Zd[la]Pv)$", re.MULTILINE)
_STATEMENT = re.compile(r"(?:void )?instrbench_statement\b")


def count(benchmark: Benchmark[CompiledCode], options: RunOptions) -> Results:
    benchmark = with_compile_commands(benchmark)
    run, compiler = _build(benchmark, options), _compiler(benchmark)
    language, roots = benchmark.definition.language, benchmark.code.roots(benchmark.home)
    environment = replace(machine_environment(), compiler=compiler.name)
    tidy = partial(_with_plain_names, "clang" in compiler.name and language == "c")
    with run(benchmark) as outcome:
        result = job_result(
            benchmark, options, outcome, environment, roots, tidy=tidy, run_again=run
        )
    return {benchmark.name: replace(result, facts={**result.facts, **flag_facts(benchmark.code)})}


def stopwatch(benchmark: Benchmark[CompiledCode], options: RunOptions, _: Results) -> Stopwatch:
    return job_stopwatch(benchmark, build_job(benchmark, options))


def build_job(benchmark: Benchmark[CompiledCode], options: RunOptions) -> RunJob:
    return _build(with_compile_commands(benchmark), options)


def _build(benchmark: Benchmark[CompiledCode], options: RunOptions) -> RunJob:
    """Compile and link it, and return a function that runs it as a job."""
    compiler, language, task = _compiler(benchmark), benchmark.definition.language, benchmark.task
    compiler = replace(compiler, on_read=partial(options.record, benchmark))
    prelude = None
    if language == "c++":
        flags, prelude = with_torch(
            f"{task.global_setup} {task.setup} {task.stmt}", benchmark.code.flags
        )
        benchmark = replace(benchmark, code=replace(benchmark.code, flags=flags))
    sources = benchmark.code.find_sources(benchmark.home)
    roots = benchmark.code.roots(benchmark.home)
    is_cpp = language == "c++" or "c++" in map(language_of, sources)
    libraries = ["-lstdc++"] if is_cpp and language == "c" else []

    with ThreadPoolExecutor(available_cores()) as threads:
        steps = _compile_steps(benchmark, compiler, sources, roots, prelude)
        compiled = [threads.submit(step) for step in steps]
        loader = threads.submit(build_loader, compiler, is_cpp)
        objects = [future.result() for future in compiled]
    flags = (*DEFAULT_FLAGS, *benchmark.code.flags, *libraries, "-lm", "-Wl,-z,now")
    if library := _link_library(benchmark, compiler, objects, sources, flags):
        return partial(run_library, options=options, loader=loader.result(), library=library)
    program = _link_program(benchmark, compiler, objects, sources, flags)
    return partial(run_program, options=options, program=program)


def _compiler(benchmark: Benchmark[CompiledCode]) -> Compiler:
    return find_compiler(benchmark.definition.language, benchmark.code.compiler, benchmark.home)


TARGET = Target(count, _compiler, stopwatch)


def _compile_steps(
    benchmark: Benchmark[CompiledCode],
    compiler: Compiler,
    sources: Sequence[Path],
    roots: Sequence[Path],
    prelude: str | None,
) -> Iterator[Callable[[], Path]]:
    home, language = benchmark.home, benchmark.definition.language
    # A longer __FILE__ would move the data after it, and so change what string routines cost.
    relative = [(root, os.path.relpath(root, home)) for root in roots[:1] if root != root.parent]
    relative += [(root, f"root{index}") for index, root in enumerate(roots[1:])]
    maps = [f"-fmacro-prefix-map={root}={name}" for root, name in relative if "=" not in str(root)]

    def flags(of: str, given: Sequence[str] = benchmark.code.flags) -> list[str]:
        return [*DEFAULT_FLAGS, *maps, *_compile_flags(given, of), "-x", of]

    generated = {
        "<global_setup>": f"{benchmark.task.global_setup}\n",
        "<setup>": _terminated(benchmark.task.setup),
        "<variables>": "".join(f"keep(&{name});" for name in declared_names(benchmark.task.setup)),
        "<stmt>": _terminated(benchmark.task.stmt),
    }
    # Calling an undeclared function would pass its arguments wrongly, in silence.
    strict = ["-Werror=implicit-function-declaration"] if language == "c" else []
    own = [*strict, *flags(language), *(["-include", prelude] if prelude else [])]
    yield partial(
        compile_object, compiler, HARNESS / "statement.c", own, home, generated,
        second_try=["-DINSTRBENCH_PRELUDE"],
    )  # fmt: skip
    for source in sources:
        if PREBUILT.fullmatch(source.name):
            continue
        if not (of := language_of(source)):
            raise MeasurementError(
                f"{source.name} cannot be a source: those end in {' '.join(LANGUAGES)} .o .a or "
                ".so. Include a header from `global_setup`."
            )
        given = benchmark.code.source_flags.get(source, benchmark.code.flags)
        yield partial(compile_object, compiler, source, flags(of, given), home)


def _compile_flags(flags: Sequence[str], language: str) -> Iterator[str]:
    """Without the linker's flags, or a standard of the other language."""
    remaining = iter(flags)
    for flag in remaining:
        if flag in ("-l", "-L", "-Xlinker"):
            next(remaining, None)
        elif flag.startswith("-std="):
            if ("++" in flag) == (language == "c++"):
                yield flag
        elif not _LINK_ONLY.match(flag):
            yield flag


def _terminated(code: str) -> str:
    """With a semicolon at the end, where an error about it points at the user's last line."""
    complete = code.endswith(";") or "//" in code.rpartition("\n")[2] or "#" in code
    return f"{code}\n;\n" if complete else f"{code};\n"


def _link_library(
    benchmark: Benchmark[CompiledCode],
    compiler: Compiler,
    objects: Sequence[Path],
    sources: Sequence[Path],
    flags: Sequence[str],
) -> Path | None:
    """The benchmark as a library, unless it has to be a program."""
    if any(PREBUILT.fullmatch(source.name) for source in sources):
        return None
    if not all(map(_ONLY_COMPILES.match, benchmark.code.flags)):
        return None
    with suppress(MeasurementError):  # Some code that is fit for a program is not for a library.
        shared = ["-shared", "-Wl,-Bsymbolic", "-Wl,-z,defs", "-Wl,-z,text"]
        library = link(compiler, objects, [*flags, *shared], benchmark.home)
        return None if _may_replace_allocator(library) else library
    return None


@cache
def _may_replace_allocator(library: Path) -> bool:
    """Only a program's own malloc or operator new serves the standard library too."""
    status, symbols, _ = run_tool("nm", "--defined-only", library)
    return bool(status or _ALLOCATOR.search(symbols))


def _link_program(
    benchmark: Benchmark[CompiledCode],
    compiler: Compiler,
    objects: Sequence[Path],
    sources: Sequence[Path],
    flags: Sequence[str],
) -> Path:
    prebuilt = [source for source in sources if PREBUILT.fullmatch(source.name)]
    shared = [source.parent for source in prebuilt if ".so" in source.suffixes]
    searched = dict.fromkeys([*shared, *folders(benchmark.code.flags, benchmark.home, "-L")])
    run_paths = [word for folder in searched for word in ("-Xlinker", f"-rpath={folder}")]
    inputs = [*objects, compile_harness(compiler), *prebuilt]
    return link(compiler, inputs, [*flags, *run_paths], benchmark.home)


def _with_plain_names(is_inlined: bool, costs: Costs) -> Costs:
    """In clang's C the statement is part of the loop, and elsewhere a function of its own."""

    def rename(symbol: Symbol) -> Symbol:
        if symbol.function in ("instrbench_loop", "instrbench_empty_loop"):
            return STATEMENT if is_inlined else symbol._replace(function="instrbench_loop")
        return STATEMENT if _STATEMENT.match(symbol.function) else symbol

    return costs.renamed(rename)
