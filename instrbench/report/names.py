"""Long names, shortened so that a reader can still tell what they are and tell them apart.

A C++ or Rust function loses its return type, then its template arguments and parameters, then its
outer scopes, and never its own name. A benchmark loses its outer scopes, such as a test's file and
class, and then its middle. Any other name loses its middle.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple

_GAP = "..."
_CLONE = " [clone "  # f(int) [clone .cold]
_CLOSING = {"<": ">", "(": ")", "{": "}", "[": "]"}
# `void std::vector<int>::operator<< <char>(int) const` is `void`, ` `, `std`, `::`, `vector`, ...
# Brackets in an operator's name, in Rust's `->` and in `void (*f())(int)` enclose nothing.
_TOKEN = re.compile(
    r"""\boperator(?:\(\) | \[\] | [-+*/%^&|~!=<>,]+\ ? | \ [\w\ :*&]+(?:\[\])?)
      | -> | :: | \.<locals>\. | <\w{1,8}> | \w+ | .""",
    re.VERBOSE | re.DOTALL,
)
_SCOPE_ENDS = ("::", ".<locals>.")
# `tests/test_url.py::` and `TestJoin::` before `test_long[a::b]`, or `url.` and `Join.` in asv's
_BENCHMARK_SCOPE = re.compile(r"[\w./-]+::|\w+\.(?=[^\W\d]\w*(?:[.[]|$))")


class _Token(NamedTuple):
    text: str
    depth: int  # the brackets around it
    outermost: str  # the first of them


def cut(text: str, room: int) -> str:
    """Cut the middle out of `text` so that it fits."""
    if len(text) <= room:
        return text
    tail = max(room // 3, 1)
    return f"{text[: max(room - tail - len(_GAP), 1)]}{_GAP}{text[-tail:]}"


def path(file: str, room: int) -> str:
    """Drop a path's first folders until it fits. The file's own name always stays."""
    folders = file.split("/")
    endings = ("/".join([_GAP, *folders[start:]]) for start in range(1, len(folders)))
    return next((text for text in (file, *endings) if len(text) <= room), folders[-1])


def benchmark(name: str, room: int) -> str:
    """Drop a benchmark's outer scopes, such as a test's file, and then its middle."""
    text = rest = name
    while len(text) > room and (scope := _BENCHMARK_SCOPE.match(rest)):
        rest = rest[scope.end() :]
        text = _GAP + rest
    return cut(text, room)


def function(name: str, room: int) -> str:
    """Return the fullest form of a function's name that fits, or else the shortest form."""
    for text in _forms(name):
        if len(text) <= room:
            break
    return min(text, name, key=len)


def distinct(names: Iterable[str], room: int, shorten: Callable[[str, int], str]) -> dict[str, str]:
    """Shorten each name. Names that would look the same get a suffix that tells them apart."""
    short = {name: shorten(name, room) for name in names}
    marks: dict[str, list[str]] = defaultdict(list)
    for last_resort in (False, False, True):
        alike = defaultdict(list)
        for name, text in short.items():
            alike[text].append(name)
        for group in (group for group in alike.values() if len(group) > 1):
            columns = enumerate(zip_longest(*group))
            same = next(index for index, letters in columns if len(set(letters)) > 1)
            for number, name in enumerate(group, start=1):
                marks[name].append(f"#{number}" if last_resort else _word_at(name, same))
                words = ", ".join(filter(None, marks[name]))
                mark = f" [{words}]" if words else ""
                short[name] = shorten(name, room - len(mark)) + mark
    return short


def _word_at(name: str, position: int) -> str:
    """The word of `name` at `position`. At punctuation, the words on both sides of it."""
    plain, _, clone = name.partition(_CLONE)
    if position >= len(plain):
        return clone.replace(_CLONE, "").replace("]", "")
    inside = re.match(r"\w", name[position:])
    # Around the comma of `f(int, long)`, this is `int` and `, long`.
    before = re.findall(r"\w*$" if inside else r"\w*\W*$", name[max(position - 12, 0) : position])
    after = re.findall(r"^\W?(?: ?\w)?\w*", name[position : position + 12])
    return f"{before[0]}{after[0]}"


def _forms(name: str) -> Iterator[str]:
    """Ever shorter ways to write a function's name."""
    yield name
    tokens = _without_return_type(list(_tokens(name.partition(_CLONE)[0])))
    for templates, parameters in ((9, 9), (2, 2), (1, 2), (1, 1), (0, 1), (0, 0)):
        yield _join(tokens, templates, parameters)
    # A lambda or a closure has no name of its own, so it keeps that of the function around it.
    starts = [i + 1 for i, t in enumerate(tokens[:-1]) if t.text in _SCOPE_ENDS and not t.depth]
    named = [i for i in starts if tokens[i].text not in (*_CLOSING, "operator()")]
    for start in named:
        yield _GAP + _join(tokens[start - 1 :], 0, 0)
    if named:
        yield _join(tokens[named[-1] :], 0, 0)


def _tokens(name: str) -> Iterator[_Token]:
    opened: list[str] = []
    for found in _TOKEN.finditer(name):
        text = found[0]
        # In `f<(1 < 2)>`, the inner `<` is never closed.
        while text == ")" and "(" in opened and opened[-1] == "<":
            opened.pop()
        if opened and text == _CLOSING[opened[-1]]:
            opened.pop()
        yield _Token(text, len(opened), opened[0] if opened else "")
        if text in _CLOSING and name[found.start() - 1 : found.end() + 1] not in (" (*", " (&"):
            opened.append(text)


def _without_return_type(tokens: list[_Token]) -> list[_Token]:
    """Remove the return type, which only C++ template functions have in their names."""
    start = 0
    for index, (text, depth, _) in enumerate(tokens):
        if text == " " and not depth:
            start = index + 1
        elif text == "(" and not depth and index > start and tokens[index - 1].text != "::":
            return tokens[start:]
    return tokens


def _join(tokens: Iterable[_Token], templates: int, parameters: int) -> str:
    """Join a name's tokens, with `...` for templates and parameters nested deeper than this."""
    texts: list[str] = []
    for text, depth, outermost in tokens:
        is_lambda = outermost == "{" and depth == 1  # {lambda(int)#1}
        if is_lambda or depth <= (templates if outermost == "<" else parameters):
            texts.append(text)
        elif texts[-1] != _GAP:
            texts.append(_GAP)
    return "".join(texts)
