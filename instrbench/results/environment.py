"""What a result was counted on, and which changes in that make two counts incomparable."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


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
    # The compiler of our C extension, whose loop and heap are part of each Python count.
    extension_compiler: str | None = None
    cpus: str | None = None  # "2 of 8" could be used. Only where a program saw the real ones.
    python_build: str | None = None  # "GCC 12.2 -O3 shared". Older results lack it.


class Factor(NamedTuple):
    """A field of Environment that counts depend on."""

    label: str
    blocks: bool = True  # A change makes counts incomparable. Otherwise it is only noted.
    of_machine: bool = True  # It is the same for all the benchmarks of a run.

    optional: bool = False  # Older results lack it, and are taken to have the same.


# The gate, `merge`, the baselines' folders and the reports all go by this table.
# Its order is that of a folder's name.
FACTORS = {
    "architecture": Factor("architecture"),
    "python": Factor("Python version"),
    "compiler": Factor("compiler", of_machine=False),
    "libc": Factor("libc"),
    "valgrind": Factor("Valgrind version"),
    "cpu_features": Factor("CPU features"),
    "python_build": Factor("Python build", optional=True),
    "heap": Factor("heap", of_machine=False),
    "extension_compiler": Factor("compiler of instrbench's extension", blocks=False),
    "cpus": Factor("number of CPUs", blocks=False, of_machine=False),
}

# The `.0` of "gcc 12.2.0", the `.0rc1` of "CPython 3.13.0rc1"
_PATCH_RELEASE = re.compile(r"(?<=\d\.)(\d+)\.\d+(?:(?:a|b|rc)\d+\+?|[-+.~]\S*)?")


class Difference(NamedTuple):
    sentence: str
    blocks: bool = False  # It makes counts incomparable.


def differences(base: Environment | None, head: Environment | None) -> Iterator[Difference]:
    """List what changed between two environments. An unknown one (None) gives nothing."""
    if base is None or head is None:
        return
    for name, factor in FACTORS.items():
        old, new = getattr(base, name), getattr(head, name)
        if old == new or (factor.optional and None in (old, new)):
            continue
        if name == "cpu_features":
            if None not in (old, new) and (changed := sorted({*old} ^ {*new})):
                signed = sorted(f"+{each}" if each in new else f"-{each}" for each in changed)
                yield Difference(f"The {factor.label} differ: {' '.join(signed)}.", factor.blocks)
            continue
        sentence = f"The {factor.label} differs: {old or 'none'} -> {new or 'none'}"
        if old and new and _PATCH_RELEASE.sub(r"\1", old) == _PATCH_RELEASE.sub(r"\1", new):
            yield Difference(f"{sentence}, a patch release.")
        elif old and new:
            yield Difference(f"{sentence}.", factor.blocks)
        elif factor.blocks:
            yield Difference(f"{sentence}.")
    for name in {**base.packages, **head.packages}:
        old, new = (side.packages.get(name) or "not imported" for side in (base, head))
        if old != new:
            yield Difference(f"The package {name} changed: {old} -> {new}.")


def same_environments(base: Iterable[Environment], head: Iterable[Environment]) -> bool:
    """Whether two runs are known to have used the same of everything in `FACTORS`."""
    old, new = (
        {name: {getattr(each, name) for each in side} - {None, ()} for name in FACTORS}
        for side in (list(base), list(head))
    )
    needed = {name for name, factor in FACTORS.items() if factor.blocks and not factor.optional}
    compared = (name for name in FACTORS if name in needed or (old[name] and new[name]))
    return any(old.values()) and all(old[name] == new[name] for name in compared)
