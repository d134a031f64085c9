from click.testing import CliRunner
from support import make_stats

from instrbench import Artifact
from instrbench.cli.main import main


def test_an_improvement_fails_on_request_until_it_is_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Artifact({"gain": make_stats(1000), "noise": make_stats(1000)}).save("base.json")
    Artifact({"gain": make_stats(900), "noise": make_stats(990)}).save("head.json")

    def diff(*flags):
        return CliRunner().invoke(main, ["diff", "base.json", "head.json", *flags])

    assert diff().exit_code == 0
    failed = diff("--fail-on-improvement")
    assert failed.exit_code == 3
    assert "FAILED: 1 improved, 1 unchanged" in failed.output
    assert "Accept it, to keep the gain" in failed.output
    (tmp_path / "instrbench.toml").write_text("fail-on-improvement = true")
    assert diff().exit_code == 3
    assert "<failure" in diff("--format", "junit").output
    assert diff("--accept").exit_code == 0
    assert diff().exit_code == 0
