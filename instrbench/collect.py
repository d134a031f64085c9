"""What a Timer's methods do. This is apart so that importing Timer stays quick."""

from dataclasses import replace

from instrbench.define.spec import Spec
from instrbench.host.git import checked_out
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.choices import from_spec
from instrbench.measure.clock.timers import blocks_of
from instrbench.measure.program.invocation import Regions, with_regions
from instrbench.measure.run import add_passes, check_tools, count_repeats, with_commit
from instrbench.model.stats import CallgrindStats
from instrbench.passes import PASSES

__all__ = ["blocks_of", "collect"]


def collect(
    spec: Spec, number: int, repeats: int, count_empty_loop: bool, keep_profile: bool
) -> tuple[CallgrindStats, ...]:
    """A result for each repeat. A failure is raised."""
    benchmark = with_regions(replace(from_spec(spec), number=number), Regions.IGNORED)
    options = RunOptions(None, repeats, PASSES, count_empty_loop, keep_profile)
    check_tools([benchmark])
    name, commit = benchmark.name, checked_out(benchmark.home)
    return tuple(
        with_commit(add_passes(benchmark, options, {name: stats})[name], *commit)
        for stats in count_repeats(benchmark, options)[name]
    )
