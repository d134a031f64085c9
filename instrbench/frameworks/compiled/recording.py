"""One run of a benchmark binary: where Callgrind cut it, and what it had printed by then.

The binary prints into the pipe that carries Valgrind's log, and the log tells of each dump. So the
order of names and dumps is observed, and never inferred from how many there are of each.
"""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from instrbench.measure.program.log import Log
from instrbench.results.reader.parts import Dump, join_dumps, split_dumps

# --1234-- Start dumping at BB 5678 (--dump-after=clock_gettime)...
_LOG_LINE = re.compile(
    rb"(==|--)(\d+)\1 (?:(Start dumping at BB )|( *Zeroing costs| *\.\.\.done))?"
)
# thread: 2
_THREAD = re.compile(rb"\nthread: (\d+)\n")
# cfn=(12) malloc
_DEFINED = re.compile(rb"\nc?(fn|ob|f[lie])=\((\d+)\) (.*)")
# cfn=(12)
_MENTIONED = re.compile(rb"\nc?(fn|ob|f[lie])=\((\d+)\)(?=\n)")
_FORKS = {f"--dump-before={name}" for name in ("_Fork", "fork", "vfork", "clone")}


class Cut(NamedTuple):
    """A dump of the binary's own process. It stands for the work since the cut before it."""

    number: int  # from 0, in the order of writing
    trigger: str  # --dump-after=benchmark::State::ResumeTiming()
    thread: int  # 0 unless the threads are counted apart
    printed: int  # how many bytes the binary had printed
    is_zeroed: bool = False  # The counts were dropped at some time since the cut before.


@dataclass
class Transcript(Log):
    """Valgrind's log, from which the lines that the binary printed are set apart."""

    boundary: bytes = b""  # what the binary prints between two benchmarks
    progressed: float = field(default_factory=time.monotonic)  # when it last did
    dumps: dict[int, list[int]] = field(default_factory=dict)  # by process: `Cut.printed` of each
    zeroed: set[tuple[int, int]] = field(default_factory=set)  # processes, and their dumps' numbers
    _printed: bytearray = field(default_factory=bytearray)
    _rest: bytes = b""

    @property
    def printed(self) -> bytes:
        return bytes(self._printed) + self._rest

    def feed(self, chunk: bytes) -> None:
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        for line in lines:
            signed = _LOG_LINE.search(line)
            own = line[: signed.start()] if signed else line + b"\n"
            self._printed += own
            if self.boundary in own:
                self.progressed = time.monotonic()
            if signed and signed[3]:
                self.dumps.setdefault(int(signed[2]), []).append(len(self._printed))
            if signed and signed[4]:
                self.zeroed.add((int(signed[2]), len(self.dumps.get(int(signed[2]), ()))))
            else:
                super().feed(line[signed.start() if signed else 0 :] + b"\n")


@dataclass(frozen=True)
class _File:
    """A profile, whose later dumps give only the numbers of names that earlier ones define."""

    preamble: bytes
    text: bytes

    @cached_property
    def _names(self) -> dict[tuple[bytes, bytes], bytes]:
        return {(_table(kind), key): name for kind, key, name in _DEFINED.findall(self.text)}

    def with_names(self, dump: Dump) -> Dump:
        defined = set()

        def define(found: re.Match[bytes]) -> bytes:
            if (key := (_table(found[1]), found[2])) in defined:
                return found[0]
            defined.add(key)
            return found[0] + b" " + self._names[key]

        return dump._replace(text=_MENTIONED.sub(define, dump.text))


def _table(kind: bytes) -> bytes:
    return b"fl" if kind in (b"fi", b"fe") else kind


class Recording:
    """Receives a run's profiles. Its properties are for when the run has ended."""

    def __init__(self, boundary: bytes) -> None:
        self.log = Transcript(boundary=boundary)
        self._dumps: dict[int, list[tuple[_File, Dump]]] = defaultdict(list)

    def add(self, pid: int, profile: bytes) -> None:
        preamble, dumps = split_dumps(profile)
        file = _File(preamble, profile)
        self._dumps[pid] += ((file, dump) for dump in dumps)

    def unnoticed_forks(self) -> int:
        """None matter: a child that follows no dump belongs to no cut."""
        return 0

    @cached_property
    def _root(self) -> int:
        return next(iter(self.log.processes), 0)

    @cached_property
    def cuts(self) -> list[Cut]:
        """A run that was stopped may lack the dumps of its last cuts: see `is_whole`."""
        logged, written = self.log.dumps.get(self._root, []), self._dumps[self._root]
        return [
            Cut(
                number,
                dump.trigger,
                _thread(dump),
                printed,
                (self._root, number) in self.log.zeroed,
            )
            for number, (printed, (_, dump)) in enumerate(zip(logged, written, strict=False))
        ]

    def is_whole(self, printed: int) -> bool:
        """Whether `cuts` has all that were made until so many bytes had been printed."""
        lost = self.log.dumps.get(self._root, [])[len(self.cuts) :]
        return not lost or lost[0] > printed

    def instructions(self, cuts: Sequence[Cut]) -> int:
        """The total of `profile`, which is known without reading it."""
        return sum(
            int(dump.text.rpartition(b"\ntotals:")[2].split()[0]) for _, dump in self._of(cuts)
        )

    def rep_turns(self, cuts: Sequence[Cut]) -> int:
        return sum(dump.rep_turns() for _, dump in self._of(cuts))

    def profile(self, cuts: Sequence[Cut]) -> bytes:
        """A profile of the work before each of these cuts, and of the processes started in it."""
        dumps = self._of(cuts)
        return join_dumps(dumps[0][0].preamble, [file.with_names(dump) for file, dump in dumps])

    def _of(self, cuts: Sequence[Cut]) -> list[tuple[_File, Dump]]:
        children = (pid for cut in cuts for pid in self._children[cut.number])
        own = (self._dumps[self._root][cut.number] for cut in cuts)
        return [*own, *(each for pid in children for each in self._dumps[pid])]

    @cached_property
    def _children(self) -> dict[int, list[int]]:
        """The descendants of each cut. A forked child's clock starts where its parent dumped."""
        own = enumerate(dump for _, dump in self._dumps[self._root])
        forks = {dump.end: number for number, dump in own if dump.trigger in _FORKS}
        born: dict[int | None, int | None] = {}
        children: dict[int, list[int]] = defaultdict(list)
        for pid, process in self.log.processes.items():
            if process.parent == self._root and (dumps := self._dumps[pid]):
                born[pid] = forks.get(dumps[0][1].start)
            else:
                born[pid] = born.get(process.parent)
            if (number := born[pid]) is not None:
                children[number].append(pid)
        return children


def _thread(dump: Dump) -> int:
    found = _THREAD.search(dump.text, 0, 100)
    return int(found[1]) if found else 0
