"""Recognising code that was built without optimisation, whose count says little of a release.

A build such as CMake's default one records no flags, so this looks at the code itself.
"""

import os
import re
from collections import Counter
from functools import lru_cache

from instrbench.host.processes import run_tool
from instrbench.results.costs import Costs
from instrbench.results.symbols import UNKNOWN, Symbol
from instrbench.results.warnings import Coded

UNOPTIMISED = Coded(
    "unoptimised",
    "The counted code was built without optimisation, so its count says little about a release. "
    "Build with -O2, CMake's -DCMAKE_BUILD_TYPE=RelWithDebInfo, or cargo's `--release`.",
)

_LEAST_SHARE = 0.1  # of the count
_LARGEST = 64 << 20  # bytes; objdump takes seconds on more
# Others have built these: /usr/lib/libz.so.1, a wheel's extension, and Python with its own
_PACKAGED = re.compile(
    r"(?:/usr)?/(?:s?bin|lib\w*)/|.*/(?:site-packages/|lib-dynload/|(?:lib)?python3[^/]*$)"
)
# Any optimiser inlines these: std::forward<int>(int&), and the steps of Rust's `for`
_TRIVIAL = re.compile(
    r"&& std::(?:move|forward)<|^std::vector<.*>::operator\[\]\(unsigned long\)"
    r"|Step>::forward_unchecked$|::precondition_check$|^<I as core::\S*IntoIterator>::into_iter$"
)
#     1139:	mov    %edi,-0x14(%rbp)
_INSTRUCTION = re.compile(r"^ +[0-9a-f]+:\t(.*)", re.MULTILINE)
_FRAME = re.compile(r"movq? +%rsp,%rbp")
_VARIABLE = re.compile(r"-0x[0-9a-f]+\(%rbp\)")  # on the stack
_SPARE_REGISTER = re.compile(r"%r1[0-5]")


def unoptimised_warnings(costs: Costs) -> list[Coded]:
    """A warning if a good part of these costs lies in a file that was not optimised."""
    shares: Counter[str] = Counter()
    for symbol, cost in costs.functions.items():
        shares[symbol.object] += cost.self[0]
    for file, share in shares.most_common():
        if share < _LEAST_SHARE * costs.total or _PACKAGED.match(file):
            continue
        own = (symbol for symbol in costs.functions if symbol.object == file)
        hottest = sorted(own, key=lambda symbol: -costs.functions[symbol].self[0])
        if any(_TRIVIAL.search(each.function) for each in hottest) or _is_plain(hottest[0]):
            return [UNOPTIMISED]
    return []


def _is_plain(symbol: Symbol) -> bool:
    if symbol.object == UNKNOWN or not os.path.isabs(symbol.object):
        return False
    try:
        found = os.stat(symbol.object)
    except OSError:
        return False
    is_small = found.st_size <= _LARGEST
    return is_small and _keeps_to_the_stack(symbol.object, symbol.function, found.st_mtime_ns)


@lru_cache(maxsize=1 << 10)
def _keeps_to_the_stack(file: str, function: str, _modified: int) -> bool:
    """Whether this x86-64 function has its variables in its frame, though registers are free."""
    listing = run_tool("objdump", "-C", "--no-show-raw-insn", f"--disassemble={function}", file)
    code = _INSTRUCTION.findall(listing.output)
    variables = sum(map(bool, map(_VARIABLE.search, code)))
    spare = sum(map(bool, map(_SPARE_REGISTER.search, code)))
    has_frame = any(map(_FRAME.match, code[:3]))
    return has_frame and variables >= 0.15 * len(code) and spare <= variables / 2
