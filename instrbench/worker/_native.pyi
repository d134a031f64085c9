from collections.abc import Awaitable, Callable, Sized
from types import CodeType
from typing import Any

COMPILER: str  # that built this extension, such as "gcc 12.2.0"

def open_server(folder: bytes, /) -> None:
    """Take over standard input, where requests arrive."""

def serve(may_fork: bool, /) -> bytes:
    """Fork once per request, and return the job's folder in each child."""

def count(
    prepare: Callable[[], tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]]],
    empty: Callable[[], object],
    awaiter: Callable[[Awaitable[Any]], object],
    hooked: bool,
    containers: tuple[Sized, ...],
    /,
) -> None:
    """Run the call that `prepare` gives, and then `empty`, as the job asks.

    It ends the process unless there is more to report: the run was hooked, or one of the
    `containers` grew.
    """

def block_starter(hooked: bool, value: object, /) -> Callable[[], object]:
    """A function that starts counting whatever runs next, as one run, and returns `value`."""

def leave_block(then: Callable[..., object], empty: Callable[[], object], /, *args: object) -> Any:
    """End what a `block_starter` began, run `empty` as `count` does, and return `then(*args)`."""

def expect_more_work(copy_may_do_it: bool, /) -> None:
    """From now on `count` returns: in a copy of the process that never counted, if it may."""

def drain_heaps() -> None:
    """Empty the free lists of the fresh heap and of malloc, as they were after `use_fresh_heap`."""

def weigh_set_up(prepare: Callable[[], Any], /) -> Any:
    """Return `prepare()`. If that is very long, the next `count` warms up only twice."""

def keeping(function: Callable[..., object], kept: list[Any], /) -> Callable[..., object]:
    """`function`, which now also stores what it returns in `kept[0]`."""

def set_runs(number: int, warmup: int, rerun_setup: bool, /) -> None:
    """Make these runs in the next `count`, in place of those that the job asked for."""

def watch(after_first_run: Callable[[bool], object], /) -> None:
    """Have runs pay for their garbage. The callback learns whether the first gave an iterator."""

def reopen_files() -> None:
    """Give this process its own position in each file that it inherited for reading."""

def use_fresh_heap() -> bool:
    """Give small new objects the fresh heap, and empty malloc's free lists. False if it cannot."""

def place_names(names: bytes, /) -> None:
    """Intern these names, separated by spaces, at addresses that depend on their text."""

def forget_type_version(value: object, /) -> None:
    """If `value` is a class, it gets a new version when it is next used."""

def round_type_versions() -> None:
    """Use up versions until the next one is at the start of the type cache."""

def frame_edges() -> tuple[
    list[tuple[int, int, int, CodeType | None]], bool, list[tuple[int, int, int, int]]
]:
    """Each stub's address, caller, callee and code; whether some are missing; the lines' stubs."""
