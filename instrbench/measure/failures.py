"""Turning the way a process ended, and Valgrind's log, into a cause and a remedy."""

import re
import signal

from instrbench.measure.valgrind import MOST_THREADS
from instrbench.results.warnings import Coded

_AVX512 = re.compile(r"unhandled instruction bytes: 0x62 ")
_UNHANDLED = re.compile(r"unhandled instruction(?: bytes:)? ((?:0x\w+ ?){1,6})")
_DWARF = re.compile(r"unhandled dwarf2 abbrev form code|Possibly corrupted debuginfo|ensure_valid")
_FRAME = re.compile(r"^==\d+== +(?:at|by) 0x[0-9A-F]+: (.+)$", re.MULTILINE)
_GENERATED = re.compile(r".*instrbench_.* (\(<(stmt|setup)>:\d+\))")
_OUTSIDE = re.compile(r"instrbench_|_PyEval_EvalFrame|_TAIL_CALL_|\(below main\)")
_PREFIX = re.compile(r"^(?:==|--)\d+(?:==|--) ?", re.MULTILINE)
_VALGRIND_FAULT = re.compile(r"^(?:valgrind|Callgrind|vex):.*|.*(?:out of memory|FATAL).*", re.M)

_DWARF_CURE = (
    "Build that code with `-gdwarf-4`, or use a newer Valgrind (3.27 reads it: "
    "`conda install -c conda-forge valgrind`)."
)
# What Valgrind's log says where a program meets one of its limits, and what to do about it.
_LIMITS = {
    r"Use --max-threads": (
        f"had more than {MOST_THREADS:,} threads at once, which is all that Valgrind has room for. "
        "Count it with fewer."
    ),
    r"\(vgCallgrind_post_signal\): Assertion": (
        "handled a signal on another stack (sigaltstack) in a thread, which Callgrind cannot "
        "follow. Install the handler without SA_ONSTACK, or keep that signal away while counting. "
        "For Go, set GODEBUG=asyncpreemptoff=1."
    ),
    # It does not always say so, but then the fault is in the last page of the stack that it made:
    # Access not within mapped region at address 0x1FFB001050
    r"Stack overflow in thread #1:|not within mapped region at address 0x[137]FFB001\w{3}\b": (
        "overflowed its stack, which holds 64 MiB under Valgrind whatever `ulimit -s` says. "
        "Recurse less deeply, or do that work on a thread with a larger stack."
    ),
}
_SIGNALS = {
    signal.SIGSEGV: "crashed with a segmentation fault (SIGSEGV)",
    signal.SIGABRT: "aborted (SIGABRT)",
    signal.SIGKILL: "was killed (SIGKILL), perhaps for lack of memory",
}


def explain(status: int, log: str, stderr: str = "", subject: str = "The benchmark") -> str:
    """Why a process ended early. `status` is its exit status, or minus the signal's number."""
    if _died_of_dwarf(log + stderr):
        return f"Valgrind cannot read the DWARF 5 debug information that it met. {_DWARF_CURE}"
    if limit := _limit_met(log):
        cause = f"{subject} {limit}"
    elif status == -signal.SIGILL and _AVX512.search(log):
        cause = (
            f"{subject} ran an AVX-512 instruction, which Valgrind cannot. Build it with "
            "`-march=x86-64-v3` in place of `-march=native` or `-mavx512*`."
        )
    elif status == -signal.SIGILL and (found := _UNHANDLED.search(log)):
        cause = (
            f"{subject} ran an instruction that Valgrind does not know ({found[1].strip()}). "
            "Build it for an older instruction set, or use a newer Valgrind."
        )
    elif status < 0:
        cause = f"{subject} {_signal(-status)}."
    else:
        cause = f"{subject} exited with status {status}."
    lines = [cause, *(f"  in {frame}" for frame in _stack(log))]
    if not limit:
        lines += (f"  {line}" for line in _VALGRIND_FAULT.findall(_PREFIX.sub("", log))[:3])
    if printed := stderr.strip():
        lines += ["Its last output:", *(f"  {_short(line)}" for line in printed.splitlines()[-12:])]
    return "\n".join(lines)


def _short(line: str) -> str:
    """Shorten a line from its middle: the cause often comes last, after long paths."""
    return line if len(line) <= 300 else f"{line[:150]}...{line[-150:]}"


def is_valgrinds_doing(log: str) -> bool:
    """Whether the log shows that Valgrind ended a process, and `explain` will say so."""
    faults = _UNHANDLED.search(log) or _VALGRIND_FAULT.search(_PREFIX.sub("", log))
    return bool(_limit_met(log) or faults or _died_of_dwarf(log))


def log_warnings(log: str) -> list[str]:
    """What a run that succeeded should say about Valgrind's own troubles."""
    if _DWARF.search(log):
        text = (
            "Valgrind could not read some DWARF 5 debug information, so files and lines may be "
            f"missing or wrong; totals are right. {_DWARF_CURE}"
        )
        return [Coded("debug-information", text)]
    return []


def _died_of_dwarf(log: str) -> bool:
    return bool(_DWARF.search(log) and re.search(r"Giving up|'impossible' happened", log))


def _limit_met(log: str) -> str | None:
    return next((limit for sign, limit in _LIMITS.items() if re.search(sign, log)), None)


def _signal(number: int) -> str:
    if number not in list(signal.Signals):
        return f"was stopped by signal {number}"
    known = signal.Signals(number)
    return _SIGNALS.get(known, f"was stopped by {known.name} ({signal.strsignal(known)})")


def _stack(log: str) -> list[str]:
    """The innermost frames at a fatal signal, down to the harness."""
    frames: list[str] = []
    for frame in _FRAME.findall(log.partition("Process terminating")[2])[:8]:
        if own := _GENERATED.fullmatch(frame):
            return [*frames, f"the {'statement' if own[2] == 'stmt' else 'set-up'} {own[1]}"]
        if _OUTSIDE.search(frame):
            break
        frames.append(frame)
    return frames
