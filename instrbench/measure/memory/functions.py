"""Finding the user's function behind an allocation: the innermost that is not a library's.

Nobody edits `malloc` or `std::vector`, so what they allocate belongs to the code that called them.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath

from instrbench.host.binaries import has_section, places_at
from instrbench.measure.detail import STATEMENT, plain_symbol
from instrbench.measure.memory.record import NativeFrame, PythonFrame, Stack
from instrbench.results.symbols import UNKNOWN, Symbol

# /usr/lib/x86_64-linux-gnu/libc.so.6      /venv/lib/python3.12/site-packages/numpy/_core/x.so
_INSTALLED_OBJECT = re.compile(
    r"(?:/usr(?:/local)?)?/lib(?:64|exec)?/|.*/(?:(?:site|dist)-packages|lib-dynload)/"
    r"|.*/lib(?:stdc\+\+|c\+\+|gcc_s|gomp|std-\w+)\.so"
)
# /usr/include/c++/12/bits/stl_vector.h      /rustc/0123abcd/library/alloc/src/vec/mod.rs
_LIBRARY_SOURCE = re.compile(
    r"/usr/(?:local/)?(?:include|lib)/|/rustc?/|instrbench/\w+\.(?:c|h|rs)$"
    r"|.*/(?:include/c\+\+|site-packages|_deps|rustlib|registry/src|git/checkouts)/"
    r"|(?:.*/)?instrbench/worker/"  # A tail-calling CPython's stacks go on into the worker.
)
# void std::vector<int>::_M_realloc_insert<int>(...)      <alloc::string::String as Clone>::clone
_LIBRARY_FUNCTION = re.compile(
    r"(?:[^(<]* |<(?:\w+ as )?)?(?:std|__gnu_cxx|alloc|core|hashbrown)::"
)
# xmalloc      operator new[](unsigned long)      <Counting as core::alloc::GlobalAlloc>::alloc
_ALLOCATOR = re.compile(
    r"(?:\w+_|x)?(?:[mc]|re)alloc$|(?:.*::)?(?:operator new|__(?:rust|rdl|rg)_\w*alloc)"
    r"|.*\bGlobalAlloc\b|instrbench_(?:empty_)?loop$|_start$"
)

Rename = Callable[[Symbol], Symbol]
_Located = dict[tuple[str, int], list[Symbol]]
"""The functions at an address of an object: the innermost, and then those it is inlined into."""


def name_stacks(stacks: Iterable[Stack], rename: Rename) -> dict[Stack, Symbol]:
    """Find each stack's function. `rename` turns names into those of the instruction count."""
    distinct = set(stacks)
    frames = {frame for stack in distinct for frame in stack}
    located = _locate(frame for frame in frames if isinstance(frame, NativeFrame))
    theirs = {
        frame: next(filter(_is_the_users, map(rename, _functions_of(frame, located))), None)
        if isinstance(frame, NativeFrame)
        else rename(Symbol(*frame))
        for frame in frames
    }
    return {
        stack: next(filter(None, map(theirs.get, stack)), None) or _nameless(stack)
        for stack in distinct
    }


def _functions_of(frame: NativeFrame, located: _Located) -> Iterator[Symbol]:
    # A function that ends in `return malloc(n)` jumps there, and is no longer on the stack.
    called = located.get((frame.object, frame.callee), [])[-1:]
    for symbol in map(plain_symbol, [*called, *located.get(_call_of(frame), [])]):
        yield STATEMENT if symbol.file.startswith(STATEMENT.file) else symbol


def _call_of(frame: NativeFrame) -> tuple[str, int]:
    return frame.object, frame.returns_to - 1


def _is_the_users(symbol: Symbol) -> bool:
    if symbol.function == UNKNOWN or _ALLOCATOR.match(symbol.function):
        return False
    if symbol.file == UNKNOWN:
        return not _LIBRARY_FUNCTION.match(symbol.function)
    return not _LIBRARY_SOURCE.match(symbol.file)


def _nameless(stack: Stack) -> Symbol:
    """Name a stack without a function of the user's after its stripped program, or library."""
    objects = [frame.object for frame in stack if not isinstance(frame, PythonFrame)]
    own = (name for name in objects if not _INSTALLED_OBJECT.match(name))
    beyond_libc = (name for name in objects if not PurePath(name).name.startswith(("libc.", "ld-")))
    return plain_symbol(Symbol(UNKNOWN, UNKNOWN, next(own, next(beyond_libc, "libc"))))


def _locate(frames: Iterable[NativeFrame]) -> _Located:
    wanted: dict[str, set[int]] = defaultdict(set)
    for frame in frames:
        if not _INSTALLED_OBJECT.match(frame.object):
            wanted[frame.object] |= {_call_of(frame)[1], frame.callee} - {0}
    return {
        (path, address): [Symbol(at.file or UNKNOWN, at.function or UNKNOWN, path) for at in places]
        for path, addresses in wanted.items()
        # In a stripped file, addr2line takes the last exported function before an address for it.
        if has_section(path, ".symtab")
        for address, places in places_at(path, addresses).items()
    }
