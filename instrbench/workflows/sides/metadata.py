"""What a revision's files say: its Python packages' names and pins, and what is product or data."""

import ast
import configparser
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from instrbench.workflows.sides.checkout import Checkout

# Folders that hold other people's code, a build's copies, or code that is not shipped.
_NOT_PRODUCT = {
    *("vendor", "_vendor", "vendored", "third_party", "thirdparty", "3rdparty", "external"),
    *("build", "dist", "target", "node_modules", "site-packages"),
    *("test", "tests", "fixtures", "testdata", "doc", "docs", "example", "examples", "stubs"),
}
# What is pinned in these is for the project's own tools.
_TOOLING = {"ci", "scripts", "tasks", "tools"}
# uv.lock      requirements-dev.txt      requirements/base.txt      pylock.toml
_PIN_FILE = re.compile(
    r"(?:.*/)?(?:(?:uv|poetry|pdm|pixi|Pipfile)\.lock|pylock[^/]*\.toml|environment\.ya?ml"
    r"|conda-lock\.yml|[^/]*(?:requirements|constraints)[^/]*(?:/[^/]*)?\.(?:txt|in|lock))"
)
# setup(name="acme",
_SETUP_NAME = re.compile(r"""\bname\s*=\s*["']([\w.-]+)["']""", re.I)
# install_requires=["six>=1.16", "rich[jupyter]"],
_SETUP_PINS = re.compile(r"install_requires\s*=\s*\[(?:[^][]|\[[^][]*\])*\]", re.I)


def is_product(name: Path) -> bool:
    """Whether this file, named from the repository's top, may be part of what it ships."""
    return not any(part.lower() in _NOT_PRODUCT or part[0] == "." for part in name.parts[:-1])


def defines_no_function(module: Path) -> bool:
    """Whether this Python file is data rather than code."""
    functions = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
    with suppress(SyntaxError, ValueError):
        return not any(isinstance(n, functions) for n in ast.walk(ast.parse(module.read_bytes())))
    return False


def normalised(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()


def declared_names(copy: Checkout) -> set[str]:
    names = (_declared(copy.tree / name)[0] for name in copy.files if is_product(name))
    return {normalised(name) for name in names if isinstance(name, str)}


def pins(copy: Checkout) -> dict[str, bytes]:
    """For each file that pins dependencies, something that changes when they do."""
    found = {}
    for name in filter(is_product, copy.files):
        if name.parts[0] in _TOOLING:
            continue
        file = copy.tree / name
        if _PIN_FILE.fullmatch(str(name)) and file.is_file():
            found[str(name)] = file.read_bytes()
        elif (declared := _declared(file)[1]) is not None:
            found[str(name)] = ascii(declared).encode()
    return found


def _declared(file: Path) -> tuple[object, object]:
    """The name and the dependencies in a project's file. Any other file has neither."""
    with suppress(OSError, ValueError, AttributeError, configparser.Error):
        if file.name == "pyproject.toml":
            document = tomllib.loads(file.read_text("utf-8-sig"))
            poetry: dict[str, Any] = document.get("tool", {}).get("poetry", {})
            project = poetry | document.get("project", {})
            keys = "dependencies", "optional-dependencies"
            return project.get("name"), [project[key] for key in keys if project.get(key)]
        if file.name == "setup.cfg":
            parser = configparser.RawConfigParser()
            parser.read(file, "utf-8-sig")
            name = parser.get("metadata", "name", fallback=None)
            return name, parser.get("options", "install_requires", fallback="")
        if file.name == "setup.py":
            text = file.read_text(errors="replace")
            found = _SETUP_NAME.search(text.rpartition("setup(")[2]) or _SETUP_NAME.search(text)
            return found and found[1], _SETUP_PINS.findall(text)
    return None, None
