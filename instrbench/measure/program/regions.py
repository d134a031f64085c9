"""Following the processes of one run of a program: by Valgrind's verbose log, and by their dumps.

The dumps are added up as a whole, or region by region. instrbench.h dumps at each BEGIN and END, so
every dump lies inside a definite set of regions.
"""

import os
import re
import signal
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from functools import cache

from instrbench.measure.returns import with_true_functions
from instrbench.results.costs import Costs
from instrbench.results.reader import END, Dump, join_dumps, split_dumps
from instrbench.results.reader.parser import Lines, Parser

MARK = "instrbench:"  # Begins the labels of instrbench.h's dumps.

_LINE = re.compile(r"(==|--)(\d+)\1 ?(.*)")
_DUMP = re.compile(r"Start dumping at BB \d+ \((.*)\)\.\.\.")
_SIGNAL = re.compile(r"Process terminating with default action of signal (\d+)")
_SETUID = re.compile(r"Can't execute setuid/setgid/setcap executable: (.*)")
_TAMPERING = re.compile(r" *Zeroing costs|Client Request: instrumentation switched OFF")
_ROUTINE = re.compile(r"   --|Dump to |Dumping done|REDIR|  Considering|$")
# valgrind: the 'impossible' happened:      Use --max-threads=INT to specify ...
_FAULT = re.compile(r"(?:valgrind|Callgrind|vex):|Use --max-threads")
_KEPT_LINES = 200
LONGEST_NAME = 200  # bytes

# Client Request: instrbench:begin 0000abcd sort      (the thread, and the name)
_BEGIN = re.compile(rf"Client Request: {MARK}begin (\w{{8}}) (.*)", re.DOTALL)
_END = f"Client Request: {MARK}end"
_FORKS = re.compile(r"--dump-before=(?:_Fork|v?fork|clone)")
_UNBALANCED = "Give each INSTRBENCH_BEGIN one INSTRBENCH_END(), on every path."


@dataclass
class LoggedProcess:
    command: str
    parent: int | None = None
    last_trigger: str | None = None  # of the program that it is running now
    programs: int = 1
    signal: int | None = None
    lines: deque[str] = field(default_factory=lambda: deque(maxlen=_KEPT_LINES))
    dumped_as_copy: bool = False  # whether it wrote counts before it ran a program of its own

    @property
    def finished(self) -> bool:
        return self.last_trigger == "Prg.Term."

    @property
    def name(self) -> str:
        return os.path.basename(self.command.partition(" ")[0])

    @property
    def ending(self) -> str:
        return next((s.name for s in signal.Signals if s == self.signal), f"signal {self.signal}")


@dataclass
class Log:
    processes: dict[int, LoggedProcess] = field(default_factory=dict)
    objects: dict[str, None] = field(default_factory=dict)  # the programs and libraries loaded
    lost_at_exec: list[str] = field(default_factory=list)
    setuid: list[str] = field(default_factory=list)
    tampered: bool = False
    marks: int = 0
    unsigned: deque[str] = field(default_factory=lambda: deque(maxlen=_KEPT_LINES))
    # When Valgrind gives up it says why, and then prints the stack of every thread.
    faults: list[str] = field(default_factory=list)
    _unfinished: bytes = b""

    def feed(self, chunk: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        for line in map(os.fsdecode, lines):
            if not (signed := _LINE.match(line)):
                self.unsigned.append(line)
                if _FAULT.match(line):
                    self.faults.append(line)
            elif not _ROUTINE.match(signed[3]):
                self._read(int(signed[2]), signed[3], line)

    def text(self, pid: int) -> str:
        """The last lines of one process, after the lines that carry no process id."""
        own = self.processes[pid].lines if pid in self.processes else ()
        return "\n".join(
            [*(f for f in self.faults if f not in self.unsigned), *self.unsigned, *own]
        )

    def _read(self, pid: int, text: str, line: str) -> None:
        process = self.processes.get(pid)
        # A process introduces itself after a fork, and again after each exec.
        if text.startswith("Callgrind, a call-graph") and process and not process.finished:
            if "exec" not in (process.last_trigger or ""):
                self.lost_at_exec.append(process.name)
            process.last_trigger = None
            process.programs += 1
        elif text.startswith("Callgrind, a call-graph") or process is None:
            self.processes[pid] = LoggedProcess("")
        elif text.startswith("Command: "):
            process.command = text.removeprefix("Command: ")
        elif text.startswith("Parent PID: "):
            process.parent = process.parent or int(text.split()[2])
        elif text.startswith("Reading syms from "):
            self.objects[text.removeprefix("Reading syms from ")] = None
        elif found := _DUMP.match(text):
            process.last_trigger = found[1]
            process.dumped_as_copy |= process.programs == 1
            self.marks += MARK in text
        else:
            process.lines.append(line)
            self.tampered |= bool(_TAMPERING.match(text))
            if found := _SIGNAL.match(text):
                process.signal = int(found[1])
            if found := _SETUID.search(text):
                self.setuid.append(found[1])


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
