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
    "text": Format("text.show.show", "text.diff.diff"),
    "json": Format("export.json.show", "export.json.diff"),
    "markdown": Format("export.markdown.show", "export.markdown.diff"),
    "html": Format("html.report.show", "html.report.diff"),
    "folded": Format("export.folded.show", "export.folded.diff"),
    "folded-native": Format("export.folded.show_native", "export.folded.diff_native"),
    "junit": Format("export.junit.show", "export.junit.diff"),
    "csv": Format("export.csv.show", "export.csv.diff"),
    "bencher": Format("export.bencher.show", "export.bencher.diff"),
    "bencher-v1": Format("export.bencher.show_v1", "export.bencher.diff_v1"),
    "github-benchmark": Format("export.github_benchmark.show", "export.github_benchmark.diff"),
}


def render(subject: Artifact | Diff, format: str = "text", view: View | None = None) -> str:
    """An artifact or a diff, in one of `FORMATS`."""
    entry = FORMATS[format]
    home = entry.diff if isinstance(subject, Diff) else entry.show
    module, function = home.rsplit(".", 1)
    write = getattr(import_module(f"instrbench.report.{module}"), function)
    with paused_collector():
        return str(write(subject, view or View()))
