"""Finding a compiler, asking what it is, and reading which folders its flags make it search."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from instrbench.errors import ToolError
from instrbench.host.files import digest, is_elf
from instrbench.host.processes import run_tool
from instrbench.host.scratch import temporary_folder

# For each language: the variable that names its compiler, the usual ones, and Debian's package.
_KNOWN = {
    "c": ("CC", ("cc", "gcc", "clang"), "gcc"),
    "c++": ("CXX", ("c++", "g++", "clang++"), "g++"),
    "rust": ("RUSTC", ("rustc",), "rustc"),
}
_HEADER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
SEARCH_VARIABLES = (*_HEADER_VARIABLES, "LIBRARY_PATH")
# x86_64-linux-gnu-gcc-12      clang++      but not ccache or mpicc
_DRIVER = re.compile(r"(?:.*-)?(?:gcc|g\+\+|c\+\+|clang(?:\+\+)?)(?:-[\d.]+)?")
# /tmp/ccA1b2C3.o      /tmp/null-1a2b3c.o
_TEMPORARY = re.compile(r"/(?:cc|null-)\w{6}\.")
# torch::ones({3})      #include <ATen/ATen.h>
_USES_TORCH = re.compile(r"\b(?:torch|at|c10)::|#\s*include\s*[<\"](?:torch|ATen|c10)/")
COMPILED = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".rs", ".pyx", ".S", ".s")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    name: str  # "gcc 12.2.0"
    identity: str  # changes whenever the compiler may have
    # Called with the files that went into each object or program that it builds.
    on_read: Callable[[Iterable[Path]], object] | None = field(default=None, compare=False)
    added: tuple[str, ...] = ()  # for a wrapper, the words of the commands that it really runs


def find_compiler(language: str, chosen: str | None = None, home: Path = Path()) -> Compiler:
    """Find `chosen`, else $CC, $CXX or $RUSTC, else the usual one. Paths start at `home`."""
    variable, usual, package = _KNOWN[language]
    wanted = (chosen or os.environ.get(variable, "")).strip()
    if wanted:
        first, *rest = [wanted] if os.path.isfile(home / wanted) else _words(wanted)
        names = [str(home / first) if chosen and os.sep in first else first]
    else:
        names, rest = list(usual), []
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        what = f"The compiler {wanted!r}" if wanted else f"A {language.title()} compiler"
        raise ToolError(
            f"{what} was not found. Install one (`apt install {package}`), "
            f"or name it with `compiler=` or ${variable}."
        )
    stat = os.stat(path)
    compiler = _ask((os.path.abspath(path), *rest), f"{stat.st_size} {stat.st_mtime_ns}")
    files = filter(os.path.isfile, (home / word for word in compiler.command))
    has_script = not all(map(is_elf, files))
    if language == "rust":
        options = _rust_options(compiler.command, home) if has_script or rest else ""
        return replace(compiler, identity=compiler.identity + options)
    if has_script or rest or not _DRIVER.fullmatch(Path(path).resolve().name):
        return replace(compiler, added=_real_commands(compiler.command, home))
    return compiler


def _rust_options(wrapper: tuple[str, ...], home: Path) -> str:
    """Detect the options that a wrapper of rustc adds, by hashing an empty crate's metadata."""
    with temporary_folder() as folder:
        probe = "--emit=metadata", "--crate-type=lib", "--out-dir", folder, "-"
        run_tool(*wrapper, *probe, cwd=home)
        return " ".join(map(digest, folder.glob("*.rmeta")))


def _real_commands(wrapper: tuple[str, ...], home: Path) -> tuple[str, ...]:
    """Ask a compiler's wrapper which commands it would run to compile and to link."""
    printed = (
        run_tool(*wrapper, "-###", *step, "-xc", os.devnull, "-o", os.devnull, cwd=home).errors
        for step in (["-c"], [])
    )
    lines = _TEMPORARY.sub("/", "".join(printed)).splitlines()
    return tuple(word for line in lines if line.startswith(" ") for word in _words(line))


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command) or [command]
    except ValueError:
        return [command]


