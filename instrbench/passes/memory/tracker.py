"""Loading the tracker, and what each kind of benchmark brings back from a run with it."""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from instrbench.errors import MeasurementError
from instrbench.host.preload import built_library, preloading
from instrbench.host.scratch import scratch_folder
from instrbench.passes.memory.functions import Rename
from instrbench.passes.memory.record import WHOLE, Record, Scope

_ASK, _ADDR_NO_RANDOMIZE = 0xFFFFFFFF, 0x40000  # for personality(2)


class Unseen(MeasurementError):
    """The heap cannot be counted. The message ends the sentence "Memory is not counted: ..."."""


@dataclass(frozen=True)
class Tracked:
    """What the tracker recorded for one result."""

    processes: Sequence[Record]  # of all the runs
    scope: str = WHOLE
    rename: Rename = lambda symbol: symbol
    library: str | None = None  # the one that holds the statement

    def records(self) -> list[Record]:
        """Of the processes that had a part in it."""
        return [record for record in self.processes if self._scopes_of(record)]

    def scopes(self) -> list[Scope]:
        return [scope for record in self.processes for scope in self._scopes_of(record)]

    def _scopes_of(self, record: Record) -> list[Scope]:
        # A region's name may have spaces around it, which a result's lacks.
        return [scope for name, scope in record.scopes.items() if name.strip() == self.scope]


@contextmanager
def fixed_addresses() -> Iterator[None]:
    """What this thread starts meanwhile lies at the same addresses every time, as under Valgrind.

    A table that is keyed by addresses then grows alike. Some containers do not allow it.
    """
    personality = ctypes.CDLL(None).personality
    before = personality(_ASK)
    personality(before | _ADDR_NO_RANDOMIZE)
    try:
        yield
    finally:
        personality(before)


def tracker_variable(environ: Mapping[str, str]) -> dict[str, str]:
    """The variable that puts the tracker before what `environ` preloads."""
    if not (library := built_library("tracker")):
        raise Unseen(
            "instrbench's tracker was not built when it was installed. Install a C compiler, and "
            "then instrbench again with `--force-reinstall --no-cache-dir`."
        )
    return preloading(library, scratch_folder() / "tracker.so", environ)
