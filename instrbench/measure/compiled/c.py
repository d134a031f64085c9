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
from typing import TypeVar

from instrbench.errors import MeasurementError
from instrbench.host.build import HARNESS, compile_object, link
from instrbench.host.compilers import Compiler, find_compiler, folders, with_torch
from instrbench.host.processes import available_cores, compiler_slots, run_tool
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.compiled.code import LANGUAGES, language_of, with_compile_commands
from instrbench.measure.compiled.harness import (
    DEFAULT_FLAGS,
    PREBUILT,
    Built,
    Statement,
    build_loader,
    compile_harness,
    run_library,
    run_program,
    statement_target,
)
from instrbench.measure.detail import STATEMENT
from instrbench.results.costs import Symbol

_AS_LIBRARY = ("-shared", "-Wl,-Bsymbolic", "-Wl,-z,defs", "-Wl,-z,text")
_LINK_ONLY = re.compile(r"-(?:l|L|Wl,|Xlinker|rdynamic|fuse-ld)")
# -O3  -DNDEBUG  -std=c++20  -fno-math-errno: these mean the same for a library as for a program
_ONLY_COMPILES = re.compile(
    r"-(?:[ODUIg]|W(?!l,)|std=|m(?!32)|i|pedantic|w$|pthread$|lm$|lpthread$"
    r"|f(?!no-pi|no-PI|lto|sanitize|openmp|profile|use-ld))"
)
# 0000000000001100 T malloc      (or the mangled names of operator new and delete)
_ALLOCATOR = re.compile(r" (?:malloc|free|_Zn[wa]m|_Zd[la]Pv)$", re.MULTILINE)
_STATEMENT = re.compile(r"(?:void )?instrbench_statement\b")
_NOT_CODE = re.compile(r"""//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_BRACKETS = re.compile(r"\([^(){}\[\]]*\)|\{[^(){}\[\]]*\}|\[[^(){}\[\]]*\]")
# unsigned long total, *next
_DECLARATION = re.compile(r"\s*(?:\w+[\s*]+)+\w+\s*(?:,[\s*]*\w+\s*)*")
_NOT_VARIABLES = {
    *("typedef", "register", "return", "goto", "else", "do", "case", "asm", "__asm__"),
    "extern",  # It may be defined nowhere, and the optimiser cannot know its value anyway.
}
_TAGS = re.compile(r"\b(?:struct|union|enum)\s+\w+")

_Made = TypeVar("_Made")


def _build(benchmark: Statement, options: RunOptions) -> Built:
    benchmark = with_compile_commands(benchmark)
    compiler, language, task = _compiler(benchmark), benchmark.definition.language, benchmark.task
    compiler = replace(compiler, on_read=partial(options.record, benchmark))
    code, prelude = benchmark.code, None
    if language == "c++":
        flags, prelude = with_torch(f"{task.global_setup} {task.setup} {task.stmt}", code.flags)
        benchmark = replace(benchmark, code=replace(code, flags=flags))
    sources = benchmark.code.find_sources(benchmark.home)
    roots = benchmark.code.roots(benchmark.home)
    is_cpp = language == "c++" or "c++" in map(language_of, sources)
    libraries = ["-lstdc++"] if is_cpp and language == "c" else []

    def in_turn(step: Callable[..., _Made], *arguments: object) -> _Made:
        with compiler_slots(options.jobs):
            return step(*arguments)

    with ThreadPoolExecutor(options.jobs or available_cores()) as threads:
        steps = _compile_steps(benchmark, compiler, sources, roots, prelude)
        compiled = [threads.submit(in_turn, step) for step in steps]
        loader = threads.submit(in_turn, build_loader, compiler, is_cpp)
        objects = [future.result() for future in compiled]
    flags = (*DEFAULT_FLAGS, *benchmark.code.flags, *libraries, "-lm", "-Wl,-z,now")
    prebuilt = [source for source in sources if PREBUILT.fullmatch(source.name)]
    library = None
    if not prebuilt and all(map(_ONLY_COMPILES.match, benchmark.code.flags)):
        with suppress(MeasurementError):  # Some code can be linked only as a program.
            library = in_turn(link, compiler, objects, [*flags, *_AS_LIBRARY], benchmark.home)
    if library and not _may_replace_allocator(library):
        run = partial(run_library, options=options, loader=loader.result(), library=library)
    else:
        shared = [source.parent for source in prebuilt if ".so" in source.suffixes]
        searched = dict.fromkeys([*shared, *folders(benchmark.code.flags, benchmark.home, "-L")])
        run_paths = [word for folder in searched for word in ("-Xlinker", f"-rpath={folder}")]
        inputs = [*objects, in_turn(compile_harness, compiler), *prebuilt]
        program = in_turn(link, compiler, inputs, [*flags, *run_paths], benchmark.home)
        run = partial(run_program, options=options, program=program)
    rename = partial(_plain_name, "clang" in compiler.name and language == "c")
    return Built(run, code, compiler.name, rename)


def _compiler(benchmark: Statement) -> Compiler:
    return find_compiler(benchmark.definition.language, benchmark.code.compiler, benchmark.home)


TARGET = statement_target(_compiler, _build)


def _compile_steps(
    benchmark: Statement,
    compiler: Compiler,
    sources: Sequence[Path],
    roots: Sequence[Path],
    prelude: str | None,
) -> Iterator[Callable[[], Path]]:
    """Give a function for each file to compile, so that they can run side by side."""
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
    """Drop the linker's flags, and a `-std=` of the other language."""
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
    """Add a semicolon, placed so that an error about it points at the user's last line."""
    complete = code.endswith(";") or "//" in code.rpartition("\n")[2] or "#" in code
    return f"{code}\n;\n" if complete else f"{code};\n"


@cache
def _may_replace_allocator(library: Path) -> bool:
    """Whether it defines malloc or operator new, which replace libc's only in a program."""
    status, symbols, _ = run_tool("nm", "--defined-only", library)
    return bool(status or _ALLOCATOR.search(symbols))


def _plain_name(is_inlined: bool, symbol: Symbol) -> Symbol:
    """Name the statement and its loop alike for all compilers. Clang's C inlines the statement."""
    if symbol.function in ("instrbench_loop", "instrbench_empty_loop"):
        return STATEMENT if is_inlined else symbol._replace(function="instrbench_loop")
    return STATEMENT if _STATEMENT.match(symbol.function) else symbol


def declared_names(setup: str) -> list[str]:
    """Find the variables that a C set-up declares at its outermost level. Some may be missed.

    Clang's C has no nested functions, so it must be stopped from folding these into the statement.
    """
    code = _NOT_CODE.sub(lambda found: " " if found[0][0] == "/" else " @ ", setup)
    if re.search(r"(?m)^\s*#\s*if", code):
        return []
    code = re.sub(r"(?m)^\s*#.*", "", code)
    while (flatter := _BRACKETS.sub(_flattened, code)) != code:
        code = flatter
    names: list[str] = []
    for statement in code.split(";"):
        plain = _TAGS.sub("tag", re.sub(r"=[^,]*", "", statement))
        if _DECLARATION.fullmatch(plain) and not _NOT_VARIABLES & {*re.findall(r"\w+", plain)}:
            names += (re.findall(r"\w+", declarator)[-1] for declarator in plain.split(","))
    return names


def _flattened(brackets: re.Match[str]) -> str:
    """Replace an innermost pair of brackets, so that only plain declarations stay recognisable.

    An array's size is dropped. A call becomes `@`, and so does a block, which also ends its
    statement unless it is an initial value.
    """
    if brackets[0][0] == "[":
        return ""
    in_value = "=" in brackets.string[: brackets.start()].rpartition(";")[2]
    return " @ " if brackets[0][0] == "(" or in_value else " @;"
