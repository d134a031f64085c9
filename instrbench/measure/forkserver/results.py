"""From a finished job to a result, with a warning for each way in which it may mislead."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from instrbench.callgrind.failures import log_warnings
from instrbench.callgrind.reader import read_dumps
from instrbench.errors import MeasurementError, ReadError
from instrbench.host.cache import full_disk_hint
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.detail import trim
from instrbench.measure.forkserver.server import Outcome
from instrbench.model.costs import Costs, FunctionCost
from instrbench.model.environment import Environment
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import UNKNOWN, Symbol
from instrbench.toolchain.build import GENERATED

STATEMENT = Symbol("<stmt>", "statement", "benchmark")

_BOUNDARY = "instrbench_next_batch"
_LOOP = re.compile(r"instrbench_(?:empty_)?loop")
_OWN_FILE = re.compile(r".*/instrbench/worker/(?:native|harness|include)/")
_OWN_OBJECT = re.compile(r".*/(?:[0-9a-f]{32}\.bin|(_native)\.cpython-[^/]*\.so)")
_SLOW_SETUP_SECONDS = 2
_THREAD_EXIT = 30_000  # instructions: a thread that has been waited for may still have to end


def make_result(
    benchmark: Benchmark,
    outcome: Outcome,
    environment: Environment,
    roots: Sequence[Path],
    warnings: Sequence[str] = (),
    rename: Callable[[Symbol], Symbol] = lambda symbol: symbol,
    reveal: Callable[[str], str] = str,
) -> CallgrindStats:
    """The result of a job that reached its end.

    `rename` tidies a language's own names, and `reveal` undoes its compiler's mapping of paths.
    """
    dumps = _read_job(benchmark, outcome)
    children = _read_children(outcome.children)
    costs, empty = (
        costs.renamed(
            lambda symbol: rename(plain_symbol(symbol._replace(file=reveal(symbol.file)))),
            lambda file: plain_file(reveal(file)),
        )
        for costs in (Costs.sum([dumps["statement"], *children.values()]), dumps["empty"])
    )
    code = {"<stmt>": benchmark.stmt, "<setup>": benchmark.setup}
    code["<global_setup>"] = benchmark.task.global_setup
    generated = {name: text for name, text in code.items() if text}
    kept, source_text = trim(costs, generated, benchmark.full_detail)
    found = [
        *warnings,
        *_if_deleted(benchmark, costs, empty),
        *_if_children(outcome, len(outcome.children) - len(children)),
        *_if_threads_went_on(dumps.get("afterwards"), costs, benchmark.number),
        *_if_slow_setup(outcome),
        *log_warnings(outcome.log),
    ]
    return benchmark.result(
        built_with_debug_symbols=has_debug_symbols(costs),
        stmt_callgrind_out=_retained(outcome, children) if benchmark.retain else None,
        costs=kept,
        baseline=Costs(empty.events, empty.functions) if benchmark.collect_baseline else None,
        environment=environment,
        warnings=tuple(dict.fromkeys(found)),
        roots=tuple(dict.fromkeys(map(str, roots))),
        source_text=source_text,
    )


@lru_cache(maxsize=1 << 14)
def plain_file(file: str) -> str:
    """A file's name without the folders that instrbench was built or works in."""
    file = _OWN_FILE.sub("instrbench/", file.removeprefix(f"{GENERATED}/"))
    return os.path.normpath(file) if file.startswith("/") else file


@lru_cache(maxsize=1 << 16)
def plain_symbol(symbol: Symbol) -> Symbol:
    own = _OWN_OBJECT.fullmatch(symbol.object)
    where = symbol.object if not own else "instrbench" if own[1] else STATEMENT.object
    return Symbol(plain_file(symbol.file), symbol.function, where)


def dump_label(trigger: str) -> str | None:
    """The label of a client request's dump, or None for the one at the program's end."""
    return None if trigger == "Program termination" else trigger.removeprefix("Client Request: ")


def _read_job(benchmark: Benchmark, outcome: Outcome) -> dict[str, Costs]:
    seen: list[str | None] = []

    def group(trigger: str) -> str | None:
        seen.append(dump_label(trigger))
        return seen[-1]

    try:
        dumps = read_dumps(outcome.profile, group=group)
    except ReadError as error:
        hint = full_disk_hint(outcome.folder)
        raise MeasurementError(f"Callgrind did not write a whole profile.{hint} {error}") from None
    batches = benchmark.number if benchmark.definition.rerun_setup else 1
    if "afterwards" in seen:
        seen.remove("afterwards")
    if seen != ["statement"] * batches + ["empty"] * batches + [None]:
        raise MeasurementError(
            "The profile does not hold the runs that were made."
            + (
                full_disk_hint(outcome.folder)
                or " Does the code make Callgrind's client requests, or use INSTRBENCH_BEGIN? "
                "Build it without them, or count the program with `instrbench exec`."
            )
        )
    return {label: without_callers(_with_steady_names(costs)) for label, costs in dumps.items()}


