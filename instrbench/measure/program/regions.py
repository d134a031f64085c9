"""Adding up the dumps of a program's processes: as a whole, or region by region.

instrbench.h dumps at each BEGIN and END, so every dump lies inside a definite set of regions.
"""

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache

from instrbench.measure.addresses import with_true_functions
from instrbench.measure.program.log import MARK, Log
from instrbench.results.costs import Costs
from instrbench.results.reader.parser import Lines, Parser
from instrbench.results.reader.parts import END, Dump, join_dumps, split_dumps

LONGEST_NAME = 200  # bytes

# Client Request: instrbench:begin 0000abcd sort      (the thread, and the name)
_BEGIN = re.compile(rf"Client Request: {MARK}begin (\w{{8}}) (.*)", re.DOTALL)
_END = f"Client Request: {MARK}end"
_FORKS = re.compile(r"--dump-before=(?:_Fork|v?fork|clone)")
_UNBALANCED = "Give each INSTRBENCH_BEGIN one INSTRBENCH_END(), on every path."


@dataclass(eq=False)
class _Process:
    pid: int
    born: int | None  # the parent's clock, in blocks run, where this is a forked copy of it
    opened: list[tuple[str, str]] = field(default_factory=list)  # regions, with their threads
    closed: int = 0  # how many it has ended of the regions that were open when it was forked


@dataclass(frozen=True)
class _Place:
    """The regions that are open at some moment."""

    process: _Process | None = None
    closed: int = 0
    opened: tuple[str, ...] = ()


@dataclass(frozen=True)
class RegionCost:
    """What the whole program or one region cost."""

    costs: Costs
    profile: bytes  # empty unless it is kept
    entries: int = 0
    threads: int = 0  # how many of one process's threads entered it, at most
    rep_turns: int = 0


class RegionTotals:
    """The costs of one run, as a whole and by region. It receives the run's profiles."""

    def __init__(self, log: Log, by_region: bool, keep_profile: bool) -> None:
        self.log = log
        self.problem: str | None = None  # the first reason why the regions cannot be counted
        self.warnings: list[str] = []
        self.has_cloned = False
        self._by_region = by_region
        self._keep_profile = keep_profile
        self._live: dict[int, _Process] = {}
        self._copies: list[_Process] = []
        self._forks: dict[int, list[tuple[int, _Place]]] = defaultdict(list)
        self._parser = Parser[_Place]()
        self._tallies = tallies = self._parser.tallies
        self._costs_at = cache(lambda place: tallies[place].costs())  # once the run has ended
        self._dumps: list[tuple[_Place, Dump]] = []
        self._entries: Counter[str] = Counter()
        self._threads: dict[int, set[str]] = defaultdict(set)
        self._entered_by: dict[str, set[int]] = defaultdict(set)
        self._rep_turns: Counter[_Place] = Counter()
        self._preamble = b""

    def add(self, pid: int, profile: bytes) -> None:
        preamble, dumps = split_dumps(with_true_functions(profile))
        if not dumps:
            return
        places = [self._advance(pid, dump) for dump in dumps]
        remaining, text = iter(places), join_dumps(preamble, dumps)
        self._parser.parse(Lines("its profile", [text]), lambda _: next(remaining))
        self._preamble = self._preamble or preamble
        for place, dump in zip(places, dumps, strict=True):
            self._rep_turns[place] += dump.rep_turns()
            if self._keep_profile:
                self._dumps.append((place, dump))

    def whole(self) -> RegionCost:
        return self._cost(list(self._tallies))

    def regions(self) -> dict[str, RegionCost]:
        """Each region's cost, in the order of first entry. Check `problem` afterwards."""
        for process in self._live.values():
            self._check_ended(process)
        inside = {place: self._open_at(place) for place in self._tallies}
        return {
            name: self._cost([place for place in inside if name in inside[place]], name)
            for name in self._entries
        }

    def unnoticed_forks(self) -> int:
        """How many children began with their parent's counts, as no dump came before the fork."""
        born = Counter(process.born or 0 for process in self._copies)
        return sum(max(count - len(self._forks[clock]), 0) for clock, count in born.items())

    def _cost(self, places: list[_Place], name: str = "") -> RegionCost:
        wanted = set(places)
        return RegionCost(
            Costs.sum(map(self._costs_at, places)),
            join_dumps(self._preamble, [dump for place, dump in self._dumps if place in wanted]),
            self._entries[name],
            max((len(self._threads[pid]) for pid in self._entered_by[name]), default=0),
            sum(self._rep_turns[place] for place in places),
        )

    def _advance(self, pid: int, dump: Dump) -> _Place:
        """Return the place of a dump's costs. Then apply its trigger, such as a BEGIN or a fork."""
        trigger, start, end, _ = dump
        if (process := self._live.get(pid)) is None:
            is_child = pid != next(iter(self.log.processes), pid)
            logged = self.log.processes.get(pid)
            is_copy = is_child and logged is not None and logged.dumped_as_copy
            process = self._live[pid] = _Process(pid, start if is_copy else None)
            if is_copy:
                self._copies.append(process)
        place = _Place()
        if self._by_region and self.log.marks:
            place = _Place(process, process.closed, tuple(name for name, _ in process.opened))

        if _FORKS.match(trigger):
            self._forks[end].append((pid, place))
            self.has_cloned |= trigger.endswith("clone")
        elif trigger == END:
            self._check_ended(self._live.pop(pid))
        elif self._by_region and (begun := _BEGIN.match(trigger)):
            self._begin(process, begun[2].strip(), begun[1])
        elif self._by_region and trigger == _END:
            if process.opened:
                process.opened.pop()
            else:
                process.closed += 1
        return place

    def _begin(self, process: _Process, name: str, thread: str) -> None:
        if not name or len(os.fsencode(name)) > LONGEST_NAME:
            self._refuse(f"A region's name must have from 1 to {LONGEST_NAME} bytes: {name!r}.")
        if process.opened and process.opened[-1][1] != thread:
            self._refuse(
                f"The regions {process.opened[-1][0]!r} and {name!r} were open at once on two "
                "threads. A region counts every thread of the process, so put it around the whole "
                "parallel part, or count one function with --function."
            )
        process.opened.append((name, thread))
        self._entries[name] += 1
        self._threads[process.pid].add(thread)
        self._entered_by[name].add(process.pid)

    def _check_ended(self, process: _Process) -> None:
        if process.opened:
            name = process.opened[-1][0]
            self._refuse(f"Unbalanced regions: {name!r} was begun and never ended. {_UNBALANCED}")

    def _open_at(self, place: _Place) -> tuple[str, ...]:
        """The regions that are open at a place, with those that a forked child inherited."""
        process, inherited = place.process, tuple[str, ...]()
        if process and process.born is not None:
            parent = self.log.processes[process.pid].parent
            forks = [fork for fork in self._forks[process.born] if fork[0] != process.pid]
            if forks := [fork for fork in forks if fork[0] == parent] or forks:
                inherited = self._open_at(forks[0][1])
        if place.closed > len(inherited):
            self._refuse(
                f"Unbalanced regions: an END was reached with no region open. {_UNBALANCED}"
            )
        return inherited[: len(inherited) - place.closed] + place.opened

    def _refuse(self, problem: str) -> None:
        self.problem = self.problem or problem
