"""The `instrbench` command: finds the subcommand, and turns errors into exit statuses."""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

import instrbench
from instrbench.errors import EXIT_ERROR, InstrbenchError, ToolError

# Where each command is. Its module is imported only when it is used.
COMMANDS = {
    "run": "counting.run_command",
    "show": "reading.show_command",
    "diff": "reading.diff_command",
    "exec": "counting.exec_command",
    "compare": "counting.compare_command",
    "bisect": "counting.bisect_command",
    "merge": "reading.merge_command",
    "history": "reading.history_command",
    "inductor": "counting.inductor_command",
    "doctor": "counting.doctor_command",
}


def _unavailable(name: str) -> click.Command:
    def refuse() -> None:
        raise ToolError(f"`{name}` needs Valgrind on Linux. Use WSL, a container or CI.")

    lenient = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, lenient, refuse, short_help="Needs Linux.")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, name = COMMANDS[cmd_name].split(".")
        if sys.platform == "win32" and module != "reading":
            return _unavailable(cmd_name)  # Its module cannot even be imported there.
        command: click.Command = getattr(import_module(f"instrbench.cli.{module}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(100_000)  # Results are many small objects, with no cycles to find.
        try:
            return super().invoke(ctx)
        except InstrbenchError as error:
            from instrbench.cli.reporting import say
            from instrbench.host.secrets import Secrets

            say(ctx.meta.get("secrets", Secrets()).out_of(f"error: {error}"))
            ctx.exit(error.exit_status)
        except BrokenPipeError:
            # The reader left early, as `head` does. Python would complain again when it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(EXIT_ERROR)
        except OSError as error:
            click.echo(f"error: {error}. Check the path, its permissions and free space.", err=True)
            ctx.exit(EXIT_ERROR)


def _print_include_dir(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(Path(instrbench.__file__).parent / "worker" / "include")
        ctx.exit()


@click.group("instrbench", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(instrbench.__version__, prog_name="instrbench")
@click.option(
    "--include-dir",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_include_dir,
    help="Print the folder that holds instrbench.h, and exit.",
)
def main() -> None:
    """Count instructions under Callgrind, and see what a change cost and where.

    Exit status: 0 passed, 1 could not measure or read, 2 wrong usage, 3 the gate failed,
    4 not comparable.
    """
