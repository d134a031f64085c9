"""How well the count of torch.compile's own work repeats, with the Timer that the docs give."""

import torch._dynamo

from instrbench import Timer

REPEATS = 3


def compile_once() -> None:
    torch.compile(lambda x: x.relu() * x, backend="aot_eager")(torch.ones(16))


def measure() -> list[dict]:
    timer = Timer(compile_once, setup=torch._dynamo.reset, warmup=2, first_run=False)
    totals = [stats.counts() for stats in timer.collect_callgrind(number=1, repeats=REPEATS)]
    spread = max(totals) / min(totals) - 1
    return [
        {
            "work": f"one compile with aot_eager, {REPEATS} repeats",
            "figure": f"{min(totals):,} instructions, with a spread of {spread:.4%}",
        }
    ]
