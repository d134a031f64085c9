"""Checking a Timer's arguments. Suites load this under Valgrind, so it imports little."""

from __future__ import annotations

import os

from instrbench.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from instrbench.worker.messages import Options

    Check = Callable[[str, Any], object]  # takes a keyword's name and its value

_LANGUAGES = {
    **dict.fromkeys(("py", "python"), "python"),
    **dict.fromkeys(("cpp", "c++"), "c++"),
    "c": "c",
    "rust": "rust",
}


def language(value: object) -> str:
    # By name, so that PyTorch's Language serves as well as ours.
    name = str(getattr(value, "name", value)).lower()
    if name not in _LANGUAGES:
        raise UsageError(f"Unknown language {value!r}. Use 'python', 'c', 'c++' or 'rust'.")
    return _LANGUAGES[name]


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value < 1 << 62:
        raise UsageError(f"`{name}` must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def seconds(value: Any) -> float | None:
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise UsageError(f"`timeout` must be a number of seconds above 0, not {value!r}.")
    return value and float(value)


def timing(callback: object, **amounts: Any) -> None:
    """Check the arguments of a Timer's autorange methods."""
    if callback is not None and not callable(callback):
        raise UsageError(
            f"`callback` must be a function of (number, seconds), not {callback!r}. "
            "Give a time by name: `min_run_time=1`."
        )
    for name, value in amounts.items():
        if not hasattr(value, "__float__") or not value >= 0:
            raise UsageError(f"`{name}` must be a number, 0 or more, not {value!r}.")


def one_of(name: str, value: Any, *choices: str) -> str:
    if value not in choices:
        raise UsageError(f"`{name}` must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return str(value)


def simulations(value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else strings("simulate", value)
    chosen = {one_of("simulate", name.strip(), "cache", "branch") for name in names if name}
    return tuple(name for name in ("cache", "branch") if name in chosen)


def kinds_of_work(name: str, value: Any) -> tuple[str, ...]:
    """Check what a benchmark may leave uncounted."""
    given = [value] if isinstance(value, str) else strings(name, value)
    return tuple(
        one_of(name, each, "processes", "threads", "iterator", "first-run") for each in given
    )


def strings(name: str, value: Any) -> tuple[str, ...]:
    """Check a list of strings or paths."""
    try:
        if not isinstance(value, str | bytes):
            words = tuple(str(os.fsdecode(item)) for item in (() if value is None else value))
            if any("\0" in word for word in words):
                raise UsageError(
                    f"`{name}` holds a NUL character, which no argument can. Remove it."
                )
            return words
    except TypeError:
        pass
    example = [str(value)]
    if isinstance(value, str) and not os.path.exists(value):
        import shlex
        from contextlib import suppress

        with suppress(ValueError):
            example = shlex.split(value)
    raise UsageError(f"`{name}` must be a list of strings, such as {example!r}, not {value!r}.")


def path(name: str, value: Any) -> str | None:
    if value and not isinstance(value, str | bytes | os.PathLike):
        raise UsageError(f"`{name}` must be a path, not {value!r}.")
    return strings(name, [value])[0] if value else None


def variables(value: Any) -> dict[str, str]:
    """Check a dict of environment variables."""
    if value is not None and not hasattr(value, "items"):
        raise UsageError(f"`environ` must be a dict of variables, not {value!r}.")
    checked = {}
    for name, given in (value or {}).items():
        text = os.fsdecode(given) if isinstance(given, os.PathLike) else given
        valid = isinstance(name, str) and isinstance(text, str)
        if not valid or not name or "=" in name or "\0" in name + text:
            raise UsageError(
                f"`environ` has {name!r}: {given!r}. Names and values must be strings, "
                "and a name cannot hold `=`."
            )
        checked[str(name)] = str(text)
    return checked


def tag(name: str, value: object) -> str | None:
    if name == "env" and hasattr(value, "items"):
        raise UsageError(
            "`env` is only a tag, as in PyTorch. Pass environment variables as `environ={...}`."
        )
    return None if value is None else str(value)


def only_for(kind: str, **given: object) -> None:
    for name, value in given.items():
        if value:
            raise UsageError(f"`{name}` is only for {kind}. Leave it out, or check `language`.")


def _optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _switch(_: str, value: object) -> bool:
    return bool(value)


# A Timer's keywords, each with its default and its check. docs/api.md describes them.
_KEYWORDS: dict[str, tuple[object, Check]] = {
    "label": (None, tag),
    "sub_label": (None, tag),
    "description": (None, tag),
    "env": (None, tag),
    "num_threads": (1, lambda name, value: whole_number(name, value, 1)),
    "number": (None, _optional(lambda name, value: whole_number(name, value, 1))),
    "warmup": (10, lambda name, value: whole_number(name, value, 0)),
    "rerun_setup": (False, _switch),
    "environ": (None, lambda _, value: variables(value)),
    "simulate": ((), lambda _, value: simulations(value)),
    "limit": (None, tag),
    "timeout": (None, lambda _, value: seconds(value)),
    "first_run": (True, _switch),
    "leave_out": ((), kinds_of_work),
    "memory": (False, _switch),
    "heap": ("fresh", lambda name, value: one_of(name, value, "fresh", "native")),
    "python_functions": (None, _optional(_switch)),
    "global_setup": ("", lambda _, value: str(value)),
    "sources": ((), strings),
    "flags": ((), strings),
    "compiler": (None, path),
    "compile_commands": (None, path),
    "cwd": (None, path),
}


def options(language: str, given: dict[str, Any]) -> Options:
    """Check a Timer's keywords, and return them as plain values with the defaults filled in."""
    for name in sorted(given.keys() - _KEYWORDS.keys()):
        raise _unknown(name, ["stmt", "setup", "globals", *_KEYWORDS])
    checked: Any = {
        name: check(name, given.get(name, default)) for name, (default, check) in _KEYWORDS.items()
    }
    command = {"argv": (), "function": None, "stdin": None, "inherit_environ": False}
    result: Options = checked | command | {"language": language, "params": {}}
    return result


def _unknown(name: str, known: list[str]) -> UsageError:
    from difflib import get_close_matches

    near = get_close_matches(name, known, 1)
    hint = f"Did you mean `{near[0]}`?" if near else "docs/api.md lists them."
    return UsageError(f"Timer has no argument `{name}`. {hint}")
