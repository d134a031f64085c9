"""Counting only inside one function, on every thread that calls it.

Callgrind toggles counting as a matching function is entered and left. A second matching function
inside the first would toggle it off, so such names are settled by a run that counts everything.
"""

import difflib
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from instrbench.errors import MeasurementError
from instrbench.host import binaries
from instrbench.host.binaries import Defined
from instrbench.host.messages import some
from instrbench.measure.program.names import Wanted, bare, batches, matches
from instrbench.measure.program.regions import RegionCost, RegionTotals
from instrbench.measure.program.run import Starter
from instrbench.measure.returns import LOSES_RETURNS, sees_returns
from instrbench.results.costs import Costs, Symbol
from instrbench.results.warnings import Coded

_HANDS_OVER = re.compile(
    r"pthread_(?:create|join|cond_|barrier_wait)|sem_(?:post|wait)|sched_yield|syscall$"
    r"|GOMP_parallel|__kmpc_fork"
)
_VALGRINDS_OWN = re.compile(r".*/(?:callgrind-|vgpreload_)[^/]*-linux[^/]*")
_SYSTEM_LIBRARY = re.compile(r"(?:/usr)?/lib.*\.so[^/]*")  # /lib/x86_64-linux-gnu/libc.so.6
_SHOWN = 5
# With these, `_lost_track` can read a profile.
_ADDRESS_OPTIONS = ("--dump-instr=yes", "--compress-pos=no", "--compress-strings=no")
# swapcontext      jump_fcontext      slp_switch      co_swap
_SWITCH = re.compile(
    r"(?:swap|set|switch|jump|ontop)_?f?(?:context|stack)"
    r"|(?:co|ctx|context|fiber|stack|slp)_?(?:swap|switch)",
    re.IGNORECASE,
)
# Go's runtime does these on its thread's own stack, and whether it does varies from run to run.
_GO_SWITCH = re.compile(r"runtime\.(?:morestack|mcall|systemstack)")
# fn=main'2      cfn=drive      calls=1 0x401763 19
_PROFILE_LINE = re.compile(r"^(?:(c?fn)=(.*?)(?:'\d+)?|calls=\d+ 0x([0-9a-f]+).*)$", re.MULTILINE)


def count_inside(starter: Starter, name: str, number: int) -> list[RegionTotals]:
    """Count the work inside the function `name`, `number` times. Raise why if it never ran."""
    if not sees_returns():
        raise MeasurementError(
            f"{name} cannot be counted by itself: {LOSES_RETURNS}. Put a region around its call "
            "(INSTRBENCH_BEGIN and INSTRBENCH_END), or count the whole program."
        )
    wanted = Wanted(name)
    own = binaries.functions(str(starter.invocation.program))
    guess = wanted.guess(each.name for each in own)
    plan, runs = [guess], [starter.run(guess)]
    objects = [path for path in runs[0].log.objects if not _VALGRINDS_OWN.fullmatch(path)]
    defined = [each for path in objects for each in binaries.functions(path)]
    meant = [each for each in defined if wanted.means(each.name)]
    if not wanted.has_wildcards and any(each.is_indirect for each in meant):
        raise MeasurementError(
            f"{name!r} only chooses a version of itself for this CPU. Count the whole program to "
            "see that version's name, and give that."
        )
    costs, warnings = runs[0].whole().costs, []
    if not _is_settled(wanted, guess, defined, costs):
        everything = _survey(starter, f"which symbols {name!r} stands for").costs
        ran = [symbol for symbol in everything.functions if wanted.means(symbol.function)]
        outermost = _outermost(everything, ran)
        if {s for s in everything.functions if matches(guess, s.function)} != set(outermost):
            plan = batches(symbol.function for symbol in outermost)
            runs = [starter.run(patterns) for patterns in plan]
            costs = Costs.sum(run.whole().costs for run in runs)
        warnings += _left_out_warning(everything, costs, ran, outermost)
    if not costs.total:
        raise MeasurementError(_why_it_never_ran(wanted, objects, defined))
    _check_stack(starter, wanted, costs)
    warnings += _handed_over_warnings(name, runs[0], costs)
    if hosts := _inlined_into(wanted, sorted({each.object for each in meant})):
        warnings.append(
            f"{name} is also inlined into {some(hosts)}. If that runs, its share is left out. "
            + _noinline_advice(defined)
        )
    runs[0].warnings += (Coded("function-in-part", text) for text in warnings)
    return runs + [starter.run(patterns) for patterns in plan * (number - 1)]


