"""Running the user's build command in a scratch copy."""

import os
import re
import sys
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host.git import neutral_environment
from instrbench.host.project import BuildFailed, run_build
from instrbench.host.scratch import new_folder
from instrbench.workflows.sides.checkout import Checkout


class BuildError(MeasurementError):
    """One revision does not build, or its benchmarks cannot be loaded."""


def build(copy: Checkout, command: str, users_folder: Path) -> None:
    """Run the shell command in the copy of `users_folder`."""
    folder, problem = copy.relocate(users_folder), f"{copy.revision.name} does not build"
    if not folder.is_dir() or not folder.resolve().is_relative_to(copy.tree):
        raise BuildError(f"{problem}: it has no folder {users_folder} of its own.")
    try:
        run_build(command, folder, _environment(copy) | {"TMPDIR": str(new_folder())})
    except BuildFailed as error:
        headline = (
            f"{problem}: `{command}` exited with status {error.status}. It runs in a copy without "
            "ignored files; fix the command, or name another revision."
        )
        raise BuildError(copy.shorten("\n  ".join([headline, *error.last_lines]))) from None


def _environment(copy: Checkout) -> dict[str, str]:
    """The caller's variables, which lead to the copy wherever they led to the user's sources."""

    def relocated(found: re.Match[str]) -> str:
        place = copy.relocate(Path(found[0]))
        return str(place) if place.is_relative_to(copy.tree) and place.exists() else found[0]

    # /home/me/project/include, in CFLAGS="-I/home/me/project/include -O2"
    users_path = re.compile(re.escape(str(copy.top)) + r"""[^\s:;,"']*""")
    given = neutral_environment()
    if entries := given.get("PYTHONPATH"):
        places = (copy.relocate(Path(entry).absolute()) for entry in entries.split(os.pathsep))
        given["PYTHONPATH"] = os.pathsep.join(map(str, places))
    variables = {name: users_path.sub(relocated, value) for name, value in given.items()}
    # `uv sync` is to fill an environment of this copy, for the Python that will import from it.
    return variables | {"UV_PYTHON": sys.executable, "UV_PROJECT_ENVIRONMENT": ".venv"}
