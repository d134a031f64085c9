"""Counting a statement in C or C++.

A benchmark is normally a library, which a child of one started server loads. It is a program of its
own where loading could change its meaning. Both are linked from the same object code.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host.cache import new_folder
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.compiled.declarations import declared_names
from instrbench.measure.environment import available_cores, machine_environment, project_root
from instrbench.measure.forkserver import pool
from instrbench.measure.forkserver.results import STATEMENT, make_result
from instrbench.measure.forkserver.server import Outcome, Server, raise_if_unfinished
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import Symbol
from instrbench.toolchain import libtorch
from instrbench.toolchain.build import HARNESS, compile_object, folders, link
from instrbench.toolchain.compilers import Compiler, find_compiler

# Valgrind 3.19 cannot read the DWARF 5 that clang writes.
DEFAULT_FLAGS = ("-O2", "-gdwarf-4", "-fPIE", "-pthread")

_LANGUAGES = {".c": "c", ".s": "assembler", ".S": "assembler-with-cpp"}
_LANGUAGES |= dict.fromkeys((".cpp", ".cc", ".cxx", ".c++", ".C"), "c++")
_PREBUILT = re.compile(r".*\.(?:o|a|so(?:\.\d+)*)")
_LINK_ONLY = re.compile(r"-(?:l|L|Wl,|Xlinker|rdynamic|fuse-ld)")
_ONLY_COMPILES = re.compile(
    r"-(?:[ODUIg]|W(?!l,)|std=|m(?!32)|i|pedantic|w$|pthread$|lm$|lpthread$"
    r"|f(?!no-pi|no-PI|lto|sanitize|openmp|profile|use-ld))"
)
_ALLOCATOR = re.compile(rb" (?:malloc|free|_Zn[wa]m|_Zd[la]Pv)$", re.MULTILINE)
_STATEMENT = re.compile(r"(?:void )?instrbench_statement\b")


def check(benchmark: Benchmark) -> None:
    find_compiler(benchmark.definition.language, benchmark.compiler, benchmark.home)


def count(benchmark: Benchmark) -> CallgrindStats:
    compiler = find_compiler(benchmark.definition.language, benchmark.compiler, benchmark.home)
    benchmark, prelude = libtorch.add_if_used(benchmark)
    sources = find_sources(benchmark)
    roots = source_roots(benchmark, sources)
    is_cpp = benchmark.definition.language == "c++" or any(map(_is_cpp, sources))
    libraries = ["-lstdc++"] if is_cpp and benchmark.definition.language == "c" else []

    with ThreadPoolExecutor(available_cores()) as threads:
        steps = _compile_steps(benchmark, compiler, sources, roots, prelude)
        compiled = [threads.submit(step) for step in steps]
        loader = threads.submit(build_loader, compiler, is_cpp)
        objects = [future.result() for future in compiled]
    flags = [*DEFAULT_FLAGS, *benchmark.flags, *libraries, "-lm", "-Wl,-z,now"]
    library = _link_library(benchmark, compiler, objects, sources, flags)
    if library:
        running = run_library(benchmark, loader.result(), library)
    else:
        running = _run_program(
            benchmark, _link_program(benchmark, compiler, objects, sources, flags)
        )
    with running as outcome:
        environment = replace(machine_environment(benchmark.home), compiler=compiler.name)
        inlined = "clang" in compiler.name and benchmark.definition.language == "c"
        return make_result(benchmark, outcome, environment, roots, (), partial(_rename, inlined))


def find_sources(benchmark: Benchmark) -> list[Path]:
    sources = [Path(os.path.normpath(benchmark.home / name)) for name in benchmark.sources]
    for given, path in zip(benchmark.sources, sources, strict=True):
        if not path.is_file():
            raise MeasurementError(
                f"The source {given} was not found. Relative paths start at {benchmark.home}."
            )
    return sources


def source_roots(benchmark: Benchmark, sources: Sequence[Path]) -> list[Path]:
    """The checkouts that a benchmark's code comes from."""
    roots = [project_root(benchmark.home)]
    included = folders(benchmark.flags, benchmark.home, "-I")
    for folder in (*(source.parent for source in sources), *included):
        folder = Path(os.path.normpath(folder))
        if folder.parts[1:2] != ("usr",) and not any(map(folder.is_relative_to, roots)):
            roots.append(project_root(folder))
    return roots


def build_loader(compiler: Compiler, with_cpp: bool = False) -> Path:
    """The server that loads benchmarks, with the libraries that they need loaded already."""
    libraries = ["-Wl,--no-as-needed", *(["-lstdc++"] if with_cpp else []), "-lm", "-ldl"]
    harness = _compile_harness(compiler, "-DINSTRBENCH_LOADS_LIBRARIES")
    return link(compiler, [harness], ["-pthread", *libraries], HARNESS)


@contextmanager
def run_library(benchmark: Benchmark, loader: Path, library: Path) -> Iterator[Outcome]:
    """Count a library that exports the functions of harness/driver.h."""

    def start() -> tuple[Server, Callable[[], bool]]:
        return _start(benchmark, loader, forks=True), lambda: True

    with (
        pool.borrow(loader, benchmark, start) as server,
        server.run(benchmark, {"library": library}) as outcome,
    ):
        raise_if_unfinished(outcome)
        yield outcome


