"""Keeping the values of environment variables out of what is stored, printed or posted.

Secret are the variables that `pass-environ` names, and any other that looks like a credential.
`$NAME` takes the place of a value. This guards against accidents: code that means to leak a value
can always encode it.
"""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from urllib.parse import quote, quote_plus, unquote

from instrbench.errors import InstrbenchError

_SHORTEST = 6  # A shorter value, such as `1` or `true`, would be found all over any text.
_SHORTEST_PIECE = 8
# GITHUB_TOKEN      PGPASSWORD      AWS_SECRET_ACCESS_KEY      npm_config__auth      SENTRY_DSN
_SECRET_NAME = re.compile(
    r"SECRET|PASS(WOR)?D|PASSW|PASSPHRASE|CREDENTIAL|WEBHOOK|TOKEN(_|$)|(API|PRIVATE|ACCESS)_?KEY"
    r"|(^|_)(KEY|PASS|PW|PAT|AUTH|AUTHORIZATION|DSN|JWT|COOKIE)$|_PWD$",
    re.IGNORECASE,
)
# ghp_16C7e42F292c      -----BEGIN OPENSSH PRIVATE KEY-----
_SECRET_VALUE = re.compile(r"^(gh[pousr]_|github_pat_|glpat-|xox[a-z]-|sk-|pypi-Ag)|PRIVATE KEY--")
# postgres://app:hunter2@db      https://0f3a9c1b7e2d4a68@sentry.io
_URL_PASSWORD = re.compile(r"://(?:[^/@\s:]*:([^/\s]+)|([^/@\s:]{12,}))@")
# postgres      100000
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{,11}|\d{,9}")


def passed_variables(patterns: Iterable[str]) -> dict[str, str]:
    """The caller's variables that the setting `pass-environ` names."""
    wanted = tuple(patterns)
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if any(fnmatchcase(name, pattern) for pattern in wanted)
    }


def looks_secret(name: str) -> bool:
    """Whether the caller's variable of this name seems to hold a credential, and not its path."""
    value = os.environ[name]
    if _SECRET_NAME.search(name):
        return not (value.startswith("/") and os.path.exists(value))
    is_test_id = name == "PYTEST_CURRENT_TEST"  # A test of URLs may have one as its parameter.
    return not is_test_id and bool(_SECRET_VALUE.search(value) or _URL_PASSWORD.search(value))


