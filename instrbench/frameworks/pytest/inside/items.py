"""What a test is called and what it asks to have counted.

The pytest that a user runs and the one inside the worker must agree on both, so they share this.
"""

from __future__ import annotations

import os
import re
import sys
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any

import pytest

from instrbench.errors import UsageError
from instrbench.timer import Timer, spec_of
from instrbench.worker.spec import Spec

if TYPE_CHECKING:
    from instrbench.results.stats import CallgrindStats

__tracebackhide__ = True

NESTED = "Nothing else can be counted inside a counted block. Move that out of the `with`."

MARKERS = ("benchmark", "codspeed_benchmark")  # of fixtures, and of markers
_SCALARS = (bool, int, float, str, bytes, type(None))
_SIZED = (list, tuple, dict, set, frozenset, range, str, bytes, bytearray)
_LONGEST_WORD = 30  # A longer string, such as a uuid, is compared by its length.


class Block:
    """What `with instructions.counting() as block:` gives."""

    def __init__(self) -> None:
        self._stats: Any = None

    @property
    def stats(self) -> CallgrindStats:
        if self._stats is None:
            raise UsageError("A block has its `stats` once it has ended. Read them after `with`.")
        stats: CallgrindStats = self._stats
        return stats

    def finish(self, stats: object) -> None:
        """Give the block its result. The fixture calls this."""
        self._stats = stats


def kind_of(item: pytest.Item) -> str | None:
    """How a test says what to count: by `instructions`, a `fixture` or a `marker`."""
    if _has_our_instructions(item):
        return "instructions"
    if any(name in getattr(item, "fixturenames", ()) for name in MARKERS):
        return "fixture"
    code = getattr(getattr(item, "function", None), "__code__", None)
    if code and "getfixturevalue" in code.co_names and any(n in code.co_consts for n in MARKERS):
        return "fixture"
    return "marker" if any(map(item.get_closest_marker, MARKERS)) else None


def _has_our_instructions(item: Any) -> bool:
    """A project's own fixture or parameter of that name hides ours, unless it asks for it."""
    known = item._fixtureinfo.name2fixturedefs if hasattr(item, "_fixtureinfo") else {}
    innermost = [
        each for each in known.get("instructions", ()) if each.argname not in each.argnames
    ]
    return bool(innermost) and innermost[-1].func.__module__.startswith("instrbench.")


def node_name(node: pytest.Item | pytest.Collector) -> str:
    """`file::Class::test[id]`. pytest's node id is nearly that, but varies with how it is run."""
    chain = node.listchain()
    files = [index for index, each in enumerate(chain) if isinstance(each, pytest.File)]
    file = os.path.relpath(node.path, node.config.rootpath).replace(os.sep, "/")
    name = "::".join(["", *(each.name for each in chain[files[-1] + 1 if files else -1 :])])
    for folder, word in _movable_folders(node.config.rootpath) if "/" in name else ():
        escaped = folder.encode("unicode_escape").decode()  # as in the ids that pytest makes
        name = re.sub(
            rf"(?<![\w.>])({re.escape(folder)}|{re.escape(escaped)})(?![\w.])", word, name
        )
    return file + name


@cache
def _movable_folders(root: Path) -> list[tuple[str, str]]:
    """Words for the folders whose paths differ between checkouts, and again under Valgrind."""
    folders = [root, *root.parents[:-1]]
    levels = next((n for n, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    words = {str(folders[n]): "<root>" + "/.." * n for n in range(levels + 1)}
    words |= {sys.prefix: "<venv>"} if sys.prefix != sys.base_prefix else {}
    words |= {os.path.realpath(folder): word for folder, word in words.items()}
    return sorted(words.items(), key=lambda each: -len(each[0]))


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    return f"expected to fail: {getattr(report, 'wasxfail', '')}".removesuffix(": ")


def marked_keywords(item: pytest.Item) -> dict[str, Any]:
    """The keywords of the module's, the class's and the test's markers. The closest wins."""
    keywords: dict[str, Any] = {}
    for marker in item.iter_markers("instrbench"):
        if marker.args or "stmt" in marker.kwargs:
            raise UsageError(
                "The `instrbench` marker takes only Timer's keywords, and no statement: "
                '`@pytest.mark.instrbench(limit="2%")`.'
            )
        keywords = {**marker.kwargs, **keywords}
    return keywords


def call_spec(item: pytest.Item, subject: object, args: Any = (), kwargs: Any = None) -> Spec:
    """What `instructions.count(subject, *args, **kwargs)` asks for in this test."""
    keywords = marked_keywords(item)
    keywords.pop("in_place", None)
    if isinstance(subject, Timer):
        if args or kwargs:
            raise UsageError(
                "A Timer takes no arguments here. Give them to the Timer, through `setup` or "
                "`globals`, or pass the callable itself with its arguments."
            )
        return spec_of(subject, keywords)
    if not callable(subject):
        raise UsageError(
            f"What is counted must be a callable or a Timer, not {type(subject).__name__}. "
            "Write `instructions.count(parse, doc)`, not `instructions.count(parse(doc))`."
        )
    spec = Timer(subject, **keywords).spec
    spec.args, spec.kwargs = args, kwargs or {}
    return spec


def block_spec(item: pytest.Item, label: str | None) -> Spec:
    """What `with instructions.counting(label)` asks for. A block runs once."""

    def block() -> None:
        pass

    block.__qualname__ = "<block>"
    labelled: Any = {} if label is None else {"label": label}
    return call_spec(item, Timer(block, number=1, warmup=0, first_run=False, **labelled))


def outline(spec: Spec) -> dict[str, str]:
    """The kinds and sizes of what a call is given, as two processes can compare them."""
    given = {f"argument {n}": value for n, value in enumerate(spec.args, 1)}
    given |= {f"`{name}`": value for name, value in (spec.kwargs | spec.globals).items()}
    for function in (spec.stmt, spec.setup):
        if isinstance(function, FunctionType):
            given |= {f"`{name}`": value for name, value in _variables(function).items()}
    shown = {name: _shown(value) for name, value in given.items()}
    code = spec.stmt if isinstance(spec.stmt, str) else spec.describe()["stmt_name"]
    return {"what is counted": code} | shown


def _variables(function: Any) -> dict[str, object]:
    """The variables from outside that a function names."""
    code, outer = function.__code__, function.__globals__
    found = {name: outer[name] for name in code.co_names if name in outer and name.isidentifier()}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # It is not bound yet.
            continue
    return {name: value for name, value in found.items() if not name.startswith("__")}


def _shown(value: Any) -> str:
    kind = type(value)
    # Paths and times differ from one process to the next.
    if (kind is str and value.startswith("/")) or (kind in (int, float) and abs(value) > 1e9):
        return f"a {kind.__name__}"
    if kind in _SCALARS and (kind not in _SIZED or len(value) <= _LONGEST_WORD):
        return repr(value)
    if kind in _SIZED:
        return f"a {kind.__name__} of length {len(value):,}"
    return f"a {kind.__name__}" + (f" of shape {value.shape}" if _is_array(kind) else "")


def _is_array(kind: type) -> bool:
    return hasattr(kind, "__array__") and hasattr(kind, "shape")
