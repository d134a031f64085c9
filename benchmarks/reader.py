"""The profile reader beside callgrind_annotate: time and peak memory at 30 MB and 300 MB.

The profiles repeat one real run of CPython, counted by instruction, as the parts of one file.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SMALL, LARGE = 30_000_000, 300_000_000

_WORK = "import json, re; re.findall(r'\\w+', json.dumps(sorted(map(str, range(9999)))))"
_READ = (
    "import sys; from instrbench.results.reader import read_profile; "
    "print(read_profile(sys.argv[1]).total)"
)


def _real_profile(folder: Path) -> bytes:
    path = folder / "python.out"
    valgrind = ["valgrind", "-q", "--tool=callgrind", "--dump-instr=yes"]
    subprocess.run(
        [*valgrind, f"--callgrind-out-file={path}", sys.executable, "-S", "-c", _WORK], check=True
    )
    return path.read_bytes()


def _repeated(profile: bytes, size: int, path: Path) -> int:
    """Write a profile of at least `size` bytes, and return its total."""
    part = profile[profile.index(b"\npart:") :]
    copies = size // len(part) + 1
    with path.open("wb") as file:
        file.write(profile)
        for _ in range(copies - 1):
            file.write(part)
    return copies * int(profile.rpartition(b"totals:")[2])


def _cost(*command: object) -> tuple[float, float, bytes]:
    """A whole process's CPU seconds and peak memory in MB, and its output."""
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command[0]} failed with the wait status {status}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output


def _read(profile: bytes, size: int, path: Path) -> tuple[float, float]:
    total = _repeated(profile, size, path)
    seconds, memory, output = _cost(sys.executable, "-c", _READ, path)
    if int(output) != total:
        raise SystemExit(f"The reader found {int(output)} instructions, not {total}")
    return seconds, memory


def whole_command(folder: Path) -> tuple[str, str]:
    """`instrbench show` on a profile that has a function for each chain of three callers."""
    path = folder / "callers.out"
    options = ["--dump-instr=yes", "--separate-callers=3", f"--callgrind-out-file={path}"]
    program = [sys.executable, "-c", f"import argparse, asyncio, decimal; {_WORK}"]
    subprocess.run(["valgrind", "-q", "--tool=callgrind", *options, *program], check=True)
    ours = _cost(sys.executable, "-m", "instrbench", "show", path)[0]
    peer = _cost("callgrind_annotate", "--auto=no", path)[0]
    work = f"`instrbench show` of one real run of {path.stat().st_size / 1e6:.0f} MB, by callers"
    return work, f"{ours:.1f} s, {peer / ours:.1f}x as fast as callgrind_annotate ({peer:.1f} s)"


def measure() -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        profile, path = _real_profile(Path(folder)), Path(folder, "profile.out")
        seconds, memory = _read(profile, SMALL, path)
        size = path.stat().st_size
        peer_seconds, peer_memory, _ = _cost("callgrind_annotate", "--auto=no", path)
        large_seconds, large_memory = _read(profile, LARGE, path)
        slowdown = large_seconds / path.stat().st_size / (seconds / size)
        shown = whole_command(Path(folder))
    rows = [
        shown,
        (
            "read a 30 MB profile",
            f"{seconds:.1f} s, {peer_seconds / seconds:.1f}x as fast as callgrind_annotate "
            f"({peer_seconds:.1f} s)",
        ),
        (
            "peak memory for it",
            f"{memory:.0f} MB (callgrind_annotate {peer_memory:.0f} MB)",
        ),
        (
            "read a 300 MB profile",
            f"{large_seconds:.1f} s, {slowdown:.2f}x the time per byte",
        ),
        (
            "peak memory for it",
            f"{large_memory:.0f} MB",
        ),
    ]
    return [{"work": work, "figure": figure} for work, figure in rows]
