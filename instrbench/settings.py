"""A project's settings: `instrbench.toml`, or `[tool.instrbench]` in pyproject.toml."""

import difflib
import math
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from instrbench.errors import UsageError
from instrbench.host.files import read_whole
from instrbench.results.limit import Limits, parse_limits
from instrbench.results.warnings import CODES
from instrbench.worker import checks

FRAMEWORK_NAMES = ("pytest", "asv", "google-benchmark", "catch2", "cargo")

Reader = Callable[[Any], Any]
"""Turns a value of the file into that of a setting, or raises UsageError."""


def _expect(holds: bool, value: Any, wanted: str) -> Any:
    if not holds:
        raise UsageError(f"it is {value!r}. Give {wanted}.")
    return value


def _value(is_valid: Callable[[Any], bool], wanted: str) -> Reader:
    return lambda value: _expect(is_valid(value), value, wanted)


def _table(read: Reader, example: str) -> Reader:
    def read_table(value: Any) -> dict[str, Any]:
        # An unquoted name with a dot in it reads as a table inside the table.
        flat = isinstance(value, dict) and not any(isinstance(v, dict) for v in value.values())
        _expect(flat, value, f"a table with its names in quotes, such as {{ {example} }}")
        return {name: read(each) for name, each in value.items()}

    return read_table


def _some_of(choices: tuple[str, ...], wanted: str) -> Reader:
    def read_choices(value: Any) -> tuple[str, ...]:
        names = _words(value, wanted)
        _expect(set(names) <= set(choices), value, wanted)
        return tuple(name for name in choices if name in names)

    return read_choices


def _texts(value: Any, wanted: str) -> list[str]:
    items = [value] if isinstance(value, str) else value
    _expect(isinstance(items, list) and all(isinstance(i, str) for i in items), value, wanted)
    return list(items)


def _words(value: Any, wanted: str) -> list[str]:
    return " ".join(_texts(value, wanted)).replace(",", " ").split()


def _limit(value: Any) -> Limits:
    return parse_limits(",".join(map(str, value)) if isinstance(value, list) else value)


def _build(value: Any) -> str:
    words = _texts(value, 'a shell command, such as "make -j2"')
    return value if isinstance(value, str) else shlex.join(words)


def variable_names(value: Any) -> tuple[str, ...]:
    wanted = 'the names of variables without their values, such as ["LD_LIBRARY_PATH"]'
    names = _words(value, wanted)
    if any("=" in name for name in names):  # The message must not repeat a value.
        raise UsageError(f"it holds `=`. Give {wanted}.")
    return tuple(name.removeprefix("$") for name in names)


def command_words(value: Any) -> tuple[str, ...]:
    """A list of arguments, or one string that is split as a shell would."""
    words = _texts(value, 'arguments, such as "-m fast"')
    try:
        return tuple(shlex.split(value) if isinstance(value, str) else words)
    except ValueError as error:
        raise UsageError(f"{value!r} cannot be split into words: {error}.") from None


_switch = _value(lambda v: type(v) is bool, "true or false, without quotes")
_jobs = _value(lambda v: type(v) is int and v > 0, "a whole number above 0")
_warmup = _value(lambda v: type(v) is int and v >= 0, "a whole number, 0 or more")
_timeout = _value(lambda v: type(v) in (int, float) and 0 < v < math.inf, "seconds, above 0")
_framework = _value(lambda v: v in FRAMEWORK_NAMES, f"one of {', '.join(FRAMEWORK_NAMES)}")
_paths = partial(_texts, wanted='a list of files or folders, such as ["benchmarks"]')
_limits = _table(_limit, '"parse*" = "2%"')
_renames = _table(_value(lambda v: type(v) is str, "new names in quotes"), '"old" = "new"')
_leave_out = _table(partial(checks.kinds_of_work, "leave-out"), '"test_serve*" = ["processes"]')
_simulate = _some_of(("cache", "branch"), 'any of ["cache", "branch"]')
_codes = _some_of(CODES, "codes as they stand in brackets at the end of a warning")


@dataclass(frozen=True)
class Settings:
    """What the settings file says, each setting with its Reader. See docs/settings.md."""

    file: Path | None = None
    limit: Annotated[Limits, _limit] = field(default_factory=Limits)
    limits: Annotated[Mapping[str, Limits], _limits] = field(default_factory=dict)
    renames: Annotated[Mapping[str, str], _renames] = field(default_factory=dict)
    paths: Annotated[tuple[Path, ...], _paths] = ()  # absolute
    jobs: Annotated[int | None, _jobs] = None
    timeout: Annotated[float | None, _timeout] = None
    simulate: Annotated[tuple[str, ...], _simulate] = ()
    python_functions: Annotated[bool, _switch] = False
    memory: Annotated[bool, _switch] = False
    # Unless it is set, `compare` and `bisect` read the clock, and the other commands do not.
    time: Annotated[bool | None, _switch] = None
    build: Annotated[str | None, _build] = None
    rebuild: Annotated[bool | None, _switch] = None
    count_all: Annotated[bool, _switch] = False
    pass_environ: Annotated[tuple[str, ...], variable_names] = ()
    warmup: Annotated[int | None, _warmup] = None
    first_run: Annotated[bool, _switch] = True
    leave_out: Annotated[Mapping[str, tuple[str, ...]], _leave_out] = field(default_factory=dict)
    strict: Annotated[bool, _switch] = False
    ignore_warnings: Annotated[tuple[str, ...], _codes] = ()
    fail_on_improvement: Annotated[bool, _switch] = False
    may_skip: Annotated[bool, _switch] = False
    framework: Annotated[str | None, _framework] = None
    framework_args: Annotated[tuple[str, ...], command_words] = ()


