"""The run loop's target for a whole model: its graphs, and one total for a call of it.

Graph breaks move work from graph to graph. The total, which holds each graph as often as it ran,
stays comparable.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from instrbench.host.words import some
from instrbench.inductor.read.module import Module, tally
from instrbench.inductor.replay import graph
from instrbench.inductor.replay.graph import GraphCode, GraphCount, result_of, sum_costs
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Target
from instrbench.results.costs import CallCost, Costs, FunctionCost
from instrbench.results.definition import Part, TaskSpec

_TASK = TaskSpec("one call of the model", "")


@dataclass(frozen=True)
class ModelCode:
    graphs: Sequence[Benchmark[GraphCode]]
    # By a graph's name, how often it ran. One with dynamic sizes has a Module for each size.
    runs: Mapping[str, Mapping[Module, int]]
    eager: Mapping[str, int]  # the operators that ran outside any graph
    facts: Mapping[str, Any]
    repeats: Iterator[int] = field(default_factory=itertools.count)


def check(benchmark: Benchmark[ModelCode]) -> None:
    for each in benchmark.code.graphs:
        graph.check(each)


def count(benchmark: Benchmark[ModelCode], options: RunOptions) -> Results:
    code, repeat = benchmark.code, next(benchmark.code.repeats)
    counts = {}
    for each in code.graphs:
        settled = replace(each, definition=benchmark.definition, settings=benchmark.settings)
        for module in dict.fromkeys([each.code.module, *code.runs[each.name]]):
            sized = replace(settled, code=replace(each.code, module=module))
            counts[each.name, module] = GraphCount(sized, options, repeat)
    for started in counts.values():
        started.finish()

    results: Results = {}
    for each in code.graphs:
        results |= counts[each.name, each.code.module].results
        ran = sum(code.runs[each.name].values()) if each.code.graph.code else None
        facts = {**results[each.name].facts, "calls_per_model": ran}
        results[each.name] = replace(results[each.name], part=Part(benchmark.name), facts=facts)

    runs = [
        (n, counts[n, module], times) for n in code.runs for module, times in code.runs[n].items()
    ]
    uncounted = Counter(code.eager)
    for modules in code.runs.values():
        for module, times in modules.items():
            uncounted.update({call: n * times for call, n in Counter(module.other_calls).items()})
    fields: dict[str, Any] = {"facts": code.facts, "uncounted": tally(uncounted)}
    total = None
    if failed := {name: None for name, counted, _ in runs if counted.total is None}:
        fields["error"] = f"The model has no total, because {some(failed)} could not be counted."
    else:
        total = sum_costs([_times(c.total, n) for _, c, n in runs if c.total and c.calls])
        fields["warnings"] = [w for name, c, _ in runs for w in c.results[name].warnings]
    calls = [call for _, counted, _ in runs for call in counted.calls]
    toolchain = code.graphs[0].code.replayer.toolchain
    return results | {
        benchmark.name: result_of(benchmark, options, toolchain, calls, total, **fields)
    }


def benchmark_of(name: str, code: ModelCode) -> Benchmark[ModelCode]:
    first = code.graphs[0]
    return Benchmark(
        name,
        Target(count, check),
        code,
        first.home,
        first.cwd,
        _TASK,
        first.definition,
        first.settings,
    )


def _times(costs: Costs, n: int) -> Costs:
    def scaled(vector: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(n * count for count in vector)

    functions = {
        name: FunctionCost(scaled(cost.self), scaled(cost.inclusive), n * cost.calls)
        for name, cost in costs.functions.items()
    }
    calls = {pair: CallCost(*scaled(call)) for pair, call in costs.calls.items()}
    return Costs(costs.events, functions, calls)
