"""Describing an exception with the user's lines, and none of the worker's."""

import linecache
import os
import traceback

from instrbench.errors import InstrbenchError

_OWN = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<frozen importlib")
_LONGEST = 20_000


def describe(error: BaseException, sources: dict[str, str]) -> str:
    """A line that says what was raised, and then where. `sources` holds code that has no file."""
    for name, text in sources.items():
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    described = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in described.stack if not frame.filename.startswith(_OWN)]
    *where, what = described.format_exception_only()
    if isinstance(error, SystemExit):
        what = f"exit({'' if error.code is None else repr(error.code)}) was called"
    elif isinstance(error, InstrbenchError):
        what = str(error)
    elif not isinstance(error, SyntaxError):
        what, where = "".join([*where, what]), []
    stack = traceback.StackSummary.from_list(frames[-30:]).format()
    cause = error.__cause__
    because = [f"caused by {describe(cause, {})}"] if cause and cause is not error else []
    return "".join([what.rstrip()[:_LONGEST] + "\n", *stack, *where, *because]).rstrip()
