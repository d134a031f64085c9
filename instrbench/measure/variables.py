"""The caller's environment variables: passing some on, and keeping their values out of texts."""

import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

_SHORTEST_SECRET = 6
FIXED_ENVIRONMENT = (
    "It ran without your environment variables. If it needs some, name them in the setting "
    "`pass-environ`, or give a Timer `environ=`."
)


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
