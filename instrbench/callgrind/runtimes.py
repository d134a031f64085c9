"""Keeping the machine and the clock out of what allocators and thread pools do.

Counts depend on all of this, so it belongs to method 2, apart from the cap on descriptors.
"""

import shutil
from collections.abc import Mapping

from instrbench.errors import ToolError
from instrbench.host.preload import built_library, preloading
from instrbench.host.scratch import scratch_folder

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


def with_steady_runtimes(environment: Mapping[str, str], num_threads: int) -> dict[str, str]:
    """`environment` with what makes runtimes repeat themselves. Its own settings prevail."""
    steady = {**dict.fromkeys(_CPU_VARIABLES, str(num_threads)), **_ALLOCATORS, **environment}
    for name, ours in _LISTS.items():
        steady[name] = ",".join(filter(None, (ours, environment.get(name))))
    if library := built_library("steady"):  # worker/preload/steady.c
        steady |= preloading(library, scratch_folder() / "steady.so", environment, last=True)
    return steady


def limits_command(method: int) -> list[str]:
    """The words to put before Valgrind's command, where this process's limits will not do."""
    import resource  # Not on Windows, where `show` and `diff` work.

    changes = []
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] > MOST_DESCRIPTORS:
        changes.append(f"--nofile={MOST_DESCRIPTORS}")
    if method >= 2 and resource.getrlimit(resource.RLIMIT_STACK)[0] != stack_limit():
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
