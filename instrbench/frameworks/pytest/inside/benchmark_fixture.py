"""The `benchmark` fixture of pytest-benchmark and pytest-codspeed, which here counts its call."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

from instrbench.worker.counting import Rounds, takes_nothing

if TYPE_CHECKING:
    from instrbench.worker.counting import Call

    Count = Callable[[Callable[[], Call], Rounds | None], Any]


class FixtureAlreadyUsed(RuntimeError):
    """A test may use `benchmark` once."""


class BenchmarkFixture:
    """Counts the call that it is given. Without `count` it only makes the call."""

    enabled, disabled = True, False

    def __init__(self, item: pytest.Item, count: Count | None) -> None:
        callspec, marker = getattr(item, "callspec", None), item.get_closest_marker("benchmark")
        self.name, self.fullname = item.name, item.nodeid
        self.param: str | None = callspec and callspec.id
        self.params: dict[str, Any] | None = callspec and callspec.params
        self.group = marker.kwargs.get("group") if marker else None
        self.extra_info: dict[str, Any] = {}
        self._item, self._counter = item, count
        self.was_used = self.call_raised = self.stats_were_read = False

    def __repr__(self) -> str:
        return "benchmark"

    @property
    def stats(self) -> None:
        """pytest-benchmark's timings, of which there are none."""
        self.stats_were_read = True

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = function, args, kwargs
        return self._count(lambda: call)

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
        setup: Callable[..., Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """Run exactly these rounds, and count the last."""
        for name, value, least in (
            ("iterations", iterations, 1),
            ("rounds", rounds, 1),
            ("warmup_rounds", warmup_rounds, 0),
        ):
            if not isinstance(value, int) or value < least:
                raise ValueError(f"`{name}` must be a whole number, and at least {least}.")
        if setup and iterations > 1:
            raise ValueError("A `setup` runs once a round, so `iterations` must be 1 with it.")
        each = _Rounds((target, tuple(args), dict(kwargs or {})), setup, teardown)
        earlier = warmup_rounds + rounds - 1
        if iterations > 1 and teardown:  # The counting loop cannot stop between such rounds.
            for _ in range(earlier):
                each.run(iterations)
            earlier = 0
        rerun_setup = iterations == 1 and bool(setup or teardown)
        timed = min(rounds, earlier + 1) * iterations
        result = self._count(
            each.start, Rounds(iterations, earlier * iterations, rerun_setup, timed)
        )
        each.end()
        return result

    def weave(self, target: object, **options: Any) -> None:
        """Count the call of `target` that the test goes on to make."""
        import aspectlib  # type: ignore[import-not-found]

        def counted(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **kwargs: self(function, *args, **kwargs)

        self._item.addfinalizer(aspectlib.weave(target, counted, **options).rollback)

    patch = weave

    def _count(self, prepare: Callable[[], Call], runs: Rounds | None = None) -> Any:
        if self.was_used:
            raise FixtureAlreadyUsed("The `benchmark` fixture can only be used once in a test.")
        self.was_used = True
        if self._counter is None:
            function, args, kwargs = prepare()
            return function(*args, **kwargs)
        self.call_raised = True
        result = self._counter(prepare, runs)
        self.call_raised = False
        return result


class _Rounds:
    """The set-up and teardown around each round of `pedantic`."""

    def __init__(
        self, call: Call, setup: Callable[..., Any] | None, teardown: Callable[..., Any] | None
    ) -> None:
        self._given, self._setup, self._teardown = call, setup, teardown
        self._current: Call | None = None

    def start(self) -> Call:
        self.end()
        target, args, kwargs = self._given
        if self._setup:
            # pytest-codspeed passes it the arguments, and pytest-benchmark does not.
            wants = (args or kwargs) and not takes_nothing(self._setup)
            if made := self._setup(*args, **kwargs) if wants else self._setup():
                if args or kwargs:
                    raise TypeError("`setup` returns the arguments, so give no `args` or `kwargs`.")
                args, kwargs = made
        self._current = target, tuple(args), dict(kwargs)
        return self._current

    def end(self) -> None:
        ended, self._current = self._current, None
        if ended and self._teardown:
            self._teardown(*ended[1], **ended[2])

    def run(self, iterations: int) -> None:
        target, args, kwargs = self.start()
        for _ in range(iterations):
            target(*args, **kwargs)
