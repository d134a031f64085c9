"""A project's settings: `instrbench.toml`, or `[tool.instrbench]` in pyproject.toml."""

import difflib
import math
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from instrbench.errors import UsageError
from instrbench.host.files import read_whole
from instrbench.results.limit import Limits, parse_limits
from instrbench.results.warnings import CODES
from instrbench.worker import checks

FRAMEWORK_NAMES = ("pytest", "asv", "google-benchmark", "catch2", "cargo")

_SIMULATIONS = ("cache", "branch")


def _expect(holds: bool, value: object, wanted: str) -> None:
    if not holds:
        raise UsageError(f"it is {value!r}. Give {wanted}.")


def _limit(value: Any) -> Limits:
    return parse_limits(",".join(map(str, value)) if isinstance(value, list) else value)


def _table(value: Any, example: str) -> dict[str, Any]:
    # An unquoted name with a dot in it reads as a table inside the table.
    flat = isinstance(value, dict) and not any(isinstance(v, dict) for v in value.values())
    _expect(flat, value, f"a table with its names in quotes, such as {{ {example} }}")
    return dict(value)


def _limits(value: Any) -> dict[str, Limits]:
    return {name: _limit(limit) for name, limit in _table(value, '"parse*" = "2%"').items()}


def _renames(value: Any) -> dict[str, str]:
    table = _table(value, '"old" = "new"')
    _expect(all(isinstance(new, str) for new in table.values()), value, "new names in quotes")
    return table


def _texts(value: Any, wanted: str) -> list[str]:
    items = [value] if isinstance(value, str) else value
    _expect(isinstance(items, list) and all(isinstance(i, str) for i in items), value, wanted)
    return list(items)


def _paths(value: Any) -> list[str]:
    return _texts(value, 'a list of files or folders, such as ["benchmarks"]')


def _jobs(value: Any) -> int:
    _expect(type(value) is int and value > 0, value, "a whole number above 0")
    return int(value)


def _warmup(value: Any) -> int:
    _expect(type(value) is int and value >= 0, value, "a whole number, 0 or more")
    return int(value)


def _leave_out(value: Any) -> dict[str, tuple[str, ...]]:
    table = _table(value, '"test_serve*" = ["processes"]')
    return {name: checks.kinds_of_work("leave-out", kinds) for name, kinds in table.items()}


def _timeout(value: Any) -> float:
    _expect(type(value) in (int, float) and 0 < value < math.inf, value, "seconds, above 0")
    return float(value)


def _switch(value: Any) -> bool:
    _expect(isinstance(value, bool), value, "true or false, without quotes")
    return bool(value)


def _build(value: Any) -> str:
    words = _texts(value, 'a shell command, such as "make -j2"')
    return value if isinstance(value, str) else shlex.join(words)


def _framework(value: Any) -> str:
    _expect(value in FRAMEWORK_NAMES, value, f"one of {', '.join(map(repr, FRAMEWORK_NAMES))}")
    return str(value)


def variable_names(value: Any) -> tuple[str, ...]:
    wanted = 'the names of variables without their values, such as ["LD_LIBRARY_PATH"]'
    names = " ".join(_texts(value, wanted)).replace(",", " ").split()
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


def _simulate(value: Any) -> tuple[str, ...]:
    return _some_of(value, _SIMULATIONS, 'any of ["cache", "branch"]')


def _codes(value: Any) -> tuple[str, ...]:
    return _some_of(value, CODES, "codes as they stand in brackets at the end of a warning")


def _some_of(value: Any, choices: tuple[str, ...], wanted: str) -> tuple[str, ...]:
    names = ",".join(_texts(value, wanted)).replace(",", " ").split()
    _expect(set(names) <= set(choices), value, wanted)
    return tuple(name for name in choices if name in names)


def _read_by(reader: Callable[[Any], object]) -> dict[str, object]:
    return {"reader": reader}


@dataclass(frozen=True)
class Settings:
    """What the settings file says. docs/settings.md describes each."""

    file: Path | None = None
    limit: Limits = field(default_factory=Limits, metadata=_read_by(_limit))
    limits: Mapping[str, Limits] = field(default_factory=dict, metadata=_read_by(_limits))
    renames: Mapping[str, str] = field(default_factory=dict, metadata=_read_by(_renames))
    paths: tuple[Path, ...] = field(default=(), metadata=_read_by(_paths))  # absolute
    jobs: int | None = field(default=None, metadata=_read_by(_jobs))
    timeout: float | None = field(default=None, metadata=_read_by(_timeout))
    simulate: tuple[str, ...] = field(default=(), metadata=_read_by(_simulate))
    python_functions: bool = field(default=False, metadata=_read_by(_switch))
    memory: bool = field(default=False, metadata=_read_by(_switch))
    # Unless it is set, `compare` and `bisect` read the clock, and the other commands do not.
    time: bool | None = field(default=None, metadata=_read_by(_switch))
    build: str | None = field(default=None, metadata=_read_by(_build))
    rebuild: bool | None = field(default=None, metadata=_read_by(_switch))
    count_all: bool = field(default=False, metadata=_read_by(_switch))
    pass_environ: tuple[str, ...] = field(default=(), metadata=_read_by(variable_names))
    warmup: int | None = field(default=None, metadata=_read_by(_warmup))
    first_run: bool = field(default=True, metadata=_read_by(_switch))
    leave_out: Mapping[str, tuple[str, ...]] = field(
        default_factory=dict, metadata=_read_by(_leave_out)
    )
    strict: bool = field(default=False, metadata=_read_by(_switch))
    ignore_warnings: tuple[str, ...] = field(default=(), metadata=_read_by(_codes))
    fail_on_improvement: bool = field(default=False, metadata=_read_by(_switch))
    may_skip: bool = field(default=False, metadata=_read_by(_switch))
    framework: str | None = field(default=None, metadata=_read_by(_framework))
    framework_args: tuple[str, ...] = field(default=(), metadata=_read_by(command_words))


_READERS = {f.name.replace("_", "-"): f.metadata["reader"] for f in fields(Settings) if f.metadata}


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
