"""What pytest does to a process, and what must not show in the counts that it asks for."""

import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType

TEST_FILES = ("test_*.py", "*_test.py", "conftest.py")

_REWRITTEN = "@pytest_ar"


def is_running() -> bool:
    return "_pytest.config" in sys.modules


@dataclass(frozen=True)
class RunningTest:
    file: Path
    root: Path  # pytest's root directory
    started_in: Path  # which `python -m pytest` puts on the path
    pythonpath: tuple[Path, ...]  # pytest's setting of that name
    patterns: tuple[str, ...]  # of test files' names


def running_test() -> RunningTest | None:
    """The test that this process is running. Outside pytest, our plugin is not even loaded."""
    if (item := getattr(sys.modules.get("instrbench.pytest_plugin"), "running_item", None)) is None:
        return None
    setting = item.config.getini
    return RunningTest(
        item.path.resolve(),
        item.config.rootpath.resolve(),
        item.config.invocation_params.dir.resolve(),
        tuple(path.resolve() for path in setting("pythonpath")),
        (*setting("python_files"), "conftest.py"),
    )


def is_test_file(file: Path, test: RunningTest | None) -> bool:
    """Whether pytest imports this file in its own way, as tests or as a conftest."""
    if test is None:
        return is_running() and any(map(file.match, TEST_FILES))
    return file == test.file or any(map(file.match, test.patterns))


def with_plain_asserts(function: FunctionType) -> FunctionType:
    """`function` as it was written. pytest's asserts cost more, and need pytest in the worker."""
    code = function.__code__
    if not any(_REWRITTEN in each.co_names for each in _nested(code)):
        return function
    written = _compiled(code.co_filename, "".join(linecache.getlines(code.co_filename)))
    plain = written.get((code.co_qualname, code.co_firstlineno))
    if plain is None or plain.co_freevars != code.co_freevars:
        return function
    twin = FunctionType(plain, function.__globals__, None, None, function.__closure__)
    for name in ("name", "qualname", "module", "doc", "defaults", "kwdefaults", "dict"):
        setattr(twin, f"__{name}__", getattr(function, f"__{name}__"))
    with suppress(NameError):  # Newer Pythons evaluate annotations only now.
        twin.__annotations__ = function.__annotations__
    return twin


@lru_cache(maxsize=16)
def _compiled(file: str, source: str) -> dict[tuple[str, int], CodeType]:
    try:
        module = compile(source, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    return {(code.co_qualname, code.co_firstlineno): code for code in _nested(module)}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
