"""Counting a statement in Rust, as a library that the server of compiled benchmarks loads."""

import os
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host.cache import new_folder
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.compiled.c import (
    DEFAULT_FLAGS,
    build_loader,
    find_sources,
    run_library,
    source_roots,
)
from instrbench.measure.environment import machine_environment
from instrbench.measure.forkserver.results import STATEMENT, make_result
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import Symbol
from instrbench.toolchain.build import (
    GENERATED,
    HARNESS,
    OWN,
    compile_object,
    folders,
    read_dependencies,
    run_tool,
)
from instrbench.toolchain.build_cache import cached_build
from instrbench.toolchain.compilers import Compiler, find_compiler

# Each is left out where one of the user's flags begins as its key does.
_DEFAULTS = {
    "-O": "-Copt-level=2",
    "-g": "-Cdebuginfo=2",
    "--edition": "--edition=2021",
}
_FLAGS = (
    "--crate-name=benchmark",
    "--crate-type=cdylib",
    "-Ccodegen-units=1",  # How code is split into units moves with unrelated edits.
    "-Clink-arg=-Wl,-Bsymbolic",  # The harness's getrandom comes before libc's.
    "-Awarnings",
    "--color=never",
)
_ROOT = "/instrbench/root{}"
_LINKED = re.compile(r".*\.(?:o|a|so(?:\.\d+)*)")
_RELATIVE_PATH = re.compile(r'(\binclude(?:_str|_bytes)?!\s*\(\s*|#\[path\s*=\s*)"(?=[^/])')
_MODULE = re.compile(r"(#\[path[^]]*\]\s*)?\b(?:pub )?mod (\w+);")
_HASHES = re.compile(r"::h[0-9a-f]{16}(?:\.llvm\.\d+)?$|(?<=\w)\[[0-9a-f]{12,16}\](?=::)")
_OWN_NAME = re.compile(r"benchmark::instrbench::(statement|drive)\b")
_PLACE = re.compile(r"(<stmt>|<setup>|<global_setup>):(\d+):(\d+)")
_HARNESS_LINES = re.compile(
    r"^.*instrbench::drive\(.*\n(?: +\|.*\n)*"
    r"|^(?:help|note):.*\n.*statement\.rs:.*\n(?:[ \d]+\|.*\n)*",
    re.MULTILINE,
)
_FIRST_LINE = re.compile(r"^( *1 \| )\{(.*\n)((?: +\| .*\n)*)", re.MULTILINE)


def check(benchmark: Benchmark) -> None:
    find_compiler("rust", benchmark.compiler, benchmark.home)
    find_compiler("c")


def count(benchmark: Benchmark) -> CallgrindStats:
    compiler = find_compiler("rust", benchmark.compiler, benchmark.home)
    sources = find_sources(benchmark)
    roots = source_roots(benchmark, sources)
    library = _build(benchmark, compiler, sources, roots)
    environment = replace(machine_environment(benchmark.home), compiler=compiler.name)
    rename, reveal = partial(_rename, sources), partial(_reveal, roots)
    try:
        with run_library(benchmark, build_loader(find_compiler("c")), library) as outcome:
            return make_result(benchmark, outcome, environment, roots, (), rename, reveal)
    except MeasurementError as error:
        raise MeasurementError(_explain_panic(benchmark, reveal(str(error)))) from None


def _build(
    benchmark: Benchmark, compiler: Compiler, sources: Sequence[Path], roots: Sequence[Path]
) -> Path:
    home, given = benchmark.home, benchmark.flags
    files = _generate(benchmark, sources)
    flags = [
        *_FLAGS,
        *(flag for key, flag in _DEFAULTS.items() if not any(f.startswith(key) for f in given)),
        *(["--cfg=instrbench_rerun_setup"] if benchmark.definition.rerun_setup else []),
        # Panic messages hold paths, and a longer one would move the data after it.
        *(
            f"--remap-path-prefix={root}={_ROOT.format(index)}"
            for index, root in enumerate(roots)
            if root != root.parent
        ),
        *(flag for source in sources for flag in _source_flags(source, home)),
        *given,
    ]
    searched = [home / str(folder).rpartition("=")[2] for folder in folders(flags, Path(), "-L")]
    flags += (f"-Clink-arg=-Wl,-rpath={folder}" for folder in searched)

    def produce(output: Path) -> Iterable[Path]:
        work = output.parent
        for name, text in files.items():
            (work / name).write_bytes(os.fsencode(text))
        command = [
            *compiler.command,
            *flags,
            f"--remap-path-prefix={work}={GENERATED}",
            f"--remap-path-prefix={work}/statement.rs={OWN}/harness/statement.rs",
            f"--emit=link={output},dep-info={work}/inputs",
            *("--out-dir", str(work), str(work / "<global_setup>.rs")),
        ]
        run_tool(command, home, work, lambda said: _tidy_errors(_reveal(roots, said)))
        inputs = [home / name for name in read_dependencies(work / "inputs")]
        if b"\n# env-dep:" in (work / "inputs").read_bytes():
            # env!() may read another value next time. An input that is new prevents caching.
            inputs.append(new_folder() / "environment")
            inputs[-1].touch()
        named = (home / re.sub(r"^.*=|^@", "", flag) for flag in flags)
        libraries = (file for folder in searched for file in sorted(folder.glob("lib*")))
        return [*inputs, *filter(os.path.isfile, (*named, *libraries))]

    host = platform.node() if any(flag.endswith("=native") for flag in flags) else None
    return cached_build([compiler.identity, flags, files, home, host], ".bin", searched, produce)


