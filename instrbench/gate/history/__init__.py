"""Following counts across many runs."""

from instrbench.gate.history.follow import history
from instrbench.gate.history.result import COLUMNS, History, Mark, Point

__all__ = ["COLUMNS", "History", "Mark", "Point", "history"]
