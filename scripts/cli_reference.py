"""Prints docs/cli.md from the commands' own help."""

import click

from instrbench.cli.main import COMMANDS, main

INTRODUCTION = """\
# Command line

This page is the output of `--help`; `make docs` rewrites it. Results go to stdout, progress and
errors to stderr. Flags come before [settings](settings.md).

| exit status | meaning |
|---|---|
| 0 | passed |
| 1 | could not measure or read, or was interrupted |
| 2 | wrong usage |
| 3 | the gate failed |
| 4 | not comparable |

Where several apply, 1 comes before 4 before 3, in every format. `show` exits 0 whenever it can
read.

| variable | meaning |
|---|---|
| `INSTRBENCH_CACHE_DIR` | where builds and bytecode are cached; default `~/.cache/instrbench` |
| `CC`, `CXX`, `RUSTC` | the compiler of a Timer that names none |
| `CI` | if not empty, [pytest](pytest.md) fails where it would skip |
| `NO_COLOR` | no colour on a terminal |
"""


def reference() -> str:
    top = click.Context(main, None, "instrbench", terminal_width=96, **main.context_settings)
    contexts = [top, *(click.Context(main.get_command(top, name), top, name) for name in COMMANDS)]
    pages = (f"## {each.command_path}\n\n```text\n{each.get_help()}\n```\n" for each in contexts)
    return "\n".join([INTRODUCTION, *pages])


if __name__ == "__main__":
    print(reference(), end="")
