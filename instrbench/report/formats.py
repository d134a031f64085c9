"""The table of output formats. A format's module is imported only when it is used."""

from importlib import import_module
from typing import NamedTuple

from instrbench.callgrind.reader import paused_collector
from instrbench.gate.history import History
from instrbench.gate.result import Diff
from instrbench.report.view import View
from instrbench.store.artifact import Artifact


class Format(NamedTuple):
    """Where a format's functions are, as `module.function`. Each takes a subject and a View."""

    show: str
    diff: str | None = None  # None shows the head: the service keeps a history of its own
    history: str | None = None


FORMATS = {
    "text": Format("text.show.show", "text.diff.diff", "text.history.history"),
    "json": Format("export.json.show", "export.json.diff", "export.json.history"),
    "markdown": Format("export.markdown.show", "export.markdown.diff"),
    "html": Format("html.report.show", "html.report.diff", "html.history.history"),
    "folded": Format("export.folded.show", "export.folded.diff"),
    "folded-native": Format("export.folded.show_native", "export.folded.diff_native"),
    "junit": Format("export.junit.show", "export.junit.diff"),
    "csv": Format("export.csv.show", "export.csv.diff", "export.csv.history"),
    "bencher": Format("export.bencher.show"),
    "bencher-v1": Format("export.bencher.show_v1"),
    "github-benchmark": Format("export.github_benchmark.show"),
}


def render(
    subject: Artifact | Diff | History, format: str = "text", view: View | None = None
) -> str:
    """An artifact, a diff or a history, in one of `FORMATS`."""
    entry = FORMATS[format]
    if isinstance(subject, Diff) and entry.diff is None:
        subject = subject.head
    home = {Diff: entry.diff, History: entry.history}.get(type(subject), entry.show)
    with paused_collector():
        module, function = f"instrbench.report.{home}".rsplit(".", 1)
        return str(getattr(import_module(module), function)(subject, view or View()))
