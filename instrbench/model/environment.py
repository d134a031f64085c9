"""Where a result came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Environment:
    """What one benchmark ran on. A field is None where the benchmark did not use that thing."""

    architecture: str | None = None  # "x86_64"
    cpu_features: tuple[str, ...] | None = None  # as Valgrind presents them, sorted
    valgrind: str | None = None  # "3.19.0"
    libc: str | None = None  # "glibc 2.36"
    compiler: str | None = None  # "gcc 12.2.0", "clang 14.0.6", "rustc 1.95.0"
    python: str | None = None  # "CPython 3.11.7"
    heap: str | None = None  # "fresh" or "native": the one really used
    packages: Mapping[str, str] = field(default_factory=dict)  # imported distributions' versions
    commit: str | None = None  # the full hash
    dirty: bool | None = None  # whether tracked files differed from that commit
    instrbench: str | None = None  # the version that counted
    # It built the loop and the heap that Python runs on, whose instructions are in the count.
    extension_compiler: str | None = None
