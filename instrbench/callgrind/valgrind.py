"""Finding Valgrind, and the options and environment that it is started with."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from instrbench.callgrind.runtimes import limits_command, with_steady_runtimes
from instrbench.errors import ToolError

OLDEST = (3, 19)
MOST_THREADS = 2100
INSTALL = (
    "`apt install valgrind`, `dnf install valgrind` or `conda install -c conda-forge valgrind`"
)

SIMULATIONS = {
    # A fixed geometry keeps the host's caches out of the result.
    "cache": ("--cache-sim=yes", "--I1=32768,8,64", "--D1=32768,8,64", "--LL=8388608,16,64"),
    "branch": ("--branch-sim=yes",),
}

_OPTIONS = (
    "--tool=callgrind",
    "--command-line-only=yes",  # Keeps out .valgrindrc files and VALGRIND_OPTS.
    "--vgdb=no",  # Leaves no pipes behind.
    "--fair-sched=yes",  # Threads take turns in a fixed order.
    "--trace-children=yes",  # Programs that are started are counted too.
    "--combine-dumps=yes",  # One profile per process.
    "--separate-recs=2",  # The outermost level of a recursion has its true inclusive cost.
    "--main-stacksize=67108864",  # The same whatever `ulimit -s` says.
    "--max-stackframe=67108864",  # A large local array is not a switch to another stack.
    f"--max-threads={MOST_THREADS}",  # Each costs every Valgrind 7 KB, whether it is used or not.
)

# glibc copies and fills large blocks with `rep`, which counts once per byte though it is as fast
# as a vector loop. Beyond these thresholds it keeps to the vector loops.
_TUNABLES = "GLIBC_TUNABLES"
_VECTOR_COPIES = ":".join(
    f"glibc.cpu.x86_rep_{name}_threshold={1 << 40}" for name in ("movsb", "stosb")
)

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
)


@dataclass(frozen=True)
class Valgrind:
    path: str
    version: str
    cpu_features: tuple[str, ...]

    def command(self, folder: Path, simulate: Sequence[str] = (), method: int = 1) -> list[str]:
        """The start of a command line. Each process leaves `profile.PID` and `log.PID`."""
        escaped = str(folder).replace("%", "%%")
        return [
            *limits_command(method),
            self.path,
            *_OPTIONS,
            *["--dump-instr=yes"] * (method >= 2),  # It shows what `rep` instructions count.
            *(option for name in simulate for option in SIMULATIONS[name]),
            f"--callgrind-out-file={escaped}/profile.%p",
            f"--log-file={escaped}/log.%p",
        ]


def fixed_environment(
    environ: Mapping[str, str], num_threads: int = 1, method: int = 1
) -> dict[str, str]:
    """The whole environment of a measured process: nothing of the caller's, and then `environ`."""
    fixed = {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "LC_ALL": "C.UTF-8",
        "TZ": "UTC",
        "PYTHONHASHSEED": "0",
        "OMP_WAIT_POLICY": "passive",  # A thread that spins counts differently every time.
        **dict.fromkeys(_THREAD_VARIABLES, str(num_threads)),
    }
    if library := os.environ.get("VALGRIND_LIB"):
        fixed["VALGRIND_LIB"] = library
    environment = fixed | dict(sorted(environ.items()))
    if method >= 2:  # Of two settings of one tunable, glibc takes the last: the user's.
        environment[_TUNABLES] = ":".join(filter(None, (_VECTOR_COPIES, environ.get(_TUNABLES))))
        environment = with_steady_runtimes(environment, num_threads)
    return environment


def find_valgrind() -> Valgrind:
    """The Valgrind on PATH. Raises ToolError if there is none that works."""
    if sys.platform != "linux":
        raise ToolError(
            "Counting needs Valgrind on Linux. Count in a Linux container or in CI; "
            "`show` and `diff` work here."
        )
    path = shutil.which("valgrind")
    if path is None:
        raise ToolError(f"Valgrind was not found on PATH. Install it: {INSTALL}.")
    # Debian's `valgrind` is a shell script, which would let $PWD into the measured process.
    path = os.path.abspath(shutil.which(f"{path}.bin") or path)
    return _ask(path, os.stat(path).st_mtime_ns)


@cache
def _ask(path: str, _modified: int) -> Valgrind:
    """Valgrind's first lines give its version and the CPU that it presents; stop it after them."""
    command = [*limits_command(method=1), path, "-v", *_OPTIONS]
    command += ["--callgrind-out-file=/dev/null", "/bin/true"]
    said = ""
    try:
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=fixed_environment({}),
            text=True,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                said += line
                if "Arch and hwcaps" in line:
                    process.kill()
                    break
    except OSError as error:
        said = str(error)
    version = re.search(r"(?i)valgrind-((\d+)\.(\d+)(?:\.\d+)?)", said)
    if version and (int(version[2]), int(version[3])) < OLDEST:
        raise ToolError(
            f"Valgrind {version[1]} is too old: instrbench needs {OLDEST[0]}.{OLDEST[1]} or newer. "
            "Your distribution's package may be that one, as on Ubuntu 22.04. Use Ubuntu 24.04 or "
            "Debian 12, or `conda install -c conda-forge valgrind`, or build it from valgrind.org."
        )
    features = re.search(r"Arch and hwcaps: .*, (\S+)", said)
    if not version or not features:
        raise ToolError(
            f"{path} cannot run Callgrind. It said: {said.strip()[-500:] or 'nothing'}\n"
            f"Install it again: {INSTALL}."
        )
    return Valgrind(path, version[1], tuple(sorted(set(features[1].split("-")) - {"amd64"})))
