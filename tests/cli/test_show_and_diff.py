import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import make_stats

from instrbench import Artifact
from instrbench.cli.main import main
from instrbench.report import FORMATS

FAILED = make_stats({}, error="It crashed.")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, results):
    Artifact({k: make_stats(v) if isinstance(v, int) else v for k, v in results.items()}).save(path)


def totals(path):
    return {name: stats.counts() for name, stats in Artifact.load(path).items()}


def cli(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def profile(path, cost):
    Path(path).write_text(f"events: Ir\nfl=k.c\nfn=f\n2 {cost}\ntotals: {cost}\n")


@pytest.mark.parametrize("format", FORMATS)
def test_the_exit_status_is_the_same_in_every_format(format):
    save("base", {"k": 100})
    for status, head in {0: 100, 3: 200, 4: make_stats(100, number=2), 1: FAILED}.items():
        save("head", {"k": head})
        result = cli("diff", "base", "head", "--format", format)
        assert (result.exit_code, result.stderr) == (status, "")


@pytest.mark.parametrize("format", FORMATS)
def test_show_exits_0_whenever_it_can_read(format):
    for results in ({}, {"a": 1, "b": FAILED}):
        save("head", results)
        assert cli("show", "head", "--format", format).exit_code == 0


def test_flags_come_before_settings():
    save("base", {"k": 100})
    save("head", {"k": 105})
    Path("instrbench.toml").write_text('limit = "5%"')
    assert cli("diff", "base", "head").exit_code == 0
    assert cli("diff", "base", "head", "--limit", "4").exit_code == 3
    assert cli("diff", "base", "head", "--limit", "9%", "--limit", "D1mr=1%").exit_code == 4


def test_selection_and_renames():
    save("base", {"old[n=1]": 100, "other": 5})
    save("head", {"new[n=1]": 100})
    rename = "--rename", "old[n=1]=new[n=1]"
    assert cli("diff", "base", "head", *rename).exit_code == 3
    assert cli("diff", "base", "head", *rename, "-k", "new").exit_code == 0
    assert cli("diff", "base", "head", "-k", "typo").exit_code == 3


def test_accepting_some_then_all():
    save("base", {"a": 100, "b": 100, "gone": 100})
    save("head", {"a": 200, "b": 200})
    some = cli("diff", "base", "head", "--accept-only", "a")
    assert (some.exit_code, totals("base")) == (3, {"a": 200, "b": 100, "gone": 100})
    assert some.stderr == (
        "Accepted 1 benchmark into base. Now FAILED: 1 regressed, 1 missing, 1 unchanged\n"
    )
    assert cli("diff", "base", "head", "--accept").exit_code == 0
    assert totals("base") == totals("head")


def test_accepting_creates_a_baseline_but_not_from_a_failure():
    save("head", {"a": 1, "b": FAILED})
    assert cli("diff", "base", "head", "--accept").exit_code == 1
    assert totals("base") == {"a": 1}


def test_a_report_goes_to_a_file_and_the_verdict_to_stderr():
    save("base", {"k": 1})
    save("head", {"k": 2})
    result = cli("diff", "base", "head", "--format", "json", "-o", "out")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "", "FAILED: 1 regressed\n")
    assert json.loads(Path("out").read_text())["passed"] is False


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("diff base base --limit fast", 2, "'fast' is not a limit"),
        ("diff base base --rename a", 2, "is not OLD=NEW"),
        ("diff base base --event D1mr", 1, "--simulate"),
        ("diff absent base", 1, "absent does not exist"),
        ("diff base profile -o base", 2, "would be overwritten"),
        ("diff profile base --accept", 2, "is a profile"),
        ("diff base base --accept-only z", 2, "No benchmark matches 'z'"),
        ("show base -o base", 2, "would be overwritten"),
        ("show base kernal", 1, "Did you mean 'kernel'?"),
        ("show base a b", 2, "one artifact and one name"),
        ("show base --event D1mr", 1, "only Ir"),
    ],
)
def test_bad_input_is_explained_and_damages_nothing(arguments, status, message):
    save("base", {"kernel": 1})
    profile("profile", 1)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli(*arguments.split())
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_show_picks_by_name_even_if_a_file_has_it():
    save("head", {"head": 1, "sort[n=1]": 2, "sort[n=2]": 3})
    for name, expected in {"head": [1], "sort": [2, 3], "sort[n=2]": [3]}.items():
        document = json.loads(cli("show", "head", name, "--format", "json").stdout)
        assert [record["total"] for record in document["benchmarks"]] == expected


def test_profiles_are_summed_paired_and_annotated():
    profile("one.out", 100)
    profile("two.out", 150)
    Path("k.c").write_text("void f() {\n  work();\n}\n")
    assert "250   100.0%       2    work();" in cli("show", "one.out", "two.out", "--lines").stdout
    assert cli("diff", "one.out", "two.out").stdout.endswith("FAILED: 1 regressed\n")


def test_an_ascii_stdout_gets_escapes_in_text_and_utf_8_in_csv():
    save("head", {"größe": 1})
    environ = os.environ | {"PYTHONIOENCODING": "ascii"}
    for format, expected in {"text": rb"gr\xf6\xdfe", "csv": "größe".encode()}.items():
        command = [sys.executable, "-m", "instrbench", "show", "head", "--format", format]
        assert (
            expected in subprocess.run(command, env=environ, capture_output=True, check=True).stdout
        )
