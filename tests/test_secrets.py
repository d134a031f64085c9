"""No secret and no home folder gets into what is stored or printed, and no text commands CI."""

import json
import shlex
from urllib.parse import quote

import pytest
from support import make_stats, run_here

from instrbench import Artifact, diff
from instrbench.host.secrets import Secrets, without_home
from instrbench.report import FORMATS, render

TOKEN = "dummy0123456789abcdefXYZ"
ODD = 'it\'s a "dummy" é\\9876543210'
URL = f"postgresql://app:{TOKEN}@localhost/shop"


@pytest.mark.parametrize("write", [str, repr, json.dumps, shlex.quote, quote, ascii])
def test_a_value_is_found_however_it_is_written(monkeypatch, write):
    monkeypatch.setenv("PLAIN", ODD)
    assert Secrets(["PL*"]).out_of_label(write(ODD)).strip("'\"") == "$PLAIN"
    assert Secrets().out_of(write(ODD)) == write(ODD)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (f"assert '{URL[:24]}...{URL[-20:]}' == ''", "assert '$DB...$DB' == ''"),
        (f"password {TOKEN} refused", "password $DB refused"),
        (f"- {TOKEN[3:17]}", "- $DB"),
        ("no postgresql on localhost", "no postgresql on localhost"),
    ],
)
def test_pieces_of_a_value_are_found_in_a_message(monkeypatch, text, kept):
    monkeypatch.setenv("DB", URL)
    assert Secrets().out_of(text) == kept


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("DEPLOY_TOKEN", TOKEN, True),
        ("PGPASSWORD", "swordfish", True),
        ("npm_config__auth", TOKEN, True),
        ("AWS_SECRET_ACCESS_KEY", f"/{TOKEN}", True),
        ("ANYTHING", f"ghp_{TOKEN}", True),
        ("TOKENIZERS_PARALLELISM", "enabled", False),
        ("GIT_AUTHOR_NAME", "Somebody", False),
        ("SIGNING_KEY", __file__, False),
    ],
)
def test_a_variable_that_looks_secret_is_covered_unasked(monkeypatch, name, value, is_secret):
    monkeypatch.setenv(name, value)
    assert Secrets().out_of(f"got {value}.") == f"got {f'${name}' if is_secret else value}."


def test_a_plain_word_does_not_rename_a_benchmark_that_cannot_have_read_it(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    name = "postgres/test_it.py::test_query[postgres-postgresql]"
    assert Secrets().out_of_name(name) == name
    assert Secrets(["DB_*"]).out_of_name(name) == name.replace("[postgres", "[$DB_PASSWORD")


def test_a_run_stores_and_prints_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("GIVEN", TOKEN * 3)
    (tmp_path / "instrbench.toml").write_text('pass-environ = ["GIVEN"]')
    (tmp_path / "bench_it.py").write_text(
        "import os\nfrom instrbench import Timer\nvalue = os.environ['GIVEN']\n"
        "a = Timer(lambda: 1, label=value, environ={'COPY': value})\n"
        "b = Timer(f'keep(\"{value}\");', language='c', flags=[f'-DV={value}'])\n"
        "c = Timer.command(['true', value])\n"
    )
    (tmp_path / "test_it.py").write_text(
        "import os, pytest\nvalue = os.environ['GIVEN']\n"
        "@pytest.mark.parametrize('v', [value])\n"
        "def test_id(instructions, v): instructions.count(int); raise ValueError(v)\n"
        "def test_cut(benchmark): assert [value] == ['']\n"
        "def test_skip(benchmark): pytest.skip(value)\n"
    )
    done = run_here(tmp_path, "run", "-o", "run.json")
    assert "Stored" in done.stderr, done.stderr
    stored = Artifact.load(tmp_path / "run.json")
    assert {name for name, stats in stored.items() if stats.error is None} == {
        *("$GIVEN", "b", "c"),
        "test_it.py::test_id[$GIVEN]",
    }
    assert "ValueError: $GIVEN" in stored["test_it.py::test_id[$GIVEN]#2"].error
    assert "assert ['$GIVEN" in stored["test_it.py::test_cut"].error
    text = done.stdout + done.stderr + (tmp_path / "run.json").read_text()
    assert not any(TOKEN[start : start + 8] in text for start in (0, 3, 10, 16))


def test_a_failed_build_prints_no_secret_and_no_command(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", TOKEN)
    (tmp_path / "instrbench.toml").write_text("build = 'echo ::error::$DEPLOY_TOKEN; false'")
    assert run_here(tmp_path, "run", "--rebuild").stderr.endswith("  : :error::$DEPLOY_TOKEN\n")


def test_the_home_folder_is_stored_as_the_readers(tmp_path, monkeypatch):
    def at(home):
        return Artifact({"a": make_stats({f"{home}/shop/a.c:f": 5}, error=None, roots=(home,))})

    monkeypatch.setenv("HOME", "/home/writer")
    at("/home/writer").save(tmp_path / "a.json")
    assert "writer" not in (tmp_path / "a.json").read_text()
    assert not [name for name in FORMATS if "/home/writer" in render(at("/home/writer"), name)]
    monkeypatch.setenv("HOME", '/home/a "reader"')
    assert Artifact.load(tmp_path / "a.json") == at('/home/a "reader"')


def test_only_paths_in_the_home_folder_are_replaced(monkeypatch):
    monkeypatch.setenv("HOME", "/usr")
    text = "/usr/bin/cc -I/usr/bin /usr/item /opt/usr/bin /usr2 in /usr."
    assert without_home(text) == "~/bin/cc -I~/bin /usr/item /opt/usr/bin /usr2 in ~."


@pytest.mark.parametrize("format", ["text", "markdown"])
@pytest.mark.parametrize(
    "command", ["::error::no", "##[error]no", "##vso[task.x]", "##teamcity[x]"]
)
def test_no_report_holds_a_command_to_ci(format, command):
    head = Artifact({command: make_stats(5), "b": make_stats(5, error=f"x\n {command}\r{command}")})
    for subject in (head, diff({"b": make_stats(5)}, head)):
        lines = [line.strip() for line in render(subject, format).splitlines()]
        assert not any(line.startswith("::") for line in lines)
        assert command.startswith("::") or not any(command in line for line in lines)
