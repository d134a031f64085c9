"""Runs the alternatives without instrbench: `plain.py time LIBRARY`, or `count` under Callgrind."""

import ctypes
import json
import os
import sys
import time

import alternatives

RUNS = 4


def functions(library):
    compiled = ctypes.CDLL(library)
    compiled.prepare()
    for home, pairs in (alternatives, alternatives.PYTHON_PAIRS), (compiled, alternatives.C_PAIRS):
        yield from {name: getattr(home, name) for pair in pairs for name in pair}.items()


def seconds(function, runs):
    started = time.process_time()
    for _ in range(runs):
        function()
    return (time.process_time() - started) / runs


def fastest_times(named):
    """Short rounds take turns, so that a busy moment does not fall on one side of a pair."""
    runs = {name: max(RUNS, round(0.01 / seconds(function, 20))) for name, function in named}
    rounds = [{name: seconds(function, runs[name]) for name, function in named} for _ in range(9)]
    return {name: min(each[name] for each in rounds) for name in runs}


def run_between_dumps(named):
    """Callgrind is told to dump before each getppid(), so every second dump is one function's."""
    for _, function in named:
        seconds(function, 2)
        os.getppid()
        for _ in range(RUNS):
            function()
        os.getppid()
    return [name for name, _ in named]


if __name__ == "__main__":
    work = fastest_times if sys.argv[1] == "time" else run_between_dumps
    print(json.dumps(work(list(functions(sys.argv[2])))))
