"""Count the kernels, make two plausible bad edits in a copy, count again, and diff.

With a folder as its argument, it also stores the two artifacts there.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from instrbench import Artifact
from instrbench.results.costs import standard_file

EDITS = [
    (
        "table.c",
        "unsigned char letter = word[i];",
        "unsigned char letter = word[i] >= 'A' && word[i] <= 'Z' ? word[i] + 32 : word[i];",
    ),
    (
        "settings_parser.py",
        "    if value.isdigit():\n        return int(value)\n",
        "    try:\n        return int(value)\n    except ValueError:\n        pass\n",
    ),
]


def instrbench(*arguments, folder, expect=0):
    print(f"\n$ instrbench {' '.join(arguments)}", flush=True)
    status = subprocess.call([sys.executable, "-m", "instrbench", *arguments], cwd=folder)
    if status != expect:
        sys.exit(f"The demo expected exit status {expect}, and got {status}.")


def portable(stats):
    """Without this machine's folders, but with the names of libraries."""

    def file(name):
        return standard_file(name, stats.roots)

    def symbol(name):
        return name._replace(file=file(name.file), object=os.path.basename(name.object))

    return replace(
        stats,
        costs=stats.costs.renamed(symbol, file),
        baseline=stats.baseline.renamed(symbol, file),
        source_text={file(name): text for name, text in stats.source_text.items()},
        roots=(),
    )


def main(destination=None):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(Path(__file__).parent / "kernels", Path(scratch, "kernels")))
        instrbench("run", "-o", "before.json", folder=folder)
        for name, old, new in EDITS:
            (folder / name).write_text((folder / name).read_text().replace(old, new))
            print(f"\nEdit {name}:")
            for sign, text in (("-", old), ("+", new)):
                print("\n".join(f"  {sign} {line}" for line in text.splitlines()))
        instrbench("run", "-o", "after.json", folder=folder)
        instrbench("diff", "before.json", "after.json", folder=folder, expect=3)
        print("\nThat is the gate at work: it found both edits, and would fail CI with status 3.")
        for name in ("before.json", "after.json") if destination else ():
            results = Artifact.load(folder / name).items()
            Artifact({key: portable(stats) for key, stats in results}).save(Path(destination, name))


if __name__ == "__main__":
    main(*sys.argv[1:])
