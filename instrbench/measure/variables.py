"""The caller's environment variables: passing some on, and noticing when one was missed."""

import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

_SHORTEST_SECRET = 6
# libz.so.1: cannot open shared object file      No module named 'acme'      sh: 1: go: not found
_NOT_FOUND = re.compile(r".*(?:not found|No such file|cannot open|No module named).*", re.I)
# What a search path's folders hold, for a name in such a line.
_SUFFIXES = {"PKG_CONFIG_PATH": (".pc",), "PYTHONPATH": (".py", "/__init__.py")}


def passed_variables(patterns: Iterable[str]) -> dict[str, str]:
    """The caller's variables that the setting `pass-environ` names."""
    wanted = tuple(patterns)
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if any(fnmatchcase(name, pattern) for pattern in wanted)
    }


def without_values(text: str, variables: Mapping[str, str]) -> str:
    """`text` with `$NAME` in place of each value that is long enough to be a secret."""
    names = {value: name for name, value in variables.items() if len(value) >= _SHORTEST_SECRET}
    values = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(values, lambda found: f"${names[found[0]]}", text) if names else text


def dropped_hint(failure: str, environment: Mapping[str, str], code: str = "") -> str:
    """A line to add to the `failure` of a process that had `environment`, and ran `code`.

    It names the caller's variables that those mention, and the search paths that hold what was
    not found.
    """
    named = set(re.findall(r"\w+", failure)) | set(re.findall(r"""["'](\w+)["']""", code))
    named = {name for name in named if len(name) > 1 and (name.isupper() or "_" in name)}
    missing = set(re.findall(r"[\w.+-]*\w", " ".join(_NOT_FOUND.findall(failure))))
    dropped = [
        name
        for name, value in sorted(os.environ.items())
        if (name not in environment and name in named)
        or any(
            _finds(name, value, file) and not _finds(name, environment.get(name, ""), file)
            for file in (missing if name.endswith("PATH") else ())
        )
    ]
    if not dropped:
        return ""
    listed = ", ".join(f'"{name}"' for name in dropped)
    return (
        f"\nIt ran without your {' and '.join(dropped)}: a counted process has a fixed "
        f"environment. If that is the cause, put `pass-environ = [{listed}]` in the "
        "settings. collect_callgrind() reads none: give its Timer `environ=`."
    )


def _finds(variable: str, value: str, name: str) -> bool:
    return any(
        os.path.isfile(os.path.join(folder, name + suffix))
        for folder in filter(None, value.split(os.pathsep))
        for suffix in _SUFFIXES.get(variable, ("",))
    )
