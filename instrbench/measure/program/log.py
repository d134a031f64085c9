"""What Valgrind's verbose log says about all the processes of one run."""

import os
import re
import signal
from collections import deque
from dataclasses import dataclass, field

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


@dataclass
class Process:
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
    processes: dict[int, Process] = field(default_factory=dict)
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
            self.processes[pid] = Process("")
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