class Secrets:
    """The secrets in this process's environment, given the patterns of `pass-environ`."""

    def __init__(self, pass_environ: Iterable[str] = ()) -> None:
        self._passed = passed_variables(pass_environ)
        names = sorted({*self._passed, *filter(looks_secret, os.environ)})
        self._names = {form: name for name in names for form in _forms(os.environ[name])}

    def out_of_label(self, text: str) -> str:
        """Replace whole values in a name or a statement, which must otherwise stay as it is.

        `POSTGRES_PASSWORD=postgres` must not rename `test_query[postgres]` on one machine alone,
        so a plain word is replaced only where the benchmark can have read it from the variable.
        """
        return self._in_labels.sub(self._stand_in, text)

    def out_of_name(self, name: str) -> str:
        """The same for a benchmark's name. The file in `file::test` is still needed as a path."""
        file, colons, test = name.partition(".py::")
        return file + colons + self.out_of_label(test) if colons else self.out_of_label(name)

    def out_of(self, text: str) -> str:
        """Replace values in an error or a log, also where they are cut short or taken apart."""
        text = self._in_messages.sub(self._stand_in, text)
        kept, copied, start = [], 0, 0
        while self._by_piece and start < len(text):
            end, name = self._piece_at(text, start)
            if name:
                kept += [text[copied:start], f"${name}"]
                copied = end
            start = max(copied, start + 1)
        return "".join([*kept, text[copied:]])

    @contextmanager
    def out_of_errors(self) -> Iterator[None]:
        try:
            yield
        except InstrbenchError as error:
            error.args = (self.out_of(error.args[0]), *error.args[1:])
            raise

    def _piece_at(self, text: str, start: int) -> tuple[int, str | None]:
        """Where the piece of a value that starts here ends, and the name of its variable."""
        end = start + _SHORTEST
        if (name := self._by_piece.get(text[start:end])) is None:
            return start, None
        while text[end + 1 - _SHORTEST : end + 1] in self._by_piece:
            end += 1
        piece = text[start:end]
        is_cut = text.startswith(("...", "…"), end) or text.endswith(("...", "…"), 0, start)
        # `postgresql` and `localhost` are pieces of a value too, but are no secret.
        is_odd = len(piece) >= _SHORTEST_PIECE and not re.fullmatch(r"\D[^\dA-Z]*", piece)
        return end, name if is_cut or is_odd else None

    def _stand_in(self, found: re.Match[str]) -> str:
        return f"${self._names[found[0]]}"

    @cached_property
    def _in_messages(self) -> re.Pattern[str]:
        return _any_of(self._names)

    @cached_property
    def _in_labels(self) -> re.Pattern[str]:
        return _any_of(
            form
            for form, name in self._names.items()
            if name in self._passed or not _PLAIN_WORD.fullmatch(form)
        )

    @cached_property
    def _by_piece(self) -> dict[str, str]:
        """Each variable by every short run of its characters. A piece of a path tells nothing."""
        return {
            form[start : start + _SHORTEST]: name
            for form, name in self._names.items()
            if not _is_path(os.environ[name])
            for start in range(len(form) - _SHORTEST + 1)
        }


def _is_path(value: str) -> bool:
    return value.startswith("/") and os.path.exists("/".join(value.split("/")[:2]))


def _forms(value: str) -> Iterator[str]:
    """A value and the password in it, as Python, pytest, JSON, a shell or a URL may write them."""
    passwords = ("".join(found) for found in _URL_PASSWORD.findall(value))
    for text in {value, value.strip(), *(w for each in passwords for w in (each, unquote(each)))}:
        if len(text) >= _SHORTEST:
            data, quoted = os.fsencode(text), shlex.quote(text)
            yield from (text, repr(text)[1:-1], repr(data)[2:-1], json.dumps(text)[1:-1])
            yield from (text.encode("unicode_escape").decode(), quote(data, ""), quote_plus(data))
            yield from (ascii(text)[1:-1], quoted if quoted == text else quoted[1:-1])


def _any_of(forms: Iterable[str]) -> re.Pattern[str]:
    """A pattern for these, the longest first. A plain word is not looked for inside another."""
    patterns = (
        rf"(?<![^\W_]){form}(?![^\W_])" if _PLAIN_WORD.fullmatch(form) else re.escape(form)
        for form in sorted(forms, key=len, reverse=True)
    )
    return re.compile("|".join(patterns) or "(?!)")


def without_home(text: str, stand_in: str = "~", if_linked: str = "~") -> str:
    """Replace the path of the user's home folder, which holds the user's name.

    Where that path has a symbolic link in it, `if_linked` stands for the real one.
    """
    home = os.path.expanduser("~").rstrip("/")
    if not home.startswith("/"):
        return text
    words = {os.path.realpath(home): if_linked, home: stand_in}

    def replaced(found: re.Match[str]) -> str:
        # Where the home is /root, the XPath /root/item is no path.
        is_path = found[1].count("/") > 1 or os.path.lexists(found[0])
        return words[found[1]] + found[0].removeprefix(found[1]) if is_path else found[0]

    for folder in map(re.escape, sorted(words, key=len, reverse=True)):
        # Not the end of a longer path, such as /srv/root, but also in -I/root and after a \n.
        start = rf"(?:(?<![\w.]{folder})|(?<=[-\\]\w{folder}))"
        text = re.sub(rf"({folder}){start}(?![\w-]|\.\w)(?:/[\w.-]+)?", replaced, text)
    return text
