"""What pytest and asv share: starting a runner in a worker, and asking it what it finds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from instrbench.callgrind.valgrind import fixed_environment
from instrbench.define import NEWEST
from instrbench.errors import SuiteError
from instrbench.frameworks.search import Search
from instrbench.host.processes import Deadline, TimedOut
from instrbench.host.project import project_root
from instrbench.measure.python import search_path
from instrbench.measure.python.launch import Launch, Runner, dry_run_imports
from instrbench.measure.variables import dropped_hint, passed_variables, without_values

_LEAST_SECONDS = 30


def launch_for(search: Search, home: Path, runner: Runner, first: Sequence[Path] = ()) -> Launch:
    """A worker for one run. It imports from `first`, from what is installed, then the project."""
    relocate = search.relocate or Path
    path = search_path.for_suite([*first, *search.first], [project_root(home), home])
    packages = search_path.editable_packages()
    return Launch(
        home=home,
        path=tuple(dict.fromkeys(map(relocate, path))),
        packages=tuple((name, relocate(place)) for name, place in packages.items()),
        runner=runner,
        run=object(),
        method=search.settings.method or NEWEST,
    )


def look(launch: Launch, search: Search, subject: str) -> tuple[dict[str, Any], Launch]:
    """What the runner finds without Valgrind, and the launch with the code that it opened."""
    timeout = search.settings.timeout
    deadline = Deadline(timeout and max(timeout, _LEAST_SECONDS))
    try:
        report = dry_run_imports(launch, _environment(search), search.cwd, deadline)
    except TimedOut:
        raise SuiteError(
            f"{subject} timed out. Move slow work into the benchmarks' set-ups, or raise `timeout`."
        ) from None
    if "error" in report:
        said = advised(report["error"], search)
        raise SuiteError(f"{subject} failed. Fix this and run again: {said}")
    opened = tuple(name for name in report["watched"] if name.endswith((".py", ".so")))
    return report["found"], replace(launch, opened=opened)


def advised(failure: str, search: Search) -> str:
    """What went wrong in a dry run, with the variables that it may have missed."""
    hint = dropped_hint(failure, _environment(search))
    return without_values(failure + hint, passed_variables(search.settings.pass_environ))


def _environment(search: Search) -> dict[str, str]:
    passed = passed_variables(search.settings.pass_environ)
    return fixed_environment(passed, method=search.settings.method or NEWEST)
