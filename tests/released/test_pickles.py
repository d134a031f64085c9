"""Users pickle results and Timers. Version 0.1.0 wrote this file, which is never rewritten."""

import pickle
from pathlib import Path

import pytest

from instrbench import Language


@pytest.fixture(scope="module")
def old():
    return pickle.loads(Path(__file__).with_name("version_0_1_0.pickle").read_bytes())


def test_results_load(old):
    assert old["stats"].counts() == old["counts"].sum() == 428_975
    assert old["artifact"]["word_count"] == old["stats"]
    assert "Instructions:" in repr(old["stats"])
    assert old["language"] is Language.CPP


def test_a_diff_and_a_history_load(old):
    assert old["diff"]["word_count"].functions[0].function == "hash_word"
    assert "+138,770" in repr(old["diff"])
    assert list(old["history"].to_dataframe()["total"]) == [290_205, 428_975]


def test_timers_load_and_count(old):
    python, command = old["timer"].collect_callgrind(1), old["command"].collect_callgrind()
    assert (python.task_spec.stmt, python.definition.warmup) == ("len(xs)", 3)
    assert (command.task_spec.stmt, command.task_spec.label) == ("true", "nothing")
    assert 0 < python.counts() < command.counts()