def _check_stack(starter: Starter, wanted: Wanted, costs: Costs) -> None:
    """Raise if Callgrind lost track of the function, because the program switched stacks.

    Callgrind takes a rise of the stack pointer for a return. After a switch to a fiber's stack at a
    higher address it believes that the function has ended. When control comes back, it records the
    real returns as calls: calls into the middle of a function, which no program makes.
    """
    name = wanted.text
    if any(map(_GO_SWITCH.match, _ran(costs))):
        raise MeasurementError(
            f"{name} cannot be counted by itself: Go's runtime moved to another stack inside it, "
            "as it does to grow a stack or to schedule, and Callgrind lost track of where it ends. "
            "Count the whole program."
        )
    functions = {symbol.function for symbol in costs.functions if wanted.means(symbol.function)}
    if not _may_have_switched(costs, functions):
        return
    keeping = replace(starter, options=replace(starter.options, keep_profile=True))
    whole = _survey(keeping, f"whether {name!r} switches stacks", _ADDRESS_OPTIONS)
    if _lost_track(os.fsdecode(whole.profile), costs, functions):
        raise MeasurementError(
            f"{name} cannot be counted by itself: it switches to another stack, as fibers and "
            "coroutines do, and Callgrind lost track of where it ends. Put a region around its "
            "call (INSTRBENCH_BEGIN and INSTRBENCH_END), or count the whole program."
        )


def _may_have_switched(counted: Costs, functions: set[str]) -> bool:
    """Whether a count inside `functions` shows a switch, or what may be a return as a call."""
    calls = {(caller.function, callee.function) for caller, callee in counted.calls}
    return any(map(_SWITCH.search, _ran(counted))) or any(
        caller in functions and (callee, caller) in calls and not _is_same(caller, callee)
        for caller, callee in calls
    )


def _lost_track(whole_profile: str, counted: Costs, functions: set[str]) -> bool:
    """Whether one of `functions`, or its caller in its place, was entered in the middle."""
    entries: dict[str, set[tuple[int, str]]] = defaultdict(set)
    current = {"fn": "", "cfn": ""}
    for kind, name, address in _PROFILE_LINE.findall(whole_profile):
        if kind:
            current[kind] = name
        else:
            entries[current["cfn"]].add((int(address, 16), current["fn"]))

    def resumers(function: str) -> set[str]:
        start = min(entries[function], default=(0, ""))[0]
        sources = {source for address, source in entries[function] if address != start}
        return {source for source in sources if not _is_same(source, function)}

    callers = {caller for function in functions for _, caller in entries[function]}
    return any(map(resumers, functions)) or any(resumers(c) & _ran(counted) for c in callers)


def _ran(costs: Costs) -> set[str]:
    return {symbol.function for symbol, cost in costs.functions.items() if cost.self[0]}


def _is_same(one: str, other: str) -> bool:
    """Whether two names are parts of one function. A `.cold` part jumps into its middle."""
    return one == other or ".cold" in one or ".cold" in other


def _survey(starter: Starter, question: str, options: Sequence[str] = ()) -> RegionCost:
    """Count the whole program in another run, to learn the answer to `question`."""
    try:
        return starter.run(options=options).whole()
    except MeasurementError as error:
        raise MeasurementError(
            f"The program was run a second time, to learn {question}. "
            f"It must be able to run repeatedly. {error}"
        ) from None


def _is_settled(wanted: Wanted, guess: list[str], defined: list[Defined], costs: Costs) -> bool:
    """Whether the first run counted the only function that the name can stand for."""
    rivals = [each for each in defined if wanted.means(each.name) or matches(guess, each.name)]
    ran = [symbol.function for symbol in costs.functions if matches(guess, symbol.function)]
    return (
        shutil.which("nm") is not None
        and len({(each.object, each.address) for each in rivals}) <= len(ran) <= 1
        and all(map(wanted.means, ran))
    )


def _outermost(costs: Costs, symbols: Sequence[Symbol]) -> list[Symbol]:
    """Choose the most expensive of `symbols`, so that none is ever called under another."""
    callees = defaultdict(list)
    for caller, callee in costs.calls:
        callees[caller].append(callee)
    chosen: list[Symbol] = []
    covered: set[Symbol] = set()
    for symbol in sorted(symbols, key=lambda s: (-costs.functions[s].inclusive[0], s)):
        if symbol in covered:
            continue
        under, waiting = {symbol}, [symbol]
        while waiting:
            fresh = set(callees[waiting.pop()]) - under
            under |= fresh
            waiting += fresh
        # If this calls a more expensive one, that is kept, and a warning names what is left out.
        if under.isdisjoint(chosen):
            chosen.append(symbol)
            covered |= under
    return chosen


