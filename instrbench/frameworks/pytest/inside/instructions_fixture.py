"""The `instructions` fixture inside the worker. A job makes one of the test's counts.

frameworks/pytest/instructions.py is the other end, and fixture.py is the fixture that users meet.
"""

from __future__ import annotations

import os
import pickle
import signal
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

from instrbench.errors import UsageError
from instrbench.frameworks.pytest.inside.items import NESTED, Block, block_spec, call_spec, outline
from instrbench.timer import Timer

if TYPE_CHECKING:
    from instrbench.worker.counting import Call, Counting, Rounds
    from instrbench.worker.spec import Spec

_IDLE_SECONDS = 10


class InstructionsInWorker:
    def __init__(self, item: pytest.Item, counting: Counting) -> None:
        self._item, self._counting = item, counting
        self._made = 0

    def count(self, subject: object, /, *args: Any, **kwargs: Any) -> object:
        return self._call(call_spec(self._item, subject, args, kwargs), checks=False)

    def check(self, subject: object, /, *args: Any, **kwargs: Any) -> object:
        return self._call(call_spec(self._item, subject, args, kwargs), checks=True)

    def _call(self, spec: Spec, checks: bool) -> object:
        if earlier := self._earlier(spec, checks):
            return earlier
        if expected := self._counting.request.get("outline"):
            self._compare(outline(spec), expected)
        self._counting.timer(spec)
        self._counting.stop()

    def counting(self, label: str | None = None) -> object:
        block = Block()
        if earlier := self._earlier(block_spec(self._item, label)):
            block.finish(earlier)
            return nullcontext(block)
        return self._counting.block(block)

    checking = counting

    def benchmark(self, prepare: Callable[[], Call], rounds: Rounds | None = None) -> Any:
        """Count a call of the `benchmark` fixture, as one more count of this test."""
        if self._earlier(call_spec(self._item, Timer(prepare, label="benchmark")), checks=True):
            function, args, kwargs = prepare()
            return function(*args, **kwargs)
        self._counting.call(prepare, rounds)
        self._counting.stop()

    def _compare(self, here: dict[str, str], there: dict[str, str]) -> None:
        for name in (name for name in there if here.get(name) != there[name]):
            found = here.get(name, "missing")
            self._counting.stop(uncounted=f"{name} is {there[name]}, but there it was {found}.")

    def _earlier(self, spec: Spec, checks: bool = False) -> _Stats | None:
        """What this count gave in an earlier job, or None if it is this job's."""
        request, index = self._counting.request, self._made
        self._made += 1
        if index > request.get("count", 0):
            raise UsageError(NESTED)
        if index == request.get("count", 0):
            if request.get("asks") or "count" not in request:
                asked = {"label": spec.name(""), "given": spec.describe(), "checks": checks}
                self._counting.stop(uncounted=asked)
            signal.alarm(0)
            return None
        if os.path.exists(raised := f"{self._counting.folder}/raised-{index}"):
            raise _unpickled(raised)
        return _Stats(f"{self._counting.folder}/gave-{index}")


def give_up_when_idle() -> None:
    """Fail a set-up that waits: the same test outside may hold the lock that it needs."""
    used = time.process_time()

    def look(*_: object) -> None:
        nonlocal used
        before, used = used, time.process_time()
        if used - before < _IDLE_SECONDS / 100:
            pytest.fail(f"its set-up waited for {_IDLE_SECONDS} s, perhaps for a lock")
        signal.alarm(_IDLE_SECONDS)

    signal.signal(signal.SIGALRM, look)
    signal.alarm(_IDLE_SECONDS)


class _Stats:
    """Stands for an earlier result, which is only loaded if the test looks at it.

    It holds real paths, whose lengths would move the objects that are made afterwards.
    """

    def __init__(self, file: str) -> None:
        self._file = file

    @cached_property
    def _loaded(self) -> Any:
        return _unpickled(self._file)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._loaded)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loaded, name)

    def __eq__(self, other: object) -> Any:
        return self._loaded == other

    def __hash__(self) -> int:
        return hash(self._loaded)

    def __repr__(self) -> str:
        return repr(self._loaded)


def _unpickled(path: str) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)
