"""Errors, warnings and notes, each said once however many benchmarks it is true of."""

from collections.abc import Iterable

from instrbench.report.cells import indented, printable, printable_lines

_MOST_NAMES = 3


def grouped(kind: str, remarks: Iterable[tuple[str, str]], benchmarks: int) -> list[list[str]]:
    """The lines of each distinct (name, sentence) remark, in a report on so many benchmarks."""
    names_by_text: dict[str, list[str]] = {}
    for name, text in remarks:
        names_by_text.setdefault(text, []).append(name)
    groups = []
    for text, names in names_by_text.items():
        who = ", ".join(names[:_MOST_NAMES])
        if len(names) > _MOST_NAMES:
            rest = f"{who} and {len(names) - _MOST_NAMES:,} more"
            who = f"all {benchmarks:,} benchmarks" if len(names) == benchmarks else rest
        first, *more = printable_lines(text)
        groups.append([f"{kind}: {printable(who)}: {first}", *indented(more)])
    return groups


def flat(groups: Iterable[list[str]]) -> list[str]:
    return [line for group in groups for line in group]