def _left_out_warning(
    everything: Costs, counted: Costs, ran: Sequence[Symbol], outermost: Sequence[Symbol]
) -> list[str]:
    short = sorted(
        symbol.function
        for symbol in ran
        if symbol not in counted.functions
        or (
            symbol not in outermost
            and counted.functions[symbol].self[0] < everything.functions[symbol].self[0]
        )
    )
    if not short:
        return []
    return [
        f"Some of the work of {some(short)} is left out: functions of this name call each other "
        "and are also called directly. Count each by its full name, or count a caller."
    ]


def _handed_over_warnings(name: str, run: RegionTotals, costs: Costs) -> list[str]:
    called = {symbol.function for symbol in costs.functions}
    found = []
    if run.has_cloned and any(map(_HANDS_OVER.match, called)):
        found.append(
            f"{name} starts or waits for other threads, and what they do outside {name} is left "
            "out. A region (INSTRBENCH_BEGIN) counts every thread."
        )
    if any(re.match(r"f?execve|posix_spawn", function) for function in called):
        found.append(
            f"{name} starts another program, whose work is left out. A region (INSTRBENCH_BEGIN) "
            "counts child processes too."
        )
    return found


def _inlined_into(wanted: Wanted, objects: Iterable[str]) -> list[str]:
    name = bare(wanted.text)
    return [host for path in objects for host in binaries.inlined_into(path, name)]


def _why_it_never_ran(wanted: Wanted, objects: Sequence[str], defined: Sequence[Defined]) -> str:
    start = f"The function {wanted.text!r} never ran"
    if not shutil.which("nm"):
        return f"{start}. Install binutils to learn whether it is misspelt, inlined or stripped."
    own = [path for path in objects if not _SYSTEM_LIBRARY.fullmatch(path)]
    if hosts := _inlined_into(wanted, own):
        return (
            f"{start} as a function: it was inlined into {some(hosts)}. {_noinline_advice(defined)}"
        )
    if found := sorted(each.object for each in defined if wanted.means(each.name)):
        return (
            f"{start}: it is in {os.path.basename(found[0])}, but was not called. Check the "
            "arguments and the input. In a build without -g, its calls may also have been inlined."
        )
    if stripped := [path for path in own if not binaries.has_section(path, ".symtab")]:
        names = some(map(os.path.basename, stripped))
        cause = f"{names} is stripped of its symbols. Count a build that is not stripped."
    elif _is_rust(defined):
        cause = (
            "no symbol has that name. Give its whole path, as in crate::module::function, and "
            "mark it #[inline(never)]."
        )
    else:
        cause = "no symbol has that name, as after inlining in a build without -g. Is it misspelt?"
    near = _near_names(wanted, defined, own)
    return f"{start}: {cause}" + (f" Near names: {some(near)}." if near else "")


def _noinline_advice(defined: Sequence[Defined]) -> str:
    """Say how to stop a function from being inlined, in the program's language."""
    mark = "__attribute__((noinline))"
    if _is_rust(defined):
        mark = "#[inline(never)]"
    elif any(each.name == "runtime.goexit.abi0" for each in defined):
        mark = "//go:noinline"
    return f"Mark it {mark}, or count a caller."


def _is_rust(defined: Sequence[Defined]) -> bool:
    return any(each.name.startswith("std::rt::lang_start") for each in defined)


def _near_names(wanted: Wanted, defined: Sequence[Defined], own: Sequence[str]) -> list[str]:
    """Suggest similar names: the program's own, or else those of the system's libraries."""
    name = bare(wanted.text)
    leaf = name.rpartition("::")[2].lower()
    for is_own, cutoff in ((True, 0.6), (False, 0.8)):
        by_leaf = defaultdict(set)
        for each in defined:
            if (each.object in own) == is_own and ".cold" not in each.name:
                short = bare(each.name)
                by_leaf[short.rpartition("::")[2].lower()].add(
                    each.name if short == name else short
                )
        if close := difflib.get_close_matches(leaf, by_leaf, _SHOWN, cutoff):
            return [full for each in close for full in sorted(by_leaf[each])]
    return []
