"""The plain dicts that describe a benchmark, for type checkers. Nothing imports this at run time.

They cross between instrbench and its worker by `marshal`, which knows no classes.
"""

from typing import Any, TypedDict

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
    method: int | None  # None leaves it to the settings, else the baseline
    first_run: bool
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
    exact_warmup: bool  # the user chose `warmup`
