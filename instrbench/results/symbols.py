"""The names of functions, and how to make them the same from one build to the next."""

import re
from functools import lru_cache
from typing import NamedTuple

UNKNOWN = "???"

# src/a.c:parse [/usr/lib/liba.so]
_ROW = re.compile(
    r"(?:(?P<file>[^:]+):(?!:))?(?P<function>.*?)"
    r"(?: \[(?!clone |abi:|\d+\])(?P<object>[^\[\]]+)\])?",
    re.DOTALL,
)
# The ends of `f.isra.0`, `f(int) [clone .cold]` and `lib::f::h0123456789abcdef`
_CLONE = r"\.(?:constprop|isra|part|cold|llvm|lto_priv|localalias|specialized|__uniq)(?:\.\d+)*"
_COMPILER_SUFFIXES = re.compile(
    rf"(?: \[clone (?:{_CLONE})+\]| \((?:{_CLONE})+\)|{_CLONE}|::h[0-9a-f]{{16}})+$"
)
# The brackets of `core[0123456789abcdef]::fmt`
_RUST_CRATE_HASH = re.compile(r"(?<=\w)\[[0-9a-f]{12,16}\](?=::)")
# What comes before `Objects/` in /tmp/python-build/Objects/dictobject.c, and its like
_BUILD_FOLDERS = re.compile(
    r"^.+(?=build/\.\./)|^.+/(?=build/aten/|Python/|Objects/)|^/rustc/[0-9a-f]{40}/"
    r"|^/.+/[Pp]ython-3\.\d+\.\d+\w*/(?=Include/|Modules/|Parser/|Programs/)"
)
# dictobject.c:_Py_dict_lookup [python3]
_HASH_LOOKUP = re.compile(
    r"lookdict_unicode|unicodekeys_lookup_unicode|compare_unicode_unicode"
    r"|(?:^|:)_Py_dict_lookup(?:_threadsafe)?(?:$|[ .])"
)


class Symbol(NamedTuple):
    """A function's identity. `file` and `object` are empty where the input has none."""

    file: str
    function: str
    object: str = ""

    @property
    def row(self) -> str:
        """The name in a FunctionCounts: `file:function [object]`."""
        name = f"{self.file}:{self.function}" if self.file else self.function
        return f"{name} [{self.object}]" if self.object else name

    @classmethod
    def from_row(cls, row: str) -> "Symbol":
        """Split a row's name. `Symbol.from_row(name).row == name` for every name."""
        match = _ROW.fullmatch(row)
        assert match is not None
        return cls(match["file"] or "", match["function"], match["object"] or "")


def standard_file(file: str, roots: tuple[str, ...]) -> str:
    """Remove from `file` the folder that it was checked out or built in."""
    for root in sorted(roots, key=len, reverse=True):
        if file.startswith(prefix := root.rstrip("/") + "/") and prefix != "/":
            return file.removeprefix(prefix)
    return _BUILD_FOLDERS.sub("", file)


@lru_cache(maxsize=1 << 16)
def standardize(symbol: Symbol, roots: tuple[str, ...] = ()) -> Symbol:
    """Remove a symbol's object, build folders, compiler suffixes and Rust hashes."""
    function = _RUST_CRATE_HASH.sub("", _COMPILER_SUFFIXES.sub("", symbol.function))
    return Symbol(standard_file(symbol.file, roots), function or symbol.function)


def is_noisy(row: str) -> bool:
    """Whether this is CPython's string-keyed dictionary lookup, which varies with hashes."""
    return _HASH_LOOKUP.search(row) is not None