def _generate(benchmark: Benchmark, sources: Sequence[Path]) -> dict[str, str]:
    """Each piece is a file that starts on the user's first line, so that messages name theirs."""
    home = benchmark.home

    def anchored(code: str | None) -> str:
        return _RELATIVE_PATH.sub(lambda found: found[1] + _literal(f"{home}/")[:-1], code or "")

    def located(found: re.Match[str]) -> str:
        places = [home / f"{found[2]}.rs", home / found[2] / "mod.rs"]
        places = [*(source for source in sources if _module_name(source) == found[2]), *places]
        path = next(filter(os.path.isfile, places), None)
        return found[0] if found[1] or not path else f"#[path = {_literal(path)}] {found[0]}"

    items = benchmark.task.global_setup
    modules = [
        f"#[path = {_literal(source)}] mod {name}; use self::{name}::*;\n"
        for source in sources
        if source.suffix == ".rs"
        if not re.search(rf"\bmod {(name := _module_name(source))}\b", items)
    ]
    root = _MODULE.sub(located, anchored(items))
    drive = 'instrbench::drive(instrbench_driver, || include!("<stmt>.rs"))'
    harness = (HARNESS / "statement.rs").read_text()
    if any(re.search(r"(?:edition=|^)2024$", flag) for flag in benchmark.flags):
        harness = harness.replace("#[no_mangle]", "#[unsafe(no_mangle)]")
    return {
        "<global_setup>.rs": f'{root}\ninclude!("statement.rs");\n',
        "<setup>.rs": f"{{{anchored(benchmark.setup)}\n;{drive}}}",
        "<stmt>.rs": f"{{{anchored(benchmark.stmt)}\n;}}",
        "statement.rs": harness + "".join(modules),
    }


def _module_name(source: Path) -> str:
    name = source.parent.name if source.stem == "mod" else source.stem
    return re.sub(r"^(?=\d)|[^A-Za-z0-9_]", "_", name)


def _literal(path: Path | str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", str(path)) + '"'


def _source_flags(source: Path, home: Path) -> Iterator[str]:
    if source.suffix == ".rlib":
        name = re.sub(r"^lib|-[0-9a-f]{16}$", "", source.stem)
        yield from (f"--extern={name}={source}", f"-Ldependency={source.parent}")
        if (source.parent / "deps").is_dir():
            yield f"-Ldependency={source.parent}/deps"
    elif source.suffix == ".c":
        built = compile_object(find_compiler("c"), source, [*DEFAULT_FLAGS, "-fPIC"], home)
        yield f"-Clink-arg={built}"
    elif _LINKED.fullmatch(source.name):
        yield from (f"-Clink-arg={source}", f"-Clink-arg=-Wl,-rpath={source.parent}")
    elif source.suffix != ".rs":
        raise MeasurementError(
            f"{source.name} cannot be a source of a Rust benchmark: those end in .rs .rlib .c .o "
            ".a or .so. Build it first, and name the product."
        )


def _reveal(roots: Sequence[Path], text: str) -> str:
    """`text` with real paths. Generated files end in .rs only because old rustc refuses a `>`."""
    text = re.sub(r"(<(?:stmt|setup|global_setup)>)\.rs", r"\1", text)
    return re.sub(_ROOT.format(r"(\d+)"), lambda found: str(roots[int(found[1])]), text)


def _rename(sources: Sequence[Path], symbol: Symbol) -> Symbol:
    if own := _OWN_NAME.match(_HASHES.sub("", symbol.function)):
        loop = Symbol("instrbench/statement.rs", "instrbench_loop", STATEMENT.object)
        return STATEMENT if own[1] == "statement" else loop
    name = re.sub(r"(?<![\w:])benchmark::", "", _HASHES.sub("", symbol.function))
    file = symbol.file
    # A function that begins with inlined code would be filed under the standard library.
    if symbol.function.lstrip("<").startswith("benchmark::") and "/library/" in file:
        module = name.lstrip("<").partition("::")[0]
        homes = (str(source) for source in sources if _module_name(source) == module)
        file = next(homes, "<global_setup>")
    return Symbol(file, name, symbol.object)


def _shift_columns(text: str) -> str:
    """The statement and the set-up each have a brace before their first line."""

    def shifted(found: re.Match[str]) -> str:
        has_brace = found[2] == "1" and found[1] != "<global_setup>"
        return f"{found[1]}:{found[2]}:{max(int(found[3]) - has_brace, 1)}"

    return _PLACE.sub(shifted, text)


def _tidy_errors(said: str) -> str:
    def without_brace(found: re.Match[str]) -> str:
        return found[1] + found[2] + re.sub(r"(?m)^( +\| ) ", r"\1", found[3])

    said = re.split(r"(?m)^error: aborting due to", said)[0]
    said = _FIRST_LINE.sub(without_brace, _shift_columns(_HARNESS_LINES.sub("", said))).rstrip()
    if "captured variable in an `FnMut` closure" in said:
        return f"Pass a reference, as in keep(&xs), or set `rerun_setup=True`.\n{said}"
    return said


def _explain_panic(benchmark: Benchmark, error: str) -> str:
    """A panic's message with the user's line, in place of the exit status that followed it."""
    _, panicked, message = error.partition(" panicked at ")
    if not panicked:
        return error
    message = _shift_columns(
        message.replace(f"{GENERATED}/", "").partition("\n  note: run with")[0]
    )
    code = {"<stmt>": benchmark.stmt, "<setup>": benchmark.setup}
    if place := _PLACE.search(message):
        lines = (code.get(place[1], benchmark.task.global_setup) or "").split("\n")
        message += "".join(f"\n  {place[2]} | {line}" for line in lines[int(place[2]) - 1 :][:1])
    return f"The benchmark panicked at {message}"
