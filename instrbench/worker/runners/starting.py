"""The worker's start, where a runner takes the place of a suite."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

from instrbench.worker.runners.counting import run_job

if TYPE_CHECKING:
    from instrbench.worker.job import Run
    from instrbench.worker.messages import Report


def start(
    name: str, options: dict[str, Any], folder: str, serve: Callable[[Run, Report], NoReturn] | None
) -> dict[str, Any]:
    """With `serve`, this returns only by raising. Without, it is a dry run."""
    runner = import_module(f"instrbench.worker.runners.{name}")
    if serve:
        runner.start(
            options, folder, lambda run, tools: serve(partial(run_job, run), {"tools": tools})
        )
    found: dict[str, Any] = runner.look(options, folder)
    return found
