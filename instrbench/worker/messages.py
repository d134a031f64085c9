"""The dicts that instrbench and its Python worker send each other, for type checkers.

They travel by `marshal`, which knows no classes. Nothing imports this at run time.
"""

from typing import Any, NotRequired, TypedDict

from instrbench.define.shapes import Description


class Job(TypedDict):
    """One benchmark, for a child of the worker."""

    name: str | None  # in the worker's suite
    stmt: str | None
    setup: str | None
    prologue: str
    payload: bytes | None  # pickled callables and values
    rerun_setup: bool
    restores: bool  # whether to put back the data that a run changes
    recursion_limit: int | None
    warnings: list[str]
    heap: str
    awaits: bool  # whether it needs an event loop
    hooked: bool  # whether this is the pass that finds Python functions
    tracked: NotRequired[bool]  # only in the pass that counts the heap
    method: int
    first_run: bool  # False where the user means to count the warm path
    imports: list[str]  # to import after the set-up, so that a counted first run need not
    unread: list[str]  # the variables that the statement assigns and never reads
    probe: bool  # whether only to find out if an iterator is left unconsumed
    is_extra: bool  # whether it follows the count, so that a test need not go on to its end
    # For a runner:
    request: dict[str, Any] | None  # which benchmark, in the runner's own terms
    once: bool  # whether to make the call only once
    stand_in: bool  # whether a copy of the process may finish the test
    inputs_stay: bool  # whether a run is known to leave its arguments as they were


class Report(TypedDict, total=False):
    """What the worker found as it started, or what a child found during its job."""

    error: str
    missing: str | None  # the module that could not be imported
    cold: bool  # something was compiled that was not in the code cache
    modules: list[str]
    files: list[str]  # of those modules. A job gives them at its end, if it has imported any.
    # From the start:
    compiler: str  # of the extension
    values: dict[str, dict[str, str]]  # of the modules' plain variables
    watched: list[str]  # the files that importing read or looked for
    benchmarks: list[tuple[str, Description]]
    holders: list[str]  # the suite's variables that hold Timers
    tools: list[str]  # the modules that a runner loaded before any of the user's
    found: dict[str, Any]  # by a runner's dry run
    # From a job:
    heap: str
    warnings: list[str]
    again: dict[str, Any]  # run the job again, with these changes
    edges: list[tuple[int, int, int, str, str]]  # a stub's address, caller, callee, file and name
    overflowed: bool
    unconsumed: bool
    # From a runner's job:
    runs: dict[str, Any]  # `number`, `warmup` and `rerun_setup`, where the test has chosen them
    skipped: str  # the reason
    uncounted: Any  # Nothing was counted. It holds the count's description, if that was asked for.
    asserted: bool  # the error is a failed assert
    may_run_once: bool  # the error may come from repeating a call that is not meant for it
    # From after the first run, with the modules that it imported:
    iterator: bool  # it left one behind
