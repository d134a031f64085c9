"""Choosing benchmarks by name: `-k`, `--shard` and patterns.

Names hold brackets, so only `*` and `?` are special in a pattern.
"""

import hashlib
import re
from collections.abc import Callable, Container, Iterable
from functools import lru_cache

from instrbench.errors import UsageError
from instrbench.results.artifact import Artifact
from instrbench.results.schema import Shard

Selection = Callable[[str], bool]

_WORDS = ("and", "or", "not")
# The ends of `sort[n=10]`, `sort/10` and `sort/size:10/real_time`
_PARAMETERS = r"\[.*\]|/(?:\w+:)?-?[\d.]+(?:/.*)?"
# program/region      test_parse::label      test_parse#2
_LAST_PIECE = re.compile(r"(.*)(?:/|::|#).*", re.S)


def parse_keywords(expression: str) -> Selection:
    """Parse `-k`: parts of names, in any case, joined by `and`, `or`, `not` and brackets."""
    # `sort and not (n=10 or n=20)`
    tokens = re.findall(r"[()]|[^\s()]+", expression)
    if not any(word in tokens for word in _WORDS):
        tokens = [expression.strip()]  # So that a name with spaces or brackets can be pasted.

    def wrong() -> UsageError:
        return UsageError(f"-k {expression!r} is not an expression. Try 'sort and not n=10'.")

    def joined(word: str, combine: Callable[[Iterable[bool]], bool]) -> Selection:
        terms = []
        while True:
            terms.append(joined("and", all) if word == "or" else single())
            if tokens[:1] != [word]:
                return lambda name: combine(term(name) for term in terms)
            tokens.pop(0)

    def single() -> Selection:
        token = tokens.pop(0) if tokens else ")"
        if token == "not":
            inner = single()
            return lambda name: not inner(name)
        if token == "(":
            group = joined("or", any)
            if not tokens or tokens.pop(0) != ")":
                raise wrong()
            return group
        if token in (")", *_WORDS):
            raise wrong()
        return lambda name: token.casefold() in name.casefold()

    selection = joined("or", any)
    if tokens:
        raise wrong()
    return selection


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)  # 1/4
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard {text!r} is not I/N with I from 1 to N, such as 1/4.")
    return int(match[1]), int(match[2])


def take_shard(names: Iterable[str], index: int, count: int) -> tuple[Shard, Selection]:
    """Deal the names out to the shards in turn. An unknown name belongs to the first shard."""
    ordered = sorted(names)
    digest = hashlib.sha256(repr(ordered).encode(errors="backslashreplace")).hexdigest()[:16]
    turns = {name: turn % count + 1 for turn, name in enumerate(ordered)}
    shard = Shard(index, count, digest)
    return shard, lambda name: turns.get(owner_of(name, turns) or name, 1) == index


def owner_of(result: str, benchmarks: Container[str]) -> str | None:
    """Find the benchmark that gives this result, as `name` gives `name/region`."""
    while result and result not in benchmarks:
        piece = _LAST_PIECE.fullmatch(result)
        result = piece[1] if piece else ""
    return result or None


def covered(selected: Selection, benchmarks: Container[str], head: Artifact) -> Selection:
    """Select the results that `head` must hold, after a run that knew these `benchmarks`.

    The regions of a program that was not counted, or that failed, are not missing.
    """

    def is_covered(name: str) -> bool:
        owner = owner_of(name, benchmarks)
        if owner is None or owner == name or name in head:
            return selected(name)
        if owner in head:
            return selected(name) and head[owner].error is None
        # A test whose counts all have labels, or that was skipped, has no result of its own name.
        return selected(name) and selected(owner)

    return is_covered


def matches(pattern: str, name: str) -> bool:
    """Whether `pattern` fits all of `name`, or all of it before its parameters."""
    return _compiled(pattern).fullmatch(name) is not None


def without_parameters(name: str) -> str:
    return re.sub(rf"(?s)(?:{_PARAMETERS})\Z", "", name)


def specificity(pattern: str) -> int:
    """The number of characters that a pattern spells out."""
    return len(pattern) - pattern.count("*") - pattern.count("?")


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    wild = re.escape(re.sub(r"\*+", "*", pattern)).replace(r"\*", ".*").replace(r"\?", ".")
    return re.compile(wild + f"(?:{_PARAMETERS})?", re.DOTALL)
