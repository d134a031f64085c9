"""The dicts that instrbench and its Python worker send each other, for type checkers.

They travel by `marshal`, which knows no classes. Nothing imports this at run time.
"""

from typing import Any, NotRequired, TypedDict

LiveObjects = dict[str, Any]  # any of stmt, setup, globals, args and kwargs


class Options(TypedDict):
    """A Timer's keywords, checked. docs/api.md describes each."""

    label: str | None
    sub_label: str | None
    description: str | None
    env: str | None
    num_threads: int
    language: str
    number: int | None
    warmup: int
    rerun_setup: bool
    environ: dict[str, str]
    simulate: tuple[str, ...]
    limit: str | None
    timeout: float | None

    first_run: bool
    leave_out: tuple[str, ...]
    memory: bool
    params: dict[str, int | float | str]
    cwd: str | None
    # Python
    heap: str
    python_functions: bool | None  # None is off, except in `instructions.check`
    # C, C++ and Rust
    global_setup: str
    sources: tuple[str, ...]
    flags: tuple[str, ...]
    compiler: str | None
    compile_commands: str | None
    # Commands
    argv: tuple[str, ...]
    function: str | None
    stdin: str | bytes | None
    inherit_environ: bool


class Description(Options):
    """With the code, as far as it is text. A callable is None here, and has a name."""

    stmt: str | None
    setup: str | None
    stmt_name: str
    setup_name: str
    globals: list[str]
    prologue: list[str]  # CopyIfCallgrind's set-ups
    digest: str | None  # of a suite's callables and plain `globals`
    fixed: list[str]  # which of `number`, `warmup` and `rerun_setup` the user has set
    has_input: bool  # whether each run is to get arguments, or a set-up's result


class Job(TypedDict):
    """One benchmark, for a child of the worker."""

    name: str | None  # in the worker's suite
    stmt: str | None
    setup: str | None
    prologue: str
    payload: bytes | None  # pickled callables and values
    restores: bool  # whether to put back the data that a run changes
    recursion_limit: int | None
    warnings: list[tuple[str, str]]  # each a code and a text
    heap: str
    awaits: bool  # whether it needs an event loop
    hooked: bool  # whether this is the pass that finds Python functions
    tracked: NotRequired[bool]  # only in the pass that counts the heap
    watches: NotRequired[list[str]]  # only in a trace: the files whose functions to note
    first_run: bool  # False where the user means to count the warm path

    unread: list[str]  # the variables that the statement assigns and never reads
    probe: bool  # whether only to find out if an iterator is left unconsumed
    # These differ between the jobs of one benchmark:
    number: NotRequired[int]
    warmup: NotRequired[int]
    rerun_setup: NotRequired[bool]
    fresh: NotRequired[bool]  # whether a test warms up, and is then set up again
    is_extra: NotRequired[bool]  # whether a test has been to its end already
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
    timer_variables: list[str]  # the suite's variables that hold Timers
    tools: list[str]  # the modules that a runner loaded before any of the user's
    found: dict[str, Any]  # by a runner's dry run
    # From a job:
    heap: str
    warnings: list[tuple[str, str]]  # each a code and a text
    again: dict[str, Any]  # run the job again, with these changes
    # A stub's address, caller, callee, and the callee's file, name and first line.
    edges: list[tuple[int, int, int, str, str, int]]
    lines: list[tuple[int, int, int, int]]  # the addresses of two stubs, a context and a line
    overflowed: bool
    unconsumed: bool
    # From a runner's job:
    runs: dict[str, Any]  # `number`, `warmup` and `rerun_setup`, where the test has chosen them
    rounds: int  # how many calls the test then means to be timed
    gave_coroutine: bool  # which the test's fixture does not await
    skip_variables: list[str]  # those that the code which skipped may have looked for
    skipped: str  # the reason
    uncounted: Any  # Nothing was counted. It holds the count's description, if that was asked for.
    asserted: bool  # the error is a failed assert
    may_run_once: bool  # the error may come from repeating a call that is not meant for it
    # From after the first run, with the modules that it imported:
    iterator: bool  # it left one behind
