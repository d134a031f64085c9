"""Turning an artifact, a diff or a history into a report. A format is imported when it is used.

text.py is for terminals, html/ for browsers and export/ for other programs. The other modules hold
the tables and sentences that the formats share.
"""

import functools
from importlib import import_module
from typing import Any, NamedTuple

from instrbench.gate import diff as gate
from instrbench.gate.history import History
from instrbench.gate.result import Diff
from instrbench.host.secrets import without_home
from instrbench.report.cells import without_commands
from instrbench.report.listing import View
from instrbench.results.artifact import Artifact
from instrbench.results.reader import paused_collector


class Format(NamedTuple):
    """Where a format's functions are, as `module.function`. Each takes a subject and a View."""

    show: str
    diff: str | None = None  # None for a service that compares by itself, and gets only the head
    history: str | None = None


FORMATS = {
    "text": Format("text.show", "text.diff", "history.history"),
    "json": Format("export.json.show", "export.json.diff", "export.json.history"),
    "markdown": Format("export.markdown.show", "export.markdown.diff"),
    "html": Format("html.report.show", "html.report.diff", "html.history.history"),
    "folded": Format("export.folded.show", "export.folded.diff"),
    "folded-native": Format("export.folded.show_native", "export.folded.diff_native"),
    "junit": Format("export.junit.show", "export.junit.diff"),
    "csv": Format("export.csv.show", "export.csv.diff", "export.csv.history"),
    "bencher": Format("export.json.bencher"),
    "bencher-v1": Format("export.json.bencher_v1"),
    "github-benchmark": Format("export.json.github_benchmark"),
}


def render(
    subject: Artifact | Diff | History, format: str = "text", view: View | None = None
) -> str:
    """Render an artifact, a diff or a history in one of `FORMATS`."""
    entry = FORMATS[format]
    if isinstance(subject, Diff) and entry.diff is None:
        subject = subject.head
    kinds = {Artifact: entry.show, Diff: entry.diff, History: entry.history}
    home = next(kinds[kind] for kind in kinds if isinstance(subject, kind))
    with paused_collector():
        module, function = f"instrbench.report.{home}".rsplit(".", 1)
        text = without_home(getattr(import_module(module), function)(subject, view or View()))
    return without_commands(text) if format in ("text", "markdown") else text


class _ShownDiff(Diff):
    """A Diff that Python prints as the diff screen, and Jupyter as a table."""

    def __repr__(self) -> str:
        return render(self).rstrip("\n")

    def _repr_html_(self) -> str:
        from instrbench.report.html import report

        return report.notebook(self)


@functools.wraps(gate.diff, ["__doc__"])
def diff(*args: Any, **kwargs: Any) -> Diff:
    return _ShownDiff(**vars(gate.diff(*args, **kwargs)))
