"""Fuzzes Artifact.load with atheris: any input loads and saves, or raises an InstrbenchError.

mkdir /tmp/corpus
python tests/fuzz/fuzz_load.py -max_total_time=120 /tmp/corpus tests/results/profiles
python tests/fuzz/fuzz_load.py -max_total_time=120 /tmp/corpus tests/results/frozen
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["instrbench"]):
    from instrbench.errors import InstrbenchError
    from instrbench.results.artifact import Artifact

FOLDER = tempfile.TemporaryDirectory()


def load(data):
    path = Path(FOLDER.name, "input")
    path.write_bytes(data)
    try:
        artifact = Artifact.load(path)
    except InstrbenchError:
        return
    artifact.save(path)
    assert Artifact.load(path) == artifact


if __name__ == "__main__":
    atheris.Setup(sys.argv, load)
    atheris.Fuzz()
