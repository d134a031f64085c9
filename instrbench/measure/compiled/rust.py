"""Counting a statement in Rust, as a library that the server of compiled benchmarks loads."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host.build import (
    GENERATED,
    HARNESS,
    OWN,
    cached_build,
    compile_object,
    context,
    read_dependencies,
    run_compiler,
)
from instrbench.host.compilers import Compiler, expanded, find_compiler, folders, named_libraries
from instrbench.host.files import digest
from instrbench.host.scratch import new_folder
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.compiled.harness import (
    DEFAULT_FLAGS,
    PREBUILT,
    Built,
    Statement,
    build_loader,
    run_library,
    statement_target,
)
from instrbench.measure.detail import STATEMENT, plain_symbol
from instrbench.measure.forkserver.server import Outcome
from instrbench.results.costs import Symbol
from instrbench.results.definition import TaskSpec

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
# include_str!("words.txt")      #[path = "src/table.rs"]
_RELATIVE_PATH = re.compile(r'(\binclude(?:_str|_bytes)?!\s*\(\s*|#\[path\s*=\s*)"(?=[^/])')
# pub mod table;
_MODULE = re.compile(r"(#\[path[^]]*\]\s*)?\b(?:pub )?mod (\w+);")
# table::find::h0123456789abcdef      core[0123456789ab]::ptr::read
_HASHES = re.compile(r"::h[0-9a-f]{16}(?:\.llvm\.\d+)?$|(?<=\w)\[[0-9a-f]{12,16}\](?=::)")
_OWN_NAME = re.compile(r"benchmark::instrbench::(statement|drive)\b")
# <stmt>:1:14
_PLACE = re.compile(r"(<stmt>|<setup>|<global_setup>):(\d+):(\d+)")
# 3 | ;instrbench::drive(instrbench_driver, ...      note: ...  --> statement.rs:47:9
_HARNESS_LINES = re.compile(
    r"^.*instrbench::drive\(.*\n(?: +\|.*\n)*"
    r"|^(?:help|note):.*\n.*statement\.rs:.*\n(?:[ \d]+\|.*\n)*",
    re.MULTILINE,
)
# 1 | {keep(xs)
_FIRST_LINE = re.compile(r"^( *1 \| )\{(.*\n)((?: +\| .*\n)*)", re.MULTILINE)


def _check(benchmark: Statement) -> None:
    _compiler(benchmark)
    find_compiler("c")


def _build(benchmark: Statement, options: RunOptions) -> Built:
    code, home, loader = benchmark.code, benchmark.home, build_loader(find_compiler("c"))
    compiler = replace(_compiler(benchmark), on_read=partial(options.record, benchmark))
    sources, real = code.find_sources(home), partial(_with_real_paths, code.roots(home))
    library = cache(partial(_compile, benchmark, compiler))
    library(benchmark.definition.rerun_setup)  # Its errors come now, and not when it is timed.

    @contextmanager
    def run(each: Statement) -> Iterator[Outcome]:
        built = library(each.definition.rerun_setup)
        try:
            with run_library(each, options, loader, built) as outcome:
                yield outcome
        except MeasurementError as error:
            error.args = (_explain_panic(benchmark.task, real(error.args[0])),)
            raise

    def rename(symbol: Symbol) -> Symbol:
        return _rename(sources, plain_symbol(symbol._replace(file=real(symbol.file))))

    return Built(run, code, compiler.name, rename, real)


TARGET = statement_target(_check, _build)


def _compiler(benchmark: Statement) -> Compiler:
    return find_compiler("rust", benchmark.code.compiler, benchmark.home)


def _compile(benchmark: Statement, compiler: Compiler, rerun_setup: bool) -> Path:
    home, given = benchmark.home, benchmark.code.flags
    sources, roots = benchmark.code.find_sources(home), benchmark.code.roots(home)
    files = _generate(benchmark, sources)
    flags = [
        *_FLAGS,
        *(flag for key, flag in _DEFAULTS.items() if not any(f.startswith(key) for f in given)),
        *(["--cfg=instrbench_rerun_setup"] if rerun_setup else []),
        # Panic messages hold paths, and a longer one would move the data after it.
        *(
            f"--remap-path-prefix={root}={_ROOT.format(index)}"
            for index, root in enumerate(roots)
            if root != root.parent
        ),
        *(flag for source in sources for flag in _source_flags(source, home)),
        *given,
    ]
    words = list(expanded(flags, home))
    searched = [home / str(folder).rpartition("=")[2] for folder in folders(words, Path(), "-L")]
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
        run_compiler(command, home, work, lambda said: _tidy_errors(_with_real_paths(roots, said)))
        inputs = [home / name for name in read_dependencies(work / "inputs")]
        if b"\n# env-dep:" in (work / "inputs").read_bytes():
            # env!() may read another value next time. An input that is new prevents caching.
            inputs.append(new_folder() / "environment")
            inputs[-1].touch()
        named = (home / re.sub(r"^.*=|^@", "", flag) for flag in (*flags, *words))
        libraries = (file for folder in searched for file in sorted(folder.glob("lib*")))
        return [*inputs, *filter(os.path.isfile, (*named, *libraries))]

    linked = [(library, digest(library)) for library in named_libraries(words, home)]
    key = [context(compiler, flags, home), files, linked]
    return cached_build(key, ".bin", searched, produce, compiler.on_read)


def _generate(benchmark: Statement, sources: Sequence[Path]) -> dict[str, str]:
    """Write each piece as a file that starts on the user's first line, so errors name that line."""
    home = benchmark.home

    def anchored(code: str) -> str:
        return _RELATIVE_PATH.sub(lambda found: found[1] + _literal(f"{home}/")[:-1], code)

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
    if any(re.search(r"(?:edition=|^)2024$", flag) for flag in benchmark.code.flags):
        harness = harness.replace("#[no_mangle]", "#[unsafe(no_mangle)]")
    return {
        "<global_setup>.rs": f'{root}\ninclude!("statement.rs");\n',
        "<setup>.rs": f"{{{anchored(benchmark.task.setup)}\n;{drive}}}",
        "<stmt>.rs": f"{{{anchored(benchmark.task.stmt)}\n;}}",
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
    elif PREBUILT.fullmatch(source.name):
        yield from (f"-Clink-arg={source}", f"-Clink-arg=-Wl,-rpath={source.parent}")
    elif source.suffix != ".rs":
        raise MeasurementError(
            f"{source.name} cannot be a source of a Rust benchmark: those end in .rs .rlib .c .o "
            ".a or .so. Build it first, and name the product."
        )


def _with_real_paths(roots: Sequence[Path], text: str) -> str:
    """Restore the user's paths, and drop the `.rs` that old rustc needs after `<stmt>`."""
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
    """Correct the columns of first lines, for the brace that the harness puts before them."""

    def shifted(found: re.Match[str]) -> str:
        has_brace = found[2] == "1" and found[1] != "<global_setup>"
        return f"{found[1]}:{found[2]}:{max(int(found[3]) - has_brace, 1)}"

    return _PLACE.sub(shifted, text)


def _tidy_errors(said: str) -> str:
    """Remove the harness's traces from rustc's errors, and add advice for two common ones."""

    def without_brace(found: re.Match[str]) -> str:
        return found[1] + found[2] + re.sub(r"(?m)^( +\| ) ", r"\1", found[3])

    said = re.split(r"(?m)^error: aborting due to", said)[0]
    said = _FIRST_LINE.sub(without_brace, _shift_columns(_HARNESS_LINES.sub("", said))).rstrip()
    if "captured variable in an `FnMut` closure" in said:
        return f"Pass a reference, as in keep(&xs), or set `rerun_setup=True`.\n{said}"
    if "requires panic strategy `abort`" in said:
        return f'A crate was built with panic=abort. Add `flags=["-Cpanic=abort"]`.\n{said}'
    return said


def _explain_panic(task: TaskSpec, error: str) -> str:
    """Rewrite the error of a panic: its message and the user's line, without the exit status."""
    _, panicked, message = error.partition(" panicked at ")
    if not panicked:
        return error
    message = _shift_columns(
        message.replace(f"{GENERATED}/", "").partition("\n  note: run with")[0]
    )
    code = {"<stmt>": task.stmt, "<setup>": task.setup}
    if place := _PLACE.search(message):
        lines = code.get(place[1], task.global_setup).split("\n")
        message += "".join(f"\n  {place[2]} | {line}" for line in lines[int(place[2]) - 1 :][:1])
    return f"The benchmark panicked at {message}"
