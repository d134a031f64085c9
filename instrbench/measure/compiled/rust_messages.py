"""rustc's errors and a panic's message, as if the harness were not around the user's code."""

import re

from instrbench.model.definition import TaskSpec
from instrbench.toolchain.build import GENERATED

# <stmt>:1:14
_PLACE = re.compile(r"(<stmt>|<setup>|<global_setup>):(\d+):(\d+)")
# 3 | ;instrbench::drive(instrbench_driver, ...      note: ...  --> statement.rs:47:9
_HARNESS_LINES = re.compile(
    r"^.*instrbench::drive\(.*\n(?: +\|.*\n)*"
    r"|^(?:help|note):.*\n.*statement\.rs:.*\n(?:[ \d]+\|.*\n)*",
    re.MULTILINE,
)
# 1 | {keep(xs)
_FIRST_LINE = re.compile(r"^( *1 \| )\{(.*\n)((?: +\| .*\n)*)", re.MULTILINE)


def _shift_columns(text: str) -> str:
    """The statement and the set-up each have a brace before their first line."""

    def shifted(found: re.Match[str]) -> str:
        has_brace = found[2] == "1" and found[1] != "<global_setup>"
        return f"{found[1]}:{found[2]}:{max(int(found[3]) - has_brace, 1)}"

    return _PLACE.sub(shifted, text)


def tidy_errors(said: str) -> str:
    def without_brace(found: re.Match[str]) -> str:
        return found[1] + found[2] + re.sub(r"(?m)^( +\| ) ", r"\1", found[3])

    said = re.split(r"(?m)^error: aborting due to", said)[0]
    said = _FIRST_LINE.sub(without_brace, _shift_columns(_HARNESS_LINES.sub("", said))).rstrip()
    if "captured variable in an `FnMut` closure" in said:
        return f"Pass a reference, as in keep(&xs), or set `rerun_setup=True`.\n{said}"
    if "requires panic strategy `abort`" in said:
        return f'A crate was built with panic=abort. Add `flags=["-Cpanic=abort"]`.\n{said}'
    return said


def explain_panic(task: TaskSpec, error: str) -> str:
    """A panic's message with the user's line, in place of the exit status that followed it."""
    _, panicked, message = error.partition(" panicked at ")
    if not panicked:
        return error
    message = _shift_columns(
        message.replace(f"{GENERATED}/", "").partition("\n  note: run with")[0]
    )
    code = {"<stmt>": task.stmt, "<setup>": task.setup}
    if place := _PLACE.search(message):
        lines = code.get(place[1], task.global_setup).split("\n")
        message += "".join(f"\n  {place[2]} | {line}" for line in lines[int(place[2]) - 1 :][:1])
    return f"The benchmark panicked at {message}"
