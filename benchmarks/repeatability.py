"""How far counts move when nothing that matters changes, and when an unrelated edit is made."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOADS = Path(__file__).parent / "workloads"

# Each is put after the imports of the module that the Python benchmarks use. None is ever run.
EDITS = [
    "# A comment.\n",
    "def unused(first, second):\n    return first.alpha + second.beta\n",
    "UNUSED = {str(number): [number] for number in range(77)}\n",
    "class Unused:\n    kind = 'unused'\n\n    def method(self):\n        return self.kind\n",
    "".join(f"def unused_{n}(value_{n}):\n    return value_{n}.field_{n}\n" for n in range(30)),
    "import bisect, fractions\n",
]


def totals(project, cache, *arguments, env=None, cwd=None):
    output = project.parent / "run.json"
    command = [sys.executable, "-m", "instrbench", "run", *(arguments or [project]), "-o", output]
    done = subprocess.run(
        [*command, "--format", "json"],
        cwd=cwd or project,
        env=os.environ | {"INSTRBENCH_CACHE_DIR": str(cache)} | (env or {}),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return {each["name"]: each["total"] for each in json.loads(done.stdout)["benchmarks"]}


def copy(scratch, name):
    return Path(shutil.copytree(WORKLOADS, scratch / name, ignore=shutil.ignore_patterns("__py*")))


def conditions(scratch, project, cache):
    """The totals under each change of circumstance."""
    yield "rerun, caches now warm", totals(project, cache)
    backwards = sorted(project.glob("bench_*.py"), reverse=True)
    yield "-j 1, files in reverse order", totals(project, cache, "-j", "1", *backwards)
    yield "-k", totals(project, cache, "-k", "pandas or user or cpp")
    junk = {f"JUNK_{number}": "x" * number for number in range(300)}
    yield "300 variables, hash seed", totals(project, cache, env=junk | {"PYTHONHASHSEED": "7"})
    moved = copy(scratch, "a much longer path/with 100% café")
    yield "path with spaces, % and accents", totals(moved, cache)
    yield "another working directory", totals(project, cache, cwd=scratch)
    for name in ("notes.txt", "stray.py", "zz_backup.py~"):
        (project / name).write_text("")
    yield "stray files", totals(project, cache)
    yield "another cold cache", totals(project, scratch / "a second cache")


def edited(scratch, cache):
    for number, edit in enumerate(EDITS):
        module = copy(scratch, f"edit{number}") / "orders.py"
        module.write_text(module.read_text().replace("\nWORDS =", f"\n{edit}\nWORDS =", 1))
        yield totals(module.parent, cache)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        project, cache = copy(scratch, "p"), scratch / "cache"
        first = totals(project, cache)
        rows = []
        for name, found in conditions(scratch, project, cache):
            moved = {key: found[key] - first[key] for key in found if found[key] != first[key]}
            figure = f"{len(moved)} of {len(found)} counts moved" + (f": {moved}" if moved else "")
            rows.append({"work": name, "figure": figure})
        after = list(edited(scratch, cache))
        for name, total in first.items():
            most = max(abs(found[name] - total) for found in after) / total
            figure = f"{most:.3%} of {total:,} at most"
            rows.append({"work": f"unrelated edits: {name}", "figure": figure})
        return rows
