"""What programs are written against. Lines may be added to public_interface.txt, never removed.

`python tests/test_public_interface.py` prints today's interface.
"""

import dataclasses
import enum
import inspect
from importlib import import_module
from pathlib import Path

import click

from instrbench import errors
from instrbench.cli.main import COMMANDS, main

RELEASED = Path(__file__).with_name("public_interface.txt")

NAMES = {
    "instrbench": None,
    "instrbench.errors": None,
    "instrbench.inductor": None,
    "instrbench.testing": ["assert_at_most", "assert_growth", "assert_within"],
    "instrbench.settings": ["load_settings", "Settings"],
    # These are reached through the names above, so only their members are promised.
    "instrbench.gate.result": ["Diff", "BenchmarkDiff", "Verdict"],
    "instrbench.pytest_support.fixture": ["Instructions"],
}
# Members that only other parts of instrbench use.
INTERNAL = {"deciding", "finish", "from_rows", "functions_in", "problem", "take_records"}


def parameters(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = f" at {position}" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
        default = "" if each.default is each.empty else f" = {each.default!r}"
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        yield f"{name}({stars}{each.name}{place}{default})"


def members(name, value):
    yield name
    if inspect.isfunction(value):
        yield from parameters(name, value)
    elif isinstance(value, int):
        yield f"{name} = {value}"
    elif inspect.isclass(value) and issubclass(value, Exception):
        yield from (f"{name} is a {base.__name__}" for base in value.__bases__)
        yield f"{name} exits {value.exit_status}"
    elif inspect.isclass(value) and issubclass(value, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in value)
    elif inspect.isclass(value):
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
        built_by_users = name.count(".") == 1
        for member in vars(value):
            if member in INTERNAL:
                continue
            if not member.startswith("_") or (member == "__init__" and built_by_users):
                found = getattr(value, member)
                yield f"{name}.{member}"
                if inspect.isfunction(found) or inspect.ismethod(found):
                    yield from parameters(f"{name}.{member}", found)


def flags(name, command):
    yield name
    for each in command.params:
        if isinstance(each, click.Argument):
            yield f"{name} argument {each.name}: {each.nargs}"
            continue
        for flag in (*each.opts, *each.secondary_opts):
            yield f"{name} {flag}" + ("" if each.is_flag else " VALUE")
        yield from (
            f"{name} {each.opts[0]} {choice}" for choice in getattr(each.type, "choices", ())
        )


def pytest_flags():
    class Recorder:
        def getgroup(self, *_, **__):
            return self

        def addoption(self, flag, **_):
            found.append(f"pytest {flag}")

    found = []
    import_module("instrbench.pytest_plugin").pytest_addoption(Recorder())
    return found


def interface():
    lines = [*flags("$ instrbench", main), *pytest_flags()]
    for command in COMMANDS:
        lines += flags(f"$ instrbench {command}", main.get_command(None, command))
    for module_name, names in NAMES.items():
        module = import_module(module_name)
        everything = [name for name in vars(errors) if not name.startswith("_")]
        for name in names or getattr(module, "__all__", everything):
            lines += members(f"{module_name}.{name}", getattr(module, name))
    return sorted(set(lines))


def test_all_that_was_released_is_still_there():
    assert sorted(set(RELEASED.read_text().splitlines()) - set(interface())) == []


def test_all_that_is_public_is_listed():
    assert sorted(set(interface()) - set(RELEASED.read_text().splitlines())) == []


if __name__ == "__main__":
    print("\n".join(interface()))
