"""Compiling and linking C and C++, through the cache."""

import os
import platform
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host.build_cache import cached_build
from instrbench.host.compilers import (
    SEARCH_VARIABLES,
    Compiler,
    all_words,
    header_folders,
    library_folders,
)
from instrbench.host.processes import run_tool

WORKER = Path(__file__).resolve().parent.parent / "worker"
HARNESS = WORKER / "harness"
INCLUDE = WORKER / "include"

# What debug information and __FILE__ say in place of the folder of generated files, and of ours.
GENERATED = "/instrbench/generated"
OWN = "/instrbench/worker"

_MOST_LINES = 40
# .../harness/statement.c:57:9: error: expected ...      (and the lines that quote the code)
_HARNESS_MESSAGE = re.compile(
    rf"^{re.escape(str(HARNESS))}/statement\.c:.*\n(?:(?: .*|#.*|}}|{{|\^)\n)*"
    r"|^\d+ errors? generated.*",
    re.M,
)
# In file included from ...      <stmt>: In function 'instrbench_statement':
_NOISE = re.compile(
    r"(?:In file included| +) from |.*: In (?:lambda function|function .instrbench_)"
)


class DoesNotBuild(MeasurementError):
    """The compiler or the linker failed."""


def compile_object(
    compiler: Compiler,
    source: Path | str,
    flags: Sequence[str],
    home: Path,
    generated: Mapping[str, str] | None = None,
    second_try: Sequence[str] = (),
) -> Path:
    """Compile one file in the folder `home`, and return the object file.

    `generated` holds files by name, which `source` may name or include. If compiling fails it is
    tried again with the flags of `second_try` added.
    """
    files = dict(generated or {})
    tidy = partial(_without_harness, files)

    def produce(output: Path) -> Iterable[Path]:
        work = output.parent
        for name, text in files.items():
            (work / name).write_bytes(os.fsencode(text))
        command = [
            *compiler.command,
            *(f"-iquote{work}", f"-iquote{home}", *flags, f"-I{INCLUDE}"),
            *(f"-ffile-prefix-map={work}={GENERATED}", f"-ffile-prefix-map={WORKER}={OWN}"),
            *("-MD", "-MF", str(work / "inputs"), "-MT", "output"),
            *("-c", str(work / source if source in files else source), "-o", str(output)),
        ]
        try:
            run_compiler(command, home, work, tidy)
        except MeasurementError:
            if not second_try:
                raise
            run_compiler([*command, *second_try], home, work, tidy)
        listed = read_dependencies(work / "inputs") if (work / "inputs").exists() else [source]
        return [home / name for name in (*listed, *_response_files(flags))]

    searched = [home, (home / source).parent, *header_folders([*flags, *compiler.added], home)]
    key = [_context(compiler, flags, home), source, files, second_try, WORKER]
    return cached_build(key, ".o", searched, produce, compiler.on_read)


def link(compiler: Compiler, inputs: Sequence[Path], flags: Sequence[str], home: Path) -> Path:
    """Link `inputs`, followed by `flags`, into a program or a shared library."""

    def produce(output: Path) -> Iterable[Path]:
        command = [*compiler.command, *map(str, inputs), *flags, "-Wl,--trace", "-o", str(output)]
        traced = run_compiler(command, home, output.parent).splitlines()
        names = {re.sub(r"\(.*\)$", "", line) for line in traced} | {*_response_files(flags)}
        return [*inputs, *(home / name for name in sorted(names) if (home / name).is_file())]

    key = [_context(compiler, flags, home), inputs]
    searched = library_folders([*flags, *compiler.added], home)
    return cached_build(key, ".bin", searched, produce, compiler.on_read)


def run_compiler(
    command: Sequence[str], home: Path, work: Path, tidy: Callable[[str], str] | None = None
) -> str:
    """Run a compiler and return its output. If it fails, raise its messages, tidied."""
    status, output, errors = run_tool(*command, cwd=home, env={**os.environ, "PWD": str(home)})
    if status == 0:
        return output
    said = tidy(errors) if tidy else errors
    for folder in (work, GENERATED):
        said = said.replace(f"{folder}/", "")
    said = re.sub(r"\S*[0-9a-f]{32}\.o: (?:in function .*instrbench_.*\n)?", "", said)
    lines = [line for line in said.splitlines() if not _NOISE.match(line)]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"({len(lines) - _MOST_LINES} more lines)"]
    raise DoesNotBuild("\n".join(["It does not build:", *lines]))


def read_dependencies(path: Path) -> list[str]:
    """The prerequisites of the first rule of a Makefile that a compiler wrote."""
    rule = os.fsdecode(path.read_bytes()).replace("\\\n", " ").split("\n")[0].partition(": ")[2]
    names = re.findall(r"(?:\\.|\S)+", rule)
    return [re.sub(r"\\([ #:\t])|\$(\$)", r"\1\2", name) for name in names]


def _without_harness(generated: Mapping[str, str], said: str) -> str:
    """Drop the errors in our harness, which an unclosed bracket in the user's code causes."""
    if not generated:
        return said
    theirs = _HARNESS_MESSAGE.sub("", said)
    if theirs == said or "error" in theirs.replace("errors", ""):
        return theirs
    listed = (
        f"{name}:\n{textwrap.indent(text.strip(), '    ')}"
        for name, text in generated.items()
        if text.strip("\n;") and name != "<variables>"
    )
    return "\n".join(["The code ends too soon or too late. Check its brackets.", *listed])


def _response_files(flags: Sequence[str]) -> list[str]:
    return [flag[1:] for flag in flags if flag.startswith("@")]


def _context(compiler: Compiler, flags: Sequence[str], home: Path) -> list[object]:
    """What a build depends on beside its files, for the cache's key."""
    words = all_words([*flags, *compiler.added], home)
    host = platform.node() if any(word.endswith("=native") for word in words) else None
    return [compiler.identity, flags, words, home, host, list(map(os.getenv, SEARCH_VARIABLES))]
