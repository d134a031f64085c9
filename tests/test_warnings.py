"""The codes of warnings, and the setting `ignore-warnings` that takes them."""

import ast
import json
import re

import pytest
from support import ROOT, make_stats, run_here

from instrbench import Artifact
from instrbench.results.warnings import CODES, UNCODED, Coded
from instrbench.workflows.baseline import Baseline, Gate

DELETED = Coded("optimised-away", "The compiler deleted it.")
UNSTEADY = Coded("unsteady", "The repeats differ.")


def source_nodes():
    for file in (ROOT / "instrbench").rglob("*.py"):
        if file != ROOT / "instrbench/results/warnings.py":
            yield from ast.walk(ast.parse(file.read_text()))


def is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def given_code(node):
    """The code in `Coded("code", text)`."""
    is_coded = isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Coded"
    return node.args[0].value if is_coded and is_text(node.args[0]) else None


def sent_code(node):
    """The code in `("code", text)`. The worker cannot import Coded, so it sends such pairs."""
    if not (isinstance(node, ast.Tuple) and len(node.elts) == 2 and is_text(node.elts[0])):
        return None
    code, text = node.elts[0].value, node.elts[1]
    is_sentence = is_text(text) and text.value.endswith(".") and " " in text.value
    is_warning = is_sentence or getattr(text, "id", None) == "text"
    return code if is_warning and code.replace("-", "").isalpha() and code.islower() else None


def test_the_listed_codes_are_those_that_the_source_uses():
    used = {given_code(node) or sent_code(node) for node in source_nodes()} - {None}
    assert sorted(used | {UNCODED}) == sorted(CODES)


def ignore(folder, *codes):
    (folder / "instrbench.toml").write_text(f"ignore-warnings = {json.dumps(codes)}")


@pytest.fixture
def folder(tmp_path):
    """It has run.json, whose one result has two warnings."""
    Artifact({"dot": make_stats(100, warnings=(DELETED, UNSTEADY))}).save(tmp_path / "run.json")
    return tmp_path


@pytest.mark.parametrize("command", ["show run.json", "diff run.json run.json"])
def test_a_stored_warning_is_shown_with_its_code_unless_that_is_ignored(folder, command):
    said = run_here(folder, *command.split()).stdout
    assert f"{DELETED} [optimised-away]" in said and f"{UNSTEADY} [unsteady]" in said
    ignore(folder, "optimised-away")
    said = run_here(folder, *command.split()).stdout
    assert DELETED not in said and UNSTEADY in said
    (row,) = json.loads(run_here(folder, *command.split(), "--format=json").stdout)["benchmarks"]
    assert set(row["warning_codes"]) == {"unsteady"}


@pytest.mark.parametrize(
    ("codes", "status"), [([], 3), (["unsteady"], 3), (["unsteady", "optimised-away"], 0)]
)
def test_strict_fails_on_any_warning_that_is_not_ignored(folder, codes, status):
    ignore(folder, *codes)
    assert run_here(folder, "diff", "run.json", "run.json", "--strict").returncode == status


def test_a_warning_of_an_older_artifact_is_ignored_as_uncoded(folder):
    Artifact({"dot": make_stats(100, warnings=("Take care.",))}).save(folder / "old.json")
    assert "Take care." in run_here(folder, "show", "old.json").stdout
    ignore(folder, UNCODED)
    assert "Take care." not in run_here(folder, "show", "old.json").stdout


def test_a_misspelt_code_is_refused(folder):
    ignore(folder, "optimized-away")
    done = run_here(folder, "show", "run.json")
    assert done.returncode == 2
    assert "ignore-warnings" in done.stderr and "optimized-away" in done.stderr


def test_a_run_leaves_an_ignored_warning_out_and_then_passes_strict(tmp_path):
    suite = "from instrbench import Timer\ngone = Timer('int unused = 1;', language='c', number=10)"
    (tmp_path / "bench_it.py").write_text(suite)
    assert "[optimised-away]" in run_here(tmp_path, "run", "-o", "base.json").stdout
    ignore(tmp_path, "optimised-away")
    done = run_here(tmp_path, "run", "--baseline", "base.json", "--strict", "-o", "head.json")
    assert (done.returncode, "warning" in done.stdout + done.stderr) == (0, False)
    assert Artifact.load(tmp_path / "head.json")["gone"].warnings == ()


def test_a_run_leaves_out_the_warning_that_its_repeats_give(tmp_path):
    (tmp_path / "bench_it.py").write_text(
        "from instrbench import Timer\n"
        "grows = Timer.command(['sh', '-c', 'echo >> log; while read a; do :; done < log'])"
    )
    ignore(tmp_path, "unsteady")
    run_here(tmp_path, "run", "--repeats=2", "-o", "run.json")
    stats = Artifact.load(tmp_path / "run.json")["grows"]
    assert (len(set(stats.repeats)), stats.warnings) == (2, ())


def test_the_docs_explain_every_code():
    rows = re.findall(r"(?m)^\| `([\w-]+)` \|", (ROOT / "docs/warnings.md").read_text())
    assert sorted(rows) == sorted(CODES)


@pytest.mark.parametrize(("stale", "is_offered"), [("base", True), ("head", False)])
def test_accepting_is_offered_only_where_it_lifts_a_blocking_warning(tmp_path, stale, is_offered):
    sides = {side: make_stats(100) for side in ("base", "head")}
    sides[stale] = make_stats(100, warnings=(Coded("stale-build", "Build it again."),))
    Artifact({"dot": sides["base"]}).save(tmp_path / "base.json")
    result = Baseline(tmp_path / "base.json").diff(Artifact({"dot": sides["head"]}), Gate(), None)
    assert (result.exit_status, "--accept" in result.way_out) == (4, is_offered)
