"""Whether the counted run stands for the statement's work, judged by the runs before it.

A warm-up can use up the input, fill a memo or grow a list, in more ways than can be listed. All of
them show in the size of the runs. worker/harness/region.c reports that in Valgrind's blocks, which
cost nothing to count. Only where those look wrong is the first run counted in a job of its own.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from instrbench.errors import InstrbenchError
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.forkserver.server import COUNTED, Outcome, RunJob
from instrbench.results.costs import Costs
from instrbench.results.reader import read_dumps
from instrbench.results.reader.parts import dump_label

# The first run is shown from this many times the counted one, if it also does this many more
# instructions. Any first run does some more: it meets cold caches, and unspecialised bytecode.
_TIMES = 4
_MORE_IN_PYTHON, _MORE_IN_COMPILED = 20_000, 5_000
_MOST_IN_A_BLOCK = 10  # instructions, on average
_GROWTH, _LEAST_GROWTH = 1.05, 50  # from one sample to the next: a factor, and blocks

_REMEDY = (
    "If the warm-up uses up its input or fills a cache, renew that in `setup`. "
    "To count the warm path, say `first_run=False`."
)


class RunSizes(NamedTuple):
    """The size of some runs of a job, in Valgrind's blocks. It is 0 for one that was not made."""

    first: int
    second: int
    middle: int  # of the warm-up
    counted: int

    @classmethod
    def of(cls, outcome: Outcome) -> "RunSizes":
        early, late = (outcome.events.get(f"{when} blocks", (0, 0)) for when in ("early", "late"))
        return cls(*early, *late)


def count_first_run(
    benchmark: Benchmark[Any], blocks: RunSizes, total: int, run_again: RunJob, imported: bool
) -> tuple[int | None, list[str]]:
    """The first run's instructions, if they dwarf one of the counted runs', and warnings.

    The counted runs did `total`. The first one `imported` modules, or did not.
    """
    more = _least_more(benchmark)
    # Blocks differ in length, so this errs on the side of looking.
    least = max(blocks.counted * _TIMES / 2, blocks.counted + more / _MOST_IN_A_BLOCK)
    if not benchmark.settings.first_run or blocks.first < least:
        return None, []
    once = replace(benchmark, number=1, definition=replace(benchmark.definition, warmup=0))
    try:
        with run_again(once) as outcome:
            dumps = read_dumps(outcome.profile, group=dump_label)
            again = RunSizes.of(outcome).counted
    except InstrbenchError:
        dumps, again = {}, 0
    parts = (costs for label, costs in dumps.items() if label in COUNTED)
    first, counted = sum(map(without_binding, parts)), total / benchmark.number
    if dwarfs(benchmark, first, counted):
        return first, [f"The counted run does a small part of the first run's work. {_REMEDY}"]
    if not imported and again < blocks.first / 2 and blocks.first >= _TIMES * blocks.counted:
        return None, [
            "The counted run does a small part of the first run's work, which cannot be gated: it "
            f"changed something outside the process, and could not be repeated. {_REMEDY}"
        ]
    return None, []


def dwarfs(benchmark: Benchmark[Any], first: int, counted: float) -> bool:
    """Whether a first run of so many instructions is to be shown beside the counted one."""
    return first >= max(_TIMES * counted, counted + _least_more(benchmark))


def _least_more(benchmark: Benchmark[Any]) -> int:
    return _MORE_IN_PYTHON if benchmark.definition.language == "python" else _MORE_IN_COMPILED


def growth_warning(blocks: RunSizes) -> list[str]:
    """Three samples in a row must grow, since one run may just have met a table's resizing."""
    samples = [each for each in blocks if each][-3:]
    steps = [new > max(old * _GROWTH, old + _LEAST_GROWTH) for old, new in pairwise(samples)]
    if steps != [True, True]:
        return []
    return [
        "Each run does more than the one before, so the count depends on the warm-up. The "
        "statement probably adds to its own input: make that in `setup`, which can run before each."
    ]


def without_binding(costs: Costs) -> int:
    """The dynamic loader looks a symbol up when it is first called."""
    main, functions = costs.selector(), costs.functions.items()
    return sum(main(cost.self) for name, cost in functions if "/ld-" not in name.object)
