"""Finding Valgrind, and the options and environment that it is started with."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from instrbench import __version__
from instrbench.errors import ToolError
from instrbench.host.scratch import built_library, preloading, scratch_folder
from instrbench.results.environment import Environment

OLDEST = (3, 19)
# Valgrind's room for threads. Each place costs every fork a page fault, whether it is used or not.
USUAL_THREADS, MOST_THREADS = 500, 2100
INSTALL = (
    "`apt install valgrind`, `dnf install valgrind` or `conda install -c conda-forge valgrind`"
)

SIMULATIONS = {
    # A fixed geometry keeps the host's caches out of the result.
    "cache": ("--cache-sim=yes", "--I1=32768,8,64", "--D1=32768,8,64", "--LL=8388608,16,64"),
    "branch": ("--branch-sim=yes",),
    "bus": ("--collect-bus=yes",),  # Locked instructions: only to explain a change in time.
}

_OPTIONS = (
    "--tool=callgrind",
    "--command-line-only=yes",  # Keeps out .valgrindrc files and VALGRIND_OPTS.
    "--vgdb=no",  # Leaves no pipes behind.
    "--fair-sched=yes",  # Threads take turns in a fixed order.
    "--trace-children=yes",  # Programs that are started are counted too.
    "--combine-dumps=yes",  # One profile per process.
    "--separate-recs=2",  # The outermost level of a recursion has its true inclusive cost.
    # A tail-calling CPython jumps from one opcode's function to the next. Callgrind would take each
    # jump for a call that has not returned, and keep about 100 bytes for it.
    "--pop-on-jump=_TAIL_CALL_*",
    "--main-stacksize=67108864",  # The same whatever `ulimit -s` says.
    "--max-stackframe=67108864",  # A large local array is not a switch to another stack.
    f"--max-threads={MOST_THREADS}",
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
STACK_LIMIT = 8 << 20  # Linux's usual one. glibc gives each new thread a stack of this size.
MOST_DESCRIPTORS = 1 << 20  # Valgrind puts its own at the limit, and cannot at one near 2**30.

_NEVER = "1000000000"  # milliseconds
# Recent versions of jemalloc empty their threads' caches by the clock too.
_JEMALLOC = (
    f"dirty_decay_ms:-1,muzzy_decay_ms:-1,background_thread:false,tcache_gc_incr_bytes:{1 << 40}"
)

# Allocators give unused memory back after some time has passed. Here that time never comes.
_ALLOCATORS = {
    "MIMALLOC_PURGE_DELAY": "-1",
    "MIMALLOC_DECOMMIT_DELAY": _NEVER,  # mimalloc 2.0's names
    "MIMALLOC_SEGMENT_DECOMMIT_DELAY": _NEVER,
}
# Lists, in which the last entry for a name holds.
_LISTS = {
    "MALLOC_CONF": _JEMALLOC,
    "_RJEM_MALLOC_CONF": _JEMALLOC,  # its name in a Rust build
    "GODEBUG": "asyncpreemptoff=1",  # Go interrupts threads by signals that Callgrind dies of.
}
# worker/preload/steady.c reads the first. The others' runtimes may not ask libc.
_CPU_VARIABLES = ("INSTRBENCH_CPUS", "GOMAXPROCS", "POLARS_MAX_THREADS")


@dataclass(frozen=True)
class Valgrind:
    path: str
    version: str
    cpu_features: tuple[str, ...]

    def command(self, folder: Path, simulate: Sequence[str] = ()) -> list[str]:
        """The start of a command line. Each process leaves `profile.PID` and `log.PID`."""
        escaped = str(folder).replace("%", "%%")
        return [
            *limits_command(),
            self.path,
            *_OPTIONS,
            "--dump-instr=yes",  # It shows what `rep` instructions count.
            *(option for name in simulate for option in SIMULATIONS[name]),
            f"--callgrind-out-file={escaped}/profile.%p",
            f"--log-file={escaped}/log.%p",
        ]


def fixed_environment(
    environ: Mapping[str, str], num_threads: int = 1, *, native: bool = False
) -> dict[str, str]:
    """The whole environment of a measured process: nothing of the caller's, and then `environ`.

    A `native` one is for the clock, so its libraries behave as they do in production.
    """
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
    if native:
        return environment
    # Of two settings of one tunable, glibc takes the last: the user's.
    environment[_TUNABLES] = ":".join(filter(None, (_VECTOR_COPIES, environ.get(_TUNABLES))))
    steady = {**dict.fromkeys(_CPU_VARIABLES, str(num_threads)), **_ALLOCATORS, **environment}
    for name, ours in _LISTS.items():
        steady[name] = ",".join(filter(None, (ours, environment.get(name))))
    if preloaded := built_library("steady"):  # worker/preload/steady.c
        steady |= preloading(preloaded, scratch_folder() / "steady.so", environment, last=True)
    return steady


# The options of Python's build that change its machine code.
_BUILD_OPTION = re.compile(
    r"--(?:enable-(?:optimizations|bolt|experimental-jit)|disable-gil|without-(?:pymalloc|computed-gotos)"
    r"|with-(?:lto|pydebug|assertions|dtrace|tail-call-interp))"
    r"|-march=[\w-]+|-f(?:lto|profile-(?:instr-)?use|stack-protector[\w-]*|cf-protection"
    r"|no-omit-frame-pointer|no-semantic-interposition)"
)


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
    command = [*limits_command(), path, "-v", *_OPTIONS]
    command += ["--callgrind-out-file=/dev/null", "/bin/true"]
    said = ""
    try:
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=fixed_environment({}, native=True),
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


def limits_command() -> list[str]:
    """The words to put before Valgrind's command, where this process's limits will not do."""
    import resource  # Not on Windows, where `show` and `diff` work.

    changes = []
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] > MOST_DESCRIPTORS:
        changes.append(f"--nofile={MOST_DESCRIPTORS}")
    if resource.getrlimit(resource.RLIMIT_STACK)[0] != stack_limit():
        changes.append(f"--stack={stack_limit()}:")
    if not changes:
        return []
    if not (prlimit := shutil.which("prlimit")):
        raise ToolError(
            "This shell's limits have to be changed for Valgrind, and `prlimit` was not found. "
            f"Install util-linux, or run `ulimit -s {STACK_LIMIT >> 10} -n 65536` first."
        )
    return [prlimit, *changes]


def stack_limit() -> int:
    """STACK_LIMIT, unless the hard limit is lower."""
    import resource

    hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
    return STACK_LIMIT if hard == resource.RLIM_INFINITY else min(hard, STACK_LIMIT)


def machine_environment() -> Environment:
    """What every benchmark uses. Its target adds the compiler or Python, and the run the commit."""
    valgrind = find_valgrind()
    libc = None
    with suppress(ValueError, OSError):
        libc = os.confstr("CS_GNU_LIBC_VERSION")
    return Environment(
        architecture=platform.machine(),
        cpu_features=valgrind.cpu_features,
        valgrind=valgrind.version,
        libc=libc,
        instrbench=__version__,
    )


def python_name() -> str:
    return f"{platform.python_implementation()} {platform.python_version()}"


@cache
def python_build() -> str:
    """What tells builds of one Python version apart: Debian's counts a fifth less than pyenv's."""
    names = "CONFIG_ARGS", "CFLAGS", "PY_CFLAGS_NODIST"
    flags = " ".join(str(sysconfig.get_config_var(name) or "") for name in names)
    compiler = re.sub(r"(\d+\.\d+).*", r"\1", platform.python_compiler())
    # Debian's static interpreter reports the settings of its shared library.
    is_shared = b"/libpython3" in Path("/proc/self/maps").read_bytes()
    options = sorted({found.lstrip("-") for found in _BUILD_OPTION.findall(flags)})
    level = re.findall(r"-O\w", flags)[-1:]
    return " ".join([compiler, *level, "shared" if is_shared else "static", *options])
