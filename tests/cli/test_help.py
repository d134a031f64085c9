import click
import pytest
from click.testing import CliRunner

from instrbench.cli.main import COMMANDS, main


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_every_option_once(name):
    screen = CliRunner().invoke(main, [name, "--help"]).output
    firsts = [line.split()[0].rstrip(",") for line in screen.splitlines() if line[:3] == "  -"]
    options = [each for each in main.get_command(None, name).params if type(each) is click.Option]
    assert sorted(firsts) == sorted(["-h", *(each.opts[0] for each in options)])


def test_the_common_options_come_first():
    screen = CliRunner().invoke(main, ["compare", "--help"]).output
    marks = "--suite", "--limit", "Measure more:", "--simulate", "The gate:", "--rename"
    places = [
        screen.index(f" {mark}" if mark[0] == "-" else mark, screen.index("Options:"))
        for mark in marks
    ]
    assert places == sorted(places)
