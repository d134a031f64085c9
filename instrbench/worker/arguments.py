"""Fresh arguments for each run of a call that is counted in place.

They are not copied, since a copy is another object: it is no longer `MISSING`, or the one that a
registry holds. What the first run changes is put back where it is, before each of the others.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from instrbench.worker import job
from instrbench.worker.captures import Captures

if TYPE_CHECKING:
    from instrbench.worker.messages import Job

_MOST_OBJECTS = 1_000_000
_REMEDY = "If a run uses it up, make it in a set-up: `Timer(work, setup=make_input)`."


class _Arguments(Captures):
    """Any change counts here, even one that only fills a cache."""

    def __init__(self, *holders: dict[str, Any]) -> None:
        super().__init__(())
        for holder in filter(None, holders):
            for name, value in holder.items():
                self._waiting.append((name, value, _assigner(holder, name)))
        while self._waiting and len(self._seen) < _MOST_OBJECTS:
            self._visit(*self._waiting.pop())

    def keep_changed(self) -> bool:
        self._notes = [note for note in self._notes if note[1]()]
        return bool(self._notes)

    def problems(self) -> list[tuple[str, str]]:
        stuck = [*(name for name, _, restore in self._notes if not restore), *self._uncopied]
        found = [f"All runs share {name}, which cannot be put back. {_REMEDY}" for name in stuck]
        if self._waiting:
            found.append(f"The input is too large to be put back after each run. {_REMEDY}")
        return [("shared-input", text) for text in found]


def with_fresh_arguments(
    given: Job,
    objects: dict[str, Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    warnings: list[tuple[str, str]],
    prepare: Callable[[], job.Call],
) -> Callable[[], job.Call]:
    """Return a function that prepares a call with these arguments, as they were at first."""
    positional = {f"argument {number}": value for number, value in enumerate(args, 1)}
    noted = None
    if given["rerun_setup"] and not given["inputs_stay"]:
        noted = _Arguments(positional, kwargs, objects.get("globals", {}))
    runs = 0

    def prepare_with_arguments() -> job.Call:
        nonlocal runs, noted
        runs += runs < 3  # As in job.py, it stays small.
        if noted and runs == 2:
            has_changed, problems = noted.keep_changed(), noted.problems()
            # Looking at an object's attributes has made them more expensive to read.
            if not has_changed and noted.has_touched_objects:
                raise job.Again({"inputs_stay": True, "warnings": problems})
            warnings.extend(problems)
        if noted and runs > 1:
            noted.restore()
        function, first, _ = prepare()
        return function, (*first, *positional.values()), kwargs

    return prepare_with_arguments


def _assigner(holder: dict[str, Any], name: str) -> Callable[[Any], None]:
    return lambda fresh: holder.__setitem__(name, fresh)
