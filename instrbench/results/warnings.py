"""Warnings: the ways in which a count may mislead. Each has a code that never changes."""

from collections.abc import Collection, Iterable
from typing import Self

# docs/warnings.md explains each, and the setting `ignore-warnings` takes them.
CODES = (
    "base-failed",
    "changed-module",
    "child-left-out",
    "counted-once",
    "counted-twice",
    "current-source",
    "debug-information",
    "function-in-part",
    "graph-break",
    "incomplete-profile",
    "kernel-replay",
    "memoised",
    "memory-in-part",
    "memory-not-counted",
    "optimised-away",
    "other-environment",
    "other-pin",
    "own-requests",
    "python-functions",
    "recompile",
    "shared-code",
    "shared-input",
    "shared-region",
    "slow-setup",
    "small-stack",
    "stale-build",
    "strided-array",
    "unbalanced-regions",
    "uncoded",
    "uncounted-work",
    "unoptimised",
    "unsteady",
    "used-up",
)

# With one of these, a result is not of all the code in question, so it cannot pass a gate.
BLOCKING = (
    *("child-left-out", "function-in-part", "incomplete-profile"),
    *("memory-not-counted", "other-pin", "shared-code", "stale-build"),
)


class Coded(str):
    """A warning's text, with its `code`."""

    code: str

    def __new__(cls, code: str, text: str) -> Self:
        warning = super().__new__(cls, text)
        warning.code = code
        return warning

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (self.code, str(self))


UNCODED = "uncoded"


def code_of(warning: str) -> str:
    """Warnings in older artifacts, and those that a user's program made, have no code."""
    return getattr(warning, "code", UNCODED)


def without(ignored: Collection[str], warnings: Iterable[str]) -> tuple[str, ...]:
    return tuple(warning for warning in warnings if code_of(warning) not in ignored)