@contextmanager
def _run_program(benchmark: Benchmark, program: Path) -> Iterator[Outcome]:
    server = _start(benchmark, program, forks=False)
    try:
        with server.run(benchmark, {}) as outcome:
            raise_if_unfinished(outcome)
            yield outcome
    finally:
        server.close()


def _start(benchmark: Benchmark, program: Path, forks: bool) -> Server:
    environment = benchmark.process_environment
    folder = new_folder()
    server = Server([str(program), str(folder), str(int(forks))], environment, folder, benchmark)
    if server.start_error:
        server.close()
        raise MeasurementError(server.start_error)
    return server


def _compile_steps(
    benchmark: Benchmark,
    compiler: Compiler,
    sources: Sequence[Path],
    roots: Sequence[Path],
    prelude: str,
) -> Iterator[Callable[[], Path]]:
    home, language = benchmark.home, benchmark.definition.language
    # A longer __FILE__ would move the data after it, and so change what string routines cost.
    relative = [(root, os.path.relpath(root, home)) for root in roots[:1] if root != root.parent]
    relative += [(root, f"root{index}") for index, root in enumerate(roots[1:])]
    maps = [f"-fmacro-prefix-map={root}={name}" for root, name in relative if "=" not in str(root)]

    def flags(of: str) -> list[str]:
        return [*DEFAULT_FLAGS, *maps, *_compile_flags(benchmark.flags, of), "-x", of]

    generated = {
        "<global_setup>": f"{benchmark.task.global_setup}\n",
        "<setup>": _terminated(benchmark.setup or ""),
        "<variables>": "".join(f"keep(&{name});" for name in declared_names(benchmark.setup or "")),
        "<stmt>": _terminated(benchmark.stmt or ""),
    }
    # Calling an undeclared function would pass its arguments wrongly, in silence.
    strict = ["-Werror=implicit-function-declaration"] if language == "c" else []
    own = [*strict, *flags(language), *(["-include", prelude] if prelude else [])]
    yield partial(
        compile_object, compiler, HARNESS / "statement.c", own, home, generated,
        second_try=["-DINSTRBENCH_PRELUDE"],
    )  # fmt: skip
    for source in sources:
        if _PREBUILT.fullmatch(source.name):
            continue
        if source.suffix not in _LANGUAGES:
            raise MeasurementError(
                f"{source.name} cannot be a source: those end in {' '.join(_LANGUAGES)} .o .a or "
                ".so. Include a header from `global_setup`."
            )
        yield partial(compile_object, compiler, source, flags(_LANGUAGES[source.suffix]), home)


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


def _is_cpp(source: Path) -> bool:
    return _LANGUAGES.get(source.suffix) == "c++"


def _compile_harness(compiler: Compiler, *flags: str) -> Path:
    return compile_object(compiler, HARNESS / "main.c", [*DEFAULT_FLAGS, *flags, "-xc"], HARNESS)


def _link_library(
    benchmark: Benchmark,
    compiler: Compiler,
    objects: Sequence[Path],
    sources: Sequence[Path],
    flags: Sequence[str],
) -> Path | None:
    """The benchmark as a library, unless it has to be a program."""
    if any(_PREBUILT.fullmatch(source.name) for source in sources):
        return None
    if not all(map(_ONLY_COMPILES.match, benchmark.flags)):
        return None
    with suppress(MeasurementError):  # Some code that is fit for a program is not for a library.
        shared = ["-shared", "-Wl,-Bsymbolic", "-Wl,-z,defs", "-Wl,-z,text"]
        library = link(compiler, objects, [*flags, *shared], benchmark.home)
        return None if _may_replace_allocator(library) else library
    return None


@cache
def _may_replace_allocator(library: Path) -> bool:
    """Only a program's own malloc or operator new serves the standard library too."""
    if not shutil.which("nm"):
        return True
    listed = subprocess.run(["nm", "--defined-only", library], capture_output=True, check=False)
    return bool(listed.returncode or _ALLOCATOR.search(listed.stdout))


def _link_program(
    benchmark: Benchmark,
    compiler: Compiler,
    objects: Sequence[Path],
    sources: Sequence[Path],
    flags: Sequence[str],
) -> Path:
    prebuilt = [source for source in sources if _PREBUILT.fullmatch(source.name)]
    shared = [source.parent for source in prebuilt if ".so" in source.suffixes]
    searched = dict.fromkeys([*shared, *folders(benchmark.flags, benchmark.home, "-L")])
    run_paths = [word for folder in searched for word in ("-Xlinker", f"-rpath={folder}")]
    inputs = [*objects, _compile_harness(compiler), *prebuilt]
    return link(compiler, inputs, [*flags, *run_paths], benchmark.home)


def _rename(inlined: bool, symbol: Symbol) -> Symbol:
    if _STATEMENT.match(symbol.function) or (inlined and symbol.function == "instrbench_loop"):
        return STATEMENT
    if symbol.function == "instrbench_empty_loop":
        return STATEMENT if inlined else symbol._replace(function="instrbench_loop")
    return symbol
