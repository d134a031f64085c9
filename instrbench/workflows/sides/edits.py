"""Holding a change's edited code against what the benchmarks ran, to say what a verdict leaves out.

It feeds only notes, never the gate. Where it cannot tell whether code ran, it says nothing.
Python's functions are seen by the trace, and compiled lines by the head's profiles.
"""

import ast
import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from instrbench.gate.result import NotRun
from instrbench.host.binaries import functions_at
from instrbench.host.processes import run_tool
from instrbench.host.project import real
from instrbench.host.scratch import cache_folder
from instrbench.host.tracing import Footprint
from instrbench.results.artifact import Artifact
from instrbench.results.costs import UNKNOWN
from instrbench.results.names import owner_of
from instrbench.results.stats import CallgrindStats
from instrbench.worker.entered import ENTERED, UNWATCHED
from instrbench.workflows.sides.checkout import Checkout
from instrbench.workflows.sides.isolation import Used
from instrbench.workflows.sides.packages import is_product, syntax_of

_UNITS = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".rs")
SOURCES = (".py", *_UNITS, ".h", ".hh", ".hpp", ".hxx", ".inl", ".ipp")
# No benchmark is meant to run these: test_url.py  url_test.cc  setup.py  build.rs
_NO_PRODUCT = re.compile(r"test_.*|.*_test|conftest|setup|noxfile|build")
# @@ -10,2 +12,3 @@
_HUNK = re.compile(r"^@@ \S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


class _Function(NamedTuple):
    name: str  # with its class: URL.join
    line: int  # the first, as its code object has it
    behaviour: str  # It is empty for a stub, such as an overload.


@dataclass
class _Ran:
    """What one benchmark has run of the edited files, which are named from the tree's top."""

    spans: set[tuple[str, int, int]] = field(default_factory=set)  # each function's lines
    entered: set[tuple[str, int, str]] = field(default_factory=set)  # Python: first line and name
    lines: set[tuple[str, int]] = field(default_factory=set)  # compiled
    unknown: set[str] = field(default_factory=set)  # files of which it may have run anything
    is_known: bool = True  # whether `spans` has all the project's code that it ran


class Edits:
    """The source files that differ between two checkouts, which must both still exist."""

    def __init__(self, base: Checkout, head: Checkout) -> None:
        self._base, self._head = base.tree, head.tree
        self._tracked = {*map(str, head.files)}
        sources = (name for name in head.files if name.suffix in SOURCES)
        self.lines = {str(name): lines for name in sources if (lines := self._edited(name))}

    def review(
        self, counted: Artifact, footprints: Mapping[str, Footprint], used: Used
    ) -> tuple[tuple[NotRun, ...], frozenset[str]]:
        """The changed functions that no benchmark ran, and the results that ran no edited line."""
        names = footprints.keys() | used.keys()
        ran = {name: self._traced(footprints.get(name), used.get(name, ())) for name in names}
        owners = {name: owner_of(name, names) or name for name in counted}
        for name, stats in counted.items():
            self._add_profile(ran.setdefault(owners[name], _Ran(is_known=False)), stats)
        unedited = frozenset(name for name in counted if self._ran_no_edit(ran[owners[name]]))
        if any(stats.error is not None for stats in counted.values()):
            return (), unedited

        unknown = {file for each in ran.values() for file in each.unknown}
        files = [
            name
            for name in self.lines
            if is_product(Path(name)) and not _NO_PRODUCT.fullmatch(Path(name).stem)
            if name not in unknown
        ]
        entered = {function for each in ran.values() for function in each.entered}
        found = [
            NotRun(file, each.name)
            for file in files
            if file.endswith(".py")
            for each in _changed_functions(self._base / file, self._head / file)
            if (file, each.line, each.name.rpartition(".")[2]) not in entered
        ]
        if compiled := [file for file in files if not file.endswith(".py")]:
            # A binary that was not counted has no profile to tell.
            judged = {*owners.values()}
            binaries = {
                path: name in judged
                for name in sorted(footprints, key=lambda name: name in judged, reverse=True)
                for path in footprints[name].code
                if self._is_own_binary(path)
            }
            found += self._compiled_not_run(compiled, binaries, ran.values())
        return tuple(dict.fromkeys(sorted(found, key=lambda each: each.file))), unedited

    def _edited(self, name: Path) -> set[int]:
        """The numbers of the head's lines that are new, or beside lines that are gone."""
        old, new = self._base / name, self._head / name
        if not self._differs(name):
            return set()
        flags = "--no-index", "--no-ext-diff", "--no-textconv", "--no-color", "--text", "-U0"
        patch = run_tool("git", "diff", *flags, old if old.is_file() else os.devnull, new).output
        hunks = ((int(start), int(size or 1)) for start, size in _HUNK.findall(patch))
        return {line for start, size in hunks for line in range(start, start + (size or 2))}

    def _name_of(self, path: str) -> str:
        """The edited file that this is, if any. A compiler may have renamed the tree's top."""
        path = "/" + os.path.normpath(path)
        return max((name for name in self.lines if path.endswith(f"/{name}")), key=len, default="")

    def _is_own_binary(self, path: str) -> bool:
        return path.startswith((f"{self._head}/", f"{real(cache_folder('builds'))}/"))

    def _traced(self, footprint: Footprint | None, used: Collection[Path]) -> _Ran:
        top = f"{self._head}/"
        paths = footprint.named if footprint else set(map(str, used))
        own = {path.removeprefix(top) for path in paths if path.startswith(top)}
        python = {name for name in own & self.lines.keys() if name.endswith(".py")}
        if footprint is None:
            return _Ran(unknown=python, is_known=False)
        ran = _Ran()
        if footprint.runs_programs or UNWATCHED in paths:
            # Any of its files that is no binary may be a script.
            read = own - {path.removeprefix(top) for path in footprint.code}
            ran = _Ran(unknown=python, is_known=not any(map(self._differs, read)))
        # Cython and mypyc make lib.cpython-311-x86_64-linux-gnu.so of lib.py.
        for library in map(Path, footprint.code):
            source = library.with_name(library.name.partition(".")[0] + ".py")
            ran.unknown.add(str(source).removeprefix(top))
        for mark in (path.removeprefix(ENTERED) for path in paths if path.startswith(ENTERED)):
            first, last, name, file = mark.split("/", 3)
            file = f"/{file}".removeprefix(top)
            ran.entered.add((file, int(first), name))
            ran.spans.add((file, int(first), int(last)))
        return ran

    def _differs(self, name: str | Path) -> bool:
        old, new = self._base / name, self._head / name
        return new.is_file() and not (old.is_file() and filecmp.cmp(old, new, shallow=False))

    def _add_profile(self, ran: _Ran, stats: CallgrindStats) -> None:
        top, symbols = f"{self._head}/", stats.costs.functions
        own = {s.object for s in symbols if s.object.startswith(top)}
        files = {s.file.removeprefix(top) for s in symbols if s.file.startswith(top)}
        # Edits cannot be found without debug information, or in C that a tool has written.
        ran.is_known &= own <= {s.object for s in symbols if s.file != UNKNOWN}
        ran.is_known &= files <= self._tracked
        for lines in stats.costs.lines.values():
            numbers = defaultdict(list)
            for file, number in lines:
                if number and (name := file.removeprefix(top)) in self.lines:
                    ran.lines.add((name, number))
                    numbers[name].append(number)
            ran.spans |= {(name, min(each), max(each)) for name, each in numbers.items()}

    def _ran_no_edit(self, ran: _Ran) -> bool:
        spans = ((self.lines.get(file, set()), range(a, b + 1)) for file, a, b in ran.spans)
        return ran.is_known and all(edited.isdisjoint(span) for edited, span in spans)

    def _compiled_not_run(
        self, files: Collection[str], binaries: Mapping[str, bool], ran: Collection[_Ran]
    ) -> Iterator[NotRun]:
        """`binaries` says of each whether all its benchmarks have a profile."""
        lines: dict[NotRun, set[tuple[str, int]]] = defaultdict(set)
        unknown = set()
        for binary, has_profiles in binaries.items():
            if (places := functions_at(binary, {Path(name).name for name in files})) is None:
                return
            for path, number, title in places:
                if (name := self._name_of(path)) in files:
                    lines[NotRun(name, title)].add((name, number))
                    unknown |= set() if has_profiles else {NotRun(name, title)}
        counted = {line for each in ran for line in each.lines}
        for function, own in lines.items():
            first, last = min(own)[1], max(own)[1]
            is_edited = any(first <= number <= last for number in self.lines[function.file])
            if is_edited and own.isdisjoint(counted) and function not in unknown:
                yield function
        # The linker leaves out what nothing calls, and then no binary has a name for it.
        linked = {function.file for function in lines}
        if all(each.is_known for each in ran):
            yield from (NotRun(f, None) for f in files if f.endswith(_UNITS) and f not in linked)


def _changed_functions(old: Path, new: Path) -> list[_Function]:
    """The functions of `new` that `old` lacks, whatever their comments, docstrings and types."""
    before = {(each.name, each.behaviour) for each in _functions_of(old)}
    return [f for f in _functions_of(new) if f.behaviour and (f.name, f.behaviour) not in before]


def _functions_of(file: Path) -> list[_Function]:
    return list(_take_functions(tree, "")) if (tree := syntax_of(file)) else []


def _take_functions(parent: ast.AST, prefix: str) -> Iterator[_Function]:
    """Empty the functions, innermost first, so that an edit belongs to only one of them."""
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _take_functions(node, prefix)
            continue
        yield from _take_functions(node, f"{prefix}{node.name}.")
        if not isinstance(node, ast.ClassDef):
            body = [each for each in node.body if not _is_constant(each)]
            defaults = filter(None, (*node.args.defaults, *node.args.kw_defaults))
            line = min(each.lineno for each in (node, *node.decorator_list))
            behaviour = "\n".join(map(ast.dump, (*defaults, *body))) if body else ""
            yield _Function(prefix + node.name, line, behaviour)
            node.body = []


def _is_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
