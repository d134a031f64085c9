"""Whether Callgrind lost track of a function, because the program switched to another stack.

Callgrind takes a rise of the stack pointer for a return. After a switch to a fiber's stack at a
higher address it believes that the function has ended. When control comes back, it records the real
returns as calls: calls into the middle of a function, which no program makes.
"""

import re
from collections import defaultdict

from instrbench.model.costs import Costs

# With these, `lost_track` can read a profile.
ADDRESS_OPTIONS = ("--dump-instr=yes", "--compress-pos=no", "--compress-strings=no")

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


def left_go_stack(counted: Costs) -> bool:
    return any(_GO_SWITCH.match(name) for name in _ran(counted))


def may_have_switched(counted: Costs, functions: set[str]) -> bool:
    """Whether a count inside `functions` shows a switch, or what may be a return as a call."""
    calls = {(caller.function, callee.function) for caller, callee in counted.calls}
    return any(map(_SWITCH.search, _ran(counted))) or any(
        caller in functions and (callee, caller) in calls and not _is_same(caller, callee)
        for caller, callee in calls
    )


def lost_track(whole_profile: str, counted: Costs, functions: set[str]) -> bool:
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
    """A function's cold part jumps into its middle, and is entered in its own."""
    return one == other or ".cold" in one or ".cold" in other
