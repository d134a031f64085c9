"""A flag that can have no effect is never accepted in silence."""

import pytest
from click.testing import CliRunner
from git_projects import Repo

from instrbench.cli.main import main


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["bisect", "main~1", "main", "--strict"], "leave out --strict"),
        (["inductor", "trace", "--time"], "leave out --time"),
        (["inductor", "trace", "--memory"], "leave out --memory"),
    ],
)
def test_a_flag_that_could_do_nothing_is_refused(tmp_path, monkeypatch, args, message):
    monkeypatch.chdir(Repo.create(tmp_path / "repo").top)
    done = CliRunner().invoke(main, args)
    assert done.exit_code == 2
    assert message in done.output


@pytest.mark.parametrize(
    "flag", ["--limit=2%", "--fail-on-improvement", "--rename=a=b", "--ignore-environment"]
)
def test_a_flag_of_the_gate_says_that_it_needs_a_baseline(empty_cwd, flag):
    done = CliRunner().invoke(main, ["run", "absent", flag])
    assert f"{flag.partition('=')[0]} needs --baseline" in done.output