@cache
def _ask(command: tuple[str, ...], stamp: str) -> Compiler:
    status, output, errors = run_tool(*command, "--version")
    said = output + errors
    version = re.search(r"\d+\.\d+(?:\.\d+)?", re.sub(r"\(.*?\)|^\S+", "", said))
    if status or not version:
        raise ToolError(
            f"`{shlex.join(command)} --version` does not answer as a compiler does: "
            f"{said.strip()[:300] or 'it said nothing'}\nName another with `compiler=`."
        )
    family = next((name for name in ("clang", "rustc") if name in said.split("\n")[0]), "gcc")
    return Compiler(command, f"{family} {version[0]}", f"{command} {stamp} {said}")


def expanded(flags: Sequence[str], home: Path, depth: int = 8) -> Iterator[str]:
    """Replace each `@file` among `flags` with the words in it, down to `depth` levels."""
    for flag in flags:
        words = None
        if flag.startswith("@") and depth:
            with suppress(OSError, ValueError):  # The compiler will say what is wrong.
                words = shlex.split(os.fsdecode((home / flag[1:]).read_bytes()))
        yield from [flag] if words is None else expanded(words, home, depth - 1)


def all_words(flags: Sequence[str], home: Path) -> list[str]:
    """Split the flags for the preprocessor and the linker too: `-Wl,-L,lib` is `-L` and `lib`."""
    passed = (
        flag.split(",")[1:] if flag.startswith(("-Wl,", "-Wp,")) else [flag]
        for flag in expanded(flags, home)
        if flag not in ("-Xlinker", "-Xpreprocessor")
    )
    return list(expanded([word for words in passed for word in words], home))


def header_folders(flags: Sequence[str], home: Path) -> list[Path]:
    """Where a new header could take the place of one that is in use."""
    named = folders(all_words(flags, home), home, "-I", "-isystem", "-iquote", "-idirafter")
    return [*named, *_listed_in(_HEADER_VARIABLES, home), Path("/usr/local/include")]


def library_folders(flags: Sequence[str], home: Path) -> list[Path]:
    """Where `-l` looks, apart from the system's folders."""
    return [*folders(all_words(flags, home), home, "-L"), *_listed_in(["LIBRARY_PATH"], home)]


def named_libraries(flags: Sequence[str], home: Path) -> list[Path]:
    """The files in `library_folders` that an `-l` may stand for."""
    # rustc's are written -lstatic=name too.
    names = [name.rpartition("=")[2] for name in _values(all_words(flags, home), "-l")]
    files = [f"lib{name}{suffix}" for name in names for suffix in (".so", ".a")]
    files += [name[1:] for name in names if name.startswith(":")]
    places = (folder / file for folder in library_folders(flags, home) for file in files)
    return list(filter(os.path.isfile, places))


def folders(flags: Sequence[str], home: Path, *options: str) -> list[Path]:
    """The folders that `flags` give to any of `options`, as `-Idir` or `-I dir`."""
    return [home / value for value in _values(flags, *options)]


def _values(flags: Sequence[str], *options: str) -> list[str]:
    return [
        flag.removeprefix(option) or following
        for flag, following in zip(flags, [*flags[1:], ""], strict=False)
        for option in options
        if flag.startswith(option)
    ]


def _listed_in(variables: Sequence[str], home: Path) -> list[Path]:
    values = filter(None, map(os.getenv, variables))
    return [home / entry for value in values for entry in value.split(os.pathsep)]


def torch_folder() -> Path | None:
    """Where torch is installed, found without importing it."""
    spec = find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def with_torch(code: str, flags: Sequence[str]) -> tuple[tuple[str, ...], str | None]:
    """Add torch's flags if C++ `code` uses torch. Also return the header to include first."""
    torch = torch_folder() if _USES_TORCH.search(code) else None
    if torch is None or any("-ltorch" in flag for flag in flags):
        return tuple(flags), None
    headers = [torch / "include", torch / "include/torch/csrc/api/include"]
    compiling = "-std=c++20", "-g1", *(f"-isystem{folder}" for folder in headers)
    return (*compiling, *flags, f"-L{torch / 'lib'}", "-ltorch_cpu", "-lc10"), "torch/torch.h"
