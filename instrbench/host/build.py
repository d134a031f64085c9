"""Compiling and linking C and C++, through a cache.

A cached product is valid while every file that went into it has the same content.
"""

import hashlib
import json
import os
import platform
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from instrbench.errors import MeasurementError
from instrbench.host.compilers import (
    SEARCH_VARIABLES,
    Compiler,
    all_words,
    header_folders,
    library_folders,
)
from instrbench.host.files import digest, write_atomically
from instrbench.host.processes import run_tool
from instrbench.host.scratch import cache_folder, temporary_folder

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
# __has_include(<zlib.h>)      .incbin "table.bin"
_MENTION = re.compile(rb'(?:__has_include\s*\(|\.include\b|\.incbin\b)\s*\\?["<]([^"<>\\\n\0]+)')
_BINARY = re.compile(r"\.(?:o|a|so|bin|gch|pch|rlib)\b")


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
    key = [context(compiler, flags, home), source, files, second_try, WORKER]
    return cached_build(key, ".o", searched, produce, compiler.on_read)


def link(compiler: Compiler, inputs: Sequence[Path], flags: Sequence[str], home: Path) -> Path:
    """Link `inputs`, followed by `flags`, into a program or a shared library."""

    def produce(output: Path) -> Iterable[Path]:
        command = [*compiler.command, *map(str, inputs), *flags, "-Wl,--trace", "-o", str(output)]
        traced = run_compiler(command, home, output.parent).splitlines()
        names = {re.sub(r"\(.*\)$", "", line) for line in traced} | {*_response_files(flags)}
        return [*inputs, *(home / name for name in sorted(names) if (home / name).is_file())]

    key = [context(compiler, flags, home), inputs]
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


def context(compiler: Compiler, flags: Sequence[str], home: Path) -> list[object]:
    """What a build depends on beside its files, for the cache's key."""
    words = all_words([*flags, *compiler.added], home)
    host = platform.node() if any(word.endswith("=native") for word in words) else None
    return [compiler.identity, flags, words, home, host, list(map(os.getenv, SEARCH_VARIABLES))]


def cached_build(
    key: object,
    suffix: str,
    searched: Sequence[Path],
    produce: Callable[[Path], Iterable[Path]],
    on_read: Callable[[Iterable[Path]], object] | None = None,
) -> Path:
    """Return the file that `produce(output)` writes, from the cache if that is still valid.

    `key` holds the command and all else that is known beforehand, as JSON values. `produce` returns
    the files that it read, and may use `output`'s folder. `searched` are the folders in which a new
    file could replace one of those. `on_read` is called with the files, even on a cache hit.
    """
    folder = cache_folder("builds", for_programs=True)
    name = hashlib.sha256(json.dumps(key, default=str).encode()).hexdigest()[:32]
    manifest = folder / f"{name}.json"
    with FileLock(folder / f"{name}.lock"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            known = json.loads(manifest.read_bytes())
            product = folder / f"{known['product']}{suffix}"
            inputs = [Path(path) for path in known["state"]["inputs"]]
            state = _state(inputs, searched, known["state"]["mentioned"])
            if digest(product) == known["product"] and known["state"] == state:
                if on_read:
                    on_read(inputs)
                return product
        with temporary_folder() as work:
            output = work / f"output{suffix}"
            output.touch()
            started = output.stat().st_ctime_ns
            read = list(produce(output))
            inputs = [path for path in read if work not in path.parents]
            if on_read:
                on_read(inputs)
            made = digest(output)
            product = folder / f"{made}{suffix}"
            # Products are named by content, so one that is being run is never overwritten.
            if not product.exists() or digest(product) != made:
                write_atomically(product, output.read_bytes())
            product.chmod(0o755)
            state = _state(inputs, searched, _mentioned(read))
            if all(path.stat().st_ctime_ns <= started for path in inputs):
                write_atomically(manifest, json.dumps({"product": made, "state": state}))
            return product


def _mentioned(files: Iterable[Path]) -> list[str]:
    """The files that code tests for, or hands to the assembler: compilers do not list those."""
    own = (file for file in files if file.parts[1:2] != ("usr",) and not _BINARY.search(file.name))
    return sorted({os.fsdecode(n) for file in own for n in _MENTION.findall(file.read_bytes())})


def _state(
    inputs: Sequence[Path], searched: Sequence[Path], mentioned: Sequence[str]
) -> dict[str, object]:
    """What must not change for a cached product to stay valid."""
    found = (folder / name for folder in searched for name in mentioned)
    names = {family(part) for path in inputs for part in path.parts}
    return {
        "inputs": {str(path): digest(path) for path in inputs},
        "mentioned": mentioned,
        "found": {str(path): digest(path) for path in found if os.path.isfile(path)},
        "rivals": sorted({file for folder in searched for file in _namesakes(folder, names)}),
    }


def family(name: str) -> str:
    """The name by which a search finds a file: `-lz` finds both libz.a and libz.so."""
    return name.partition(".")[0] if name.startswith("lib") else name


def _namesakes(folder: Path, names: set[str], depth: int = 6) -> Iterable[str]:
    """The files under `folder` that a search for one of the inputs could find."""
    with suppress(OSError):
        for entry in os.scandir(folder):
            if family(entry.name) not in names:
                continue
            if not entry.is_dir():
                yield entry.path
            elif depth:
                yield from _namesakes(Path(entry.path), names, depth - 1)