def _with_steady_names(costs: Costs) -> Costs:
    """Show the function that opens and closes the region as part of the loop that calls it, and
    name a linker's stub after its target: its own name is an address that any edit may move."""
    names = {
        caller: caller._replace(function=f"{callee.function}@plt")
        for caller, callee in costs.calls
        if caller.object == UNKNOWN and _is_only_a_jump(costs.functions[caller])
    }
    if loop := next((name for name in costs.functions if _LOOP.fullmatch(name.function)), None):
        names |= {name: loop for name in costs.functions if name.function == _BOUNDARY}
    return costs.renamed(lambda name: names.get(name, name))


def _is_only_a_jump(cost: FunctionCost) -> bool:
    return cost.self[0] <= 4 * cost.calls


def without_callers(costs: Costs) -> Costs:
    """Drop the callers that the region was found under, which ran no instruction inside it."""
    functions = {name: cost for name, cost in costs.functions.items() if any(cost.self)}
    totals = Costs(costs.events, functions).totals
    most = [totals[event] for event in costs.events]
    return Costs(
        costs.events,
        {
            name: cost._replace(inclusive=tuple(map(min, cost.inclusive, most)))
            for name, cost in functions.items()
        },
        {pair: call for pair, call in costs.calls.items() if functions.keys() >= set(pair)},
        {name: lines for name, lines in costs.lines.items() if name in functions},
    )


def _read_children(profiles: Mapping[Path, bool]) -> dict[Path, Costs]:
    """The costs of those processes started by the statement that left a whole account of them."""
    counted = {}
    for profile, is_fork in profiles.items():
        try:
            dumps = read_dumps(profile, group=lambda trigger: dump_label(trigger) or "own")
        except ReadError:
            continue
        # A fork starts with a copy of its parent's counts, which only our harness sets apart.
        if dumps.keys() == ({"inherited", "own"} if is_fork else {"own"}):
            counted[profile] = without_callers(dumps["own"])
    return counted


def _if_deleted(benchmark: Benchmark, costs: Costs, empty: Costs) -> list[str]:
    if benchmark.stmt in (None, "", "pass", ";"):
        return []
    if costs.total > empty.total + max(2 * benchmark.number, empty.total // 30):
        return []
    cure = (
        "Give it variables in place of constants, which Python folds."
        if benchmark.definition.language == "python"
        else "Pass its result to keep(...), and its inputs as variables of the set-up."
    )
    return [
        f"The statement counts about as much as an empty one ({costs.total:,} against "
        f"{empty.total:,}): the optimiser has probably deleted it. {cure}"
    ]


def _if_children(outcome: Outcome, left_out: int) -> list[str]:
    if not left_out and not outcome.events["statement"][1]:
        return []
    return [
        "A child process is left out of the count: it was started before the statement, was "
        "killed, was not waited for, or is a fork of another program. Count the whole with "
        "Timer.command() or `instrbench exec`, which follow every process."
    ]


def _if_threads_went_on(afterwards: Costs | None, costs: Costs, number: int) -> list[str]:
    if not afterwards or afterwards.total < max(_THREAD_EXIT, costs.total / number / 100):
        return []
    return [
        "Other threads were still working when the statement returned, and the rest of their work "
        "is left out. Make the statement wait for them."
    ]


def _if_slow_setup(outcome: Outcome) -> list[str]:
    seconds = outcome.events["statement"][0] / 1e9
    if seconds < max(_SLOW_SETUP_SECONDS, outcome.seconds / 2):
        return []
    return [
        "Most of this benchmark's time went into repeating its set-up before every run. The count "
        "is right; if the statement leaves its input as it was, `rerun_setup=False` is quicker."
    ]


def has_debug_symbols(costs: Costs) -> bool:
    named = sum(cost.self[0] for name, cost in costs.functions.items() if name.file != UNKNOWN)
    return 2 * named >= costs.total


def _retained(outcome: Outcome, children: Iterable[Path]) -> str:
    """The profiles of the job and its children, with only the parts that were counted."""
    kept = []
    for profile in (outcome.profile, *children):
        preamble, *parts = re.split(r"(?m)^(?=part: )", os.fsdecode(profile.read_bytes()))
        if profile == outcome.profile:
            parts = [part for part in parts if "Client Request: statement\n" in part]
            # Readers take a profile without this trigger for a piece of a longer one.
            parts[-1] = parts[-1].replace("Client Request: statement", "Program termination", 1)
        kept += [preamble, *(part for part in parts if "Client Request: inherited\n" not in part)]
    return "".join(kept)
