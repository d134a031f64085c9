from collections.abc import Callable, Coroutine
from types import CodeType
from typing import Any

def open_server(folder: bytes, /) -> None:
    """Take over standard input, where requests arrive."""

def serve(may_fork: bool, /) -> bytes:
    """Fork once per request, and return the job's folder in each child."""

def count(
    label: str,
    prepare: Callable[[], tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]]],
    awaiter: Callable[[Coroutine[Any, Any, Any]], object],
    hooked: bool,
    /,
) -> bool:
    """Run the call that `prepare` gives as the job asks. True if it returned a generator."""

def use_fresh_heap() -> bool:
    """Give new objects the fresh heap. False where it cannot serve."""

def frame_edges() -> tuple[list[tuple[int, int, int, CodeType | None]], bool]:
    """Each stub's address, calling context, called context and code; and whether some are missing."""
