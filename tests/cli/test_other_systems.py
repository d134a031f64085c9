"""Reading needs nothing that only Linux has."""

import subprocess
import sys

import pytest
from support import ROOT

# The packages are imported first, since they would take the name of the platform at its word.
AS_ON_WINDOWS = """
import os, signal, sys
import click, jinja2, msgspec, tabulate
from instrbench.cli import main
sys.modules["fcntl"] = sys.modules["resource"] = sys.modules["instrbench.worker._native"] = None
del signal.SIGKILL, os.sched_getaffinity, os.mkfifo, os.killpg
main.sys = type("sys", (), {"platform": "win32"})
main.main()
"""


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("--help", 0, "Needs Linux."),
        ("run -k x", 1, "`run` needs Valgrind on Linux"),
        ("show artifacts/after.json", 0, "word_count"),
        ("diff artifacts/before.json artifacts/after.json --format html", 3, "hash_word"),
        ("history artifacts/before.json artifacts/after.json", 0, "word_count"),
    ],
)
def test_without_what_windows_lacks(arguments, status, said):
    command = [sys.executable, "-c", AS_ON_WINDOWS, *arguments.split()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert said in done.stdout + done.stderr