_READERS: dict[str, Reader] = {
    name.replace("_", "-"): kind.__metadata__[0]
    for name, kind in Settings.__annotations__.items()
    if name != "file"
}


def load_settings(start: str | os.PathLike[str] | None = None) -> Settings:
    """The nearest settings at or above `start`, by default the working directory."""
    start = Path(os.path.abspath(start or "."))
    for folder in (start, *start.parents):
        tables = {
            file: table
            for file in (folder / "instrbench.toml", folder / "pyproject.toml")
            if os.path.isfile(file) and (table := _read_table(file)) is not None
        }
        if len(tables) > 1:
            raise UsageError(
                f"Both instrbench.toml and pyproject.toml in {folder} hold instrbench's settings. "
                "Keep them in one of the two."
            )
        if tables:
            return _settings(*tables.popitem())
    return Settings()


def _read_table(file: Path) -> Any:
    """The table of settings in this file, or None for a pyproject.toml without one."""
    data = read_whole(file).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    shared = file.name == "pyproject.toml"
    try:
        document = tomllib.loads(text := data.decode())
    except ValueError as error:
        if shared and b"instrbench" not in data:
            return None
        if isinstance(error, UnicodeDecodeError):
            line = data.count(b"\n", 0, error.start) + 1
            raise UsageError(f"{file}:{line}: this is not UTF-8. Save the file as UTF-8.") from None
        raise UsageError(
            f'{file} is not valid TOML: {error}. Put limits and names in quotes: limit = "2%".'
        ) from None
    tools = document.get("tool")
    table = tools.get("instrbench") if isinstance(tools, dict) else None
    if shared:
        for heading in _wrong_headings(document):
            raise UsageError(
                f"The settings under [{heading}] in {file} would not be read. "
                "Write [tool.instrbench]."
            )
    # The table is often pasted from a pyproject.toml, heading and all.
    elif document != {"tool": {"instrbench": table}}:
        table = document["instrbench"] if list(document) == ["instrbench"] else document
    if isinstance(table, dict):
        _refuse_settings_among_names(file, table, text)
    return table


def _wrong_headings(table: dict[str, Any], above: tuple[str, ...] = ()) -> Iterator[str]:
    """The tables of a pyproject.toml that hold our settings under a heading that is not ours."""
    for key, inner in table.items():
        heading = (*above, key)
        if not isinstance(inner, dict) or not inner or heading == ("tool", "instrbench"):
            continue
        # Deeper down, other tools name instrbench as a dependency, with keys such as `build`.
        enough = any if len(heading) <= 2 else all
        alike = difflib.get_close_matches(key.lower(), ["instrbench"], cutoff=0.8)
        if alike and enough(name.replace("_", "-") in _READERS for name in inner):
            yield ".".join(heading)
        yield from _wrong_headings(inner, heading)


def _refuse_settings_among_names(file: Path, table: dict[str, Any], text: str) -> None:
    """Refuse a setting written below `[limits]`, where TOML would take it for a benchmark."""
    for heading in ("limits", "renames"):
        for key, value in table[heading].items() if isinstance(table.get(heading), dict) else ():
            if not _is_setting(key, value):
                continue
            # `"build" = 500` and `{ build = 500 }` do mean a benchmark, and so does `build = "2%"`.
            as_name = re.search(rf"""(["']{key}["']|[{{,][ \t]*{key})\s*=""", text)
            if not as_name and (key == "limit" or not str(value).endswith("%")):
                raise UsageError(
                    f"The setting {key!r} in {file} stands below [{heading}], where it would name "
                    f"a benchmark. Move it above that heading. For a benchmark of this name, "
                    f'put it in quotes: "{key}".'
                )


def _is_setting(key: str, value: object) -> bool:
    try:
        _READERS[key.replace("_", "-")](value)
    except (KeyError, UsageError):
        return False
    return True


def _settings(file: Path, table: Any) -> Settings:
    if not isinstance(table, dict):
        raise UsageError(f"The settings in {file} must be a table. Write [tool.instrbench].")
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("_", "-")
        if name == "method":
            raise UsageError(f"Remove `method` from {file}: there is now one way of counting.")
        if name not in _READERS:
            nearest = difflib.get_close_matches(name.lower(), _READERS, n=1)
            remedy = f"Did you mean {nearest[0]!r}? " if nearest else ""
            raise UsageError(
                f"{file} has an unknown setting {key!r}. {remedy}"
                f"The settings are {', '.join(_READERS)}."
            )
        try:
            values[name.replace("-", "_")] = _READERS[name](value)
        except UsageError as error:
            raise UsageError(f"The setting {key!r} in {file} is wrong: {error}") from None
    values["paths"] = tuple(file.parent / path for path in values.get("paths", ()))
    return Settings(file, **values)
