"""Prints docs/cli.md from the commands' own help, with each option once."""

import inspect
import re
from collections import defaultdict

import click

from instrbench.cli.main import COMMANDS, main

INTRODUCTION = """\
# Command line

This page is made from `--help`; `make docs` rewrites it. Results go to stdout, progress and errors
to stderr. Flags come before [settings](settings.md).

The exit status is 0 passed, 1 could not measure or read or was interrupted, 2 wrong usage, 3 the
gate failed, 4 not comparable. Where several apply, 1 comes before 4 before 3, in every format.

| variable | meaning |
|---|---|
| `INSTRBENCH_CACHE_DIR` | the place of [the cache](how-it-works.md#the-cache) |
| `CC`, `CXX`, `RUSTC` | the compiler of a Timer that names none |
| `CI`, `BUILD_NUMBER`, `TF_BUILD` | if not empty, [pytest](pytest.md#baselines) never skips |
| `NO_COLOR` | no colour on a terminal |
"""


def table(heading: str, *rows: tuple[str, ...]) -> str:
    def line(cells: tuple[str, ...]) -> str:
        escaped = (re.sub(r"[|*]", r"\\\g<0>", " ".join(cell.split())) for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    columns, *body = rows
    return f"## {heading}\n\n{line(columns)}|{'---|' * len(columns)}\n{''.join(map(line, body))}"


def reference() -> str:
    top = click.Context(main, None, "instrbench")
    contexts = [click.Context(main.get_command(top, name), top, name) for name in COMMANDS]
    commands, options = [], defaultdict(list)
    for each in contexts:
        arguments = each.command.collect_usage_pieces(each)[1:]
        usage = " ".join([each.info_name, *arguments])
        commands.append((f"`{usage}`", inspect.cleandoc(each.command.help)))
    for each in (top, *contexts):
        for option in each.command.params:
            if isinstance(option, click.Option) and (record := option.get_help_record(each)):
                options[record].append(each.info_name)
    rows = [(f"`{flags}`", ", ".join(users), text) for (flags, text), users in options.items()]
    rows.sort(key=lambda row: row[0].lstrip("`-"))
    return "\n".join(
        [
            INTRODUCTION,
            table("Commands", ("instrbench ...", "what it does"), *commands),
            table("Options", ("option", "of", "meaning"), *rows),
        ]
    )


if __name__ == "__main__":
    print(reference(), end="")
