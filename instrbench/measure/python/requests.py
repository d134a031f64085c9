"""How a runner's job can end without a count. worker/runners/counting.py is the other end."""

from typing import TYPE_CHECKING, Any

from instrbench.errors import MeasurementError
from instrbench.measure.skips import Skipped

if TYPE_CHECKING:
    from instrbench.worker.messages import Report


class FailedAssertion(MeasurementError):
    """A test's assert failed. The worker's asserts are Python's, which show no values."""


class Uncounted(MeasurementError):
    """A test ended before the count that the job was for, or stopped there to describe it."""

    def __init__(self, answer: Any = None) -> None:
        super().__init__("Under Valgrind, the test ended before it came to this count.")
        self.answer = answer


def raise_if_uncounted(report: "Report") -> None:
    if "skipped" in report:
        raise Skipped(report["skipped"])
    if "uncounted" in report:
        raise Uncounted(report["uncounted"])
