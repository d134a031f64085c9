"""Every error that instrbench raises. A message names the cause and the remedy."""

EXIT_PASSED = 0
EXIT_ERROR = 1
EXIT_USAGE = 2
EXIT_GATE_FAILED = 3
EXIT_INCOMPARABLE = 4


class InstrbenchError(Exception):
    """The base of all of instrbench's errors. The command line exits with `exit_status`."""

    exit_status = EXIT_ERROR


class UsageError(InstrbenchError, ValueError):
    """An argument, flag or setting is wrong."""

    exit_status = EXIT_USAGE


class ToolError(InstrbenchError):
    """This machine lacks something that measuring needs, such as Valgrind or a compiler."""


class SuiteError(InstrbenchError):
    """A suite cannot be imported, or its benchmarks cannot be told apart."""


class MeasurementError(InstrbenchError):
    """A benchmark did not build, crashed, raised or timed out."""


class ReadError(InstrbenchError):
    """A file is not a whole, valid artifact, profile or log."""


class WriteError(InstrbenchError):
    """A file could not be written. What was there before is untouched."""


class NotFoundError(InstrbenchError, KeyError):
    """A benchmark, event or kind of data is not in this result."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return Exception.__str__(self)


class CountAssertionError(InstrbenchError, AssertionError):
    """A count is over its limit."""

    exit_status = EXIT_GATE_FAILED
