"""Building a result from the costs that a target read out of its profiles."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from instrbench.callgrind.runtimes import STACK_LIMIT, stack_limit
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.detail import OWN_OBJECT, trim
from instrbench.model.costs import Costs
from instrbench.model.environment import Environment
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import UNKNOWN, Symbol
from instrbench.toolchain.build import GENERATED

STATEMENT = Symbol("<stmt>", "statement", "benchmark")

# /venv/site-packages/instrbench/worker/native/heap.c
_OWN_FILE = re.compile(r".*/instrbench/worker/(?:native|harness|include|preload)/")
# /cache/builds/0123456789abcdef0123456789abcdef.bin      /venv/.../_native.cpython-311-x.so
_OWN_BINARY = re.compile(r".*/(?:[0-9a-f]{32}\.bin|(_native|_steady)\.cpython-[^/]*\.so)")


def make_result(
    benchmark: Benchmark[Any],
    options: RunOptions,
    costs: Costs,
    environment: Environment,
    *,
    roots: Iterable[Path] = (),
    warnings: Iterable[str] = (),
    generated: Mapping[str, str] | None = None,
    profile: bytes | None = None,
    **fields: Any,
) -> CallgrindStats:
    """`generated` holds the text of sources that are no files. `fields` are CallgrindStats's."""
    options.record(benchmark, (file for s in costs.functions for file in (s.file, s.object)))
    kept, source_text = trim(costs, generated or {}, options.full_detail)
    named = sum(cost.self[0] for name, cost in costs.functions.items() if name.file != UNKNOWN)
    return benchmark.result(
        built_with_debug_symbols=2 * named >= costs.total,
        stmt_callgrind_out=os.fsdecode(profile) if options.keep_profile and profile else None,
        costs=kept,
        environment=environment,
        warnings=tuple(dict.fromkeys([*warnings, *_small_stack_warning(benchmark, costs)])),
        roots=tuple(dict.fromkeys(map(str, roots))),
        source_text=source_text,
        **fields,
    )


def _small_stack_warning(benchmark: Benchmark[Any], costs: Costs) -> list[str]:
    if benchmark.definition.method < 2 or stack_limit() == STACK_LIMIT:
        return []
    if not any(symbol.function.startswith("pthread_create") for symbol in costs.functions):
        return []
    return [
        f"What a new thread costs depends on the stack limit, and the hard limit here is under "
        f"the {STACK_LIMIT >> 20} MiB that other machines count with. Raise it, or lower only the "
        "soft one: `ulimit -S -s`."
    ]


@lru_cache(maxsize=1 << 14)
def plain_file(file: str) -> str:
    """A file's name without the folders that instrbench was built or works in."""
    file = _OWN_FILE.sub("instrbench/", file.removeprefix(f"{GENERATED}/"))
    return os.path.normpath(file) if file.startswith("/") else file


@lru_cache(maxsize=1 << 16)
def plain_symbol(symbol: Symbol) -> Symbol:
    own = _OWN_BINARY.fullmatch(symbol.object)
    where = symbol.object if not own else OWN_OBJECT if own[1] else STATEMENT.object
    return Symbol(plain_file(symbol.file), symbol.function, where)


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
