import csv
import io
import json

import pytest
from click.testing import CliRunner
from support import make_stats

from instrbench import Artifact
from instrbench.cli.main import main


@pytest.fixture(autouse=True)
def _runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day, total in enumerate((1000, 1006, 1012, 1100), start=1):
        results = {"parse": make_stats(total), "=flat": make_stats(50)}
        Artifact(results, created=f"2026-01-0{day}T00:00:00Z").save(f"runs/{day}.json")


def history(*arguments):
    return CliRunner().invoke(main, ["history", *arguments], catch_exceptions=False)


def test_the_screen():
    result = history("runs", "-k", "parse")
    assert result.exit_code == 0
    assert [" ".join(line.split()) for line in result.stdout.splitlines()[4:]] == [
        "4 runs/4.json 2026-01-04T00:00:00Z - gcc 12.2.0, Valgrind 3.19.0, x86_64",
        "",
        "benchmark run instructions delta change limit marks",
        "parse 1 1,000 - - 1%",
        "2 1,006 +6 +0.60% 1%",
        "3 1,012 +6 +0.60% 1% drift: +1.20% since run 1",
        "4 1,100 +88 +8.70% 1% step up",
        "",
        "1 benchmark in 4 runs: 1 with steps, 1 with drift",
    ]


def test_the_limit_comes_from_the_flag_before_the_settings(tmp_path):
    (tmp_path / "instrbench.toml").write_text('limit = "20%"')
    assert history("runs").stdout.endswith(": nothing marked\n")
    assert history("runs", "--limit", "9%").stdout.endswith(": 1 with drift\n")


def test_a_long_history_says_what_it_leaves_out():
    for number in range(101):
        Artifact({"x": make_stats(7)}).save(f"long/{number}.json")
    assert "99 rows without a mark left out" in history("long").stdout
    assert history("long", "--all").stdout.count("0.00%") == 100


def test_json_and_csv_hold_the_same_points():
    points = json.loads(history("runs", "--format", "json").stdout)["points"]
    rows = list(csv.DictReader(io.StringIO(history("runs", "--format", "csv").stdout)))
    assert [(p["name"], p["run"]) for p in points if p["drift"]] == [("parse", 3)]
    assert [int(row["total"]) for row in rows] == [point["total"] for point in points]
    assert list(rows[0]) == list(points[0])
    assert rows[0]["name"] == "'=flat"


def test_the_report_cannot_overwrite_a_run():
    assert history("runs", "-o", "runs/2.json").exit_code == 2
    assert Artifact.load("runs/2.json")["parse"].counts() == 1006


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "runs" / "5.json").write_text('{"format": "instrbench", "vers')
    result = history("runs")
    assert result.exit_code == 1
    assert "5.json" in result.stderr
