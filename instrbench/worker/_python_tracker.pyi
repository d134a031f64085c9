from collections.abc import Callable

def start(folder: bytes, installed: tuple[str, ...], collect: Callable[[int], object], /) -> None:
    """Hook Python's allocators. Code whose file starts with one of `installed` is a library's."""
