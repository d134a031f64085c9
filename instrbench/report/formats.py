"""The table of output formats. A format's module is imported only when it is used."""

from importlib import import_module
from typing import NamedTuple

from instrbench.callgrind.reader import paused_collector
from instrbench.gate.result import Diff
from instrbench.report.view import View
from instrbench.store.artifact import Artifact


class Format(NamedTuple):
    """Where a format's two functions are, as `module.function` in this package."""

    show: str  # (Artifact, View) -> str
    diff: str  # (Diff, View) -> str


FORMATS = {
    "text": Format("text_show.show", "text_diff.diff"),
    "json": Format("json.show", "json.diff"),
    "markdown": Format("markdown.show", "markdown.diff"),
    "html": Format("html.show", "html.diff"),
    "folded": Format("folded.show", "folded.diff"),
    "folded-native": Format("folded.show_native", "folded.diff_native"),
    "junit": Format("junit.show", "junit.diff"),
    "csv": Format("csv.show", "csv.diff"),
    "bencher": Format("bencher.show", "bencher.diff"),
    "bencher-v1": Format("bencher.show_v1", "bencher.diff_v1"),
    "github-benchmark": Format("github_benchmark.show", "github_benchmark.diff"),
}


def render(subject: Artifact | Diff, format: str = "text", view: View | None = None) -> str:
    """An artifact or a diff, in one of `FORMATS`."""
    entry = FORMATS[format]
    home = entry.diff if isinstance(subject, Diff) else entry.show
    module, function = home.split(".")
    write = getattr(import_module(f"instrbench.report.{module}"), function)
    with paused_collector():
        return str(write(subject, view or View()))
