"""The benchmarks of airspeed velocity (asv), counted in the environment that instrbench runs in.

frameworks/asv/inside.py is the other end, and knows asv's rules.
"""

import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError, SuiteError
from instrbench.frameworks.search import Framework, Search, SuiteImportError, ask_runner, failing
from instrbench.host.files import read_whole
from instrbench.host.git import checked_out
from instrbench.host.project import project_files, project_root, real
from instrbench.host.scratch import new_folder
from instrbench.measure.benchmark import (
    Benchmark,
    Results,
    RunOptions,
    Skipped,
    skip_lines,
    with_number,
)
from instrbench.measure.choices import from_description
from instrbench.measure.python import count as python
from instrbench.measure.python.launch import Launch, PythonCode, Runner
from instrbench.timer import Timer

_CONFIGS = ("asv.conf.json", "asv.conf.jsonc")
_RUNNER = "instrbench.frameworks.asv.inside"
_TIMED, _MEMORY = ("time", "timeraw"), ("mem", "peakmem")


def files(path: Path) -> list[Path]:
    """The settings, and the modules of the benchmarks' package that lie under `path`."""
    found: list[Path] = []
    for config in _configs(path):
        package, wanted = _package(config), real(path)
        modules = [
            f
            for f in project_files(package, "*.py")
            if wanted == config or f.is_relative_to(wanted)
        ]
        found += [config, *modules] if modules else []
    return found


def load(paths: Sequence[Path], search: Search) -> list[Benchmark[Any]]:
    wanted = {file for path in paths for file in files(search.cwd / path)}
    configs = sorted(file for file in wanted if file.name in _CONFIGS)
    return [each for config in configs for each in _load(config, wanted, search)]


def _configs(path: Path) -> list[Path]:
    """asv's settings files: in the project's folders above `path`, or anywhere under it."""
    path = real(path)
    folder = path if path.is_dir() else path.parent
    root = project_root(folder)
    above = [each for each in (folder, *folder.parents) if each.is_relative_to(root)]
    above += folder.parents[:2]  # A project need not have a mark at its top.
    below = (file.parent for file in project_files(path, "asv.conf.json*"))
    candidates = (each / name for each in dict.fromkeys([*above, *below]) for name in _CONFIGS)
    return [file for file in candidates if file.is_file()]


def _package(config: Path) -> Path:
    name = _settings(config).get("benchmark_dir") or "benchmarks"
    return real(config.parent / name)


def _settings(config: Path) -> dict[str, Any]:
    import json5

    try:
        settings: dict[str, Any] = json5.loads(read_whole(config).decode("utf-8-sig"))
        Path(settings.get("benchmark_dir") or "")
    except (ValueError, AttributeError, TypeError) as error:
        raise SuiteError(
            f"{config} does not hold asv's settings, a JSON object in which `benchmark_dir` is a "
            f"folder's name. Fix this and run again: {error}"
        ) from None
    return settings


def _variables(config: Path) -> tuple[tuple[str, str | Path], ...]:
    """What asv tells its benchmarks. The paths lead into the checkout that is being counted."""
    settings = _settings(config)
    above = (each for each in config.parents if (each / ".git").exists())
    top = next(above, project_root(config.parent))
    variables: dict[str, str | Path] = {
        "ASV": "true",
        "ASV_PROJECT": str(settings.get("project", "")),
        "ASV_CONF_DIR": config.parent,
        "ASV_BUILD_DIR": top / str(settings.get("repo_subdir") or ""),
        "ASV_COMMIT": checked_out(config.parent)[0] or "0" * 40,
        "ASV_ENV_DIR": real(sys.prefix),
        "ASV_ENV_NAME": "existing",
        "ASV_ENV_TYPE": "existing",
    }
    return tuple(variables.items())


@dataclass
class _Cache:
    """The folder in which one `setup_cache` runs, when the first benchmark needs it."""

    folder: Path = field(default_factory=new_folder)
    lock: threading.Lock = field(default_factory=threading.Lock)
    is_filled: bool = False
    failure: MeasurementError | None = None
    traced: "_Cache | None" = None  # A trace has its own, so that it leaves this one unused.

    def fill(self, benchmark: Benchmark[PythonCode], options: RunOptions) -> None:
        with self.lock:
            if not self.is_filled:
                self.is_filled = True
                try:
                    _ask(benchmark, options, cache=str(self.folder))
                except MeasurementError as error:
                    self.failure = error
        if self.failure:
            raise self.failure

    def first(self, measure: Any) -> Any:
        """A function of a target that fills the folder first. A pass may follow a kept count."""

        def filled(benchmark: Benchmark[PythonCode], options: RunOptions, *results: Results) -> Any:
            self.fill(benchmark, options)
            return measure(benchmark, options, *results)

        return filled

    def trace(self, benchmark: Benchmark[PythonCode], options: RunOptions) -> None:
        code = benchmark.code
        assert code.request and options.tracer
        with self.lock:
            cache = self.traced = self.traced or _Cache()
        cache.fill(benchmark, options)
        options.tracer.assign(benchmark.name, str(cache.folder))
        code = replace(code, request=code.request | {"cache": str(cache.folder)})
        python.trace(replace(benchmark, code=code), options)


def _load(config: Path, wanted: set[Path], search: Search) -> Iterator[Benchmark[Any]]:
    package, common = _package(config), Runner.of(_RUNNER, variables=_variables(config))
    runner = common.adding(package=package.name, files=tuple(sorted(wanted)))
    launch = search.launch(package, [package.parent], [package], runner=runner)
    found, launch = search.look(launch, "Looking for asv's benchmarks")
    for file, cause, missing in found["errors"]:
        raise SuiteImportError(Path(file), search.advised(cause), missing)
    entries = {each["name"]: each for each in found["benchmarks"] if Path(each["file"]) in wanted}
    caches = {key: _Cache() for key in {each["cache"] for each in entries.values()} if key}
    skipped, counted = {}, _TIMED + (_MEMORY if search.settings.memory else ())
    for name, entry in entries.items():
        own = replace(launch, runner=common.adding(module=entry["place"][0]))
        for index, label in enumerate(entry["labels"] if entry["kind"] in counted else ()):
            full, cache = f"{name}[{label}]" if label else name, caches.get(entry["cache"])
            made = _timed(full, entry, index, own, cache, search)
            try:
                yield _raw(made, cache) if entry["kind"] == "timeraw" else made
            except Skipped as skip:
                skipped[full] = str(skip)
            except MeasurementError as error:
                yield failing(made, error)
    others = [entry["kind"] for entry in entries.values() if entry["kind"] not in counted]
    for line in (*skip_lines(skipped), *_left_out(others)):
        search.announce(line)


def _left_out(kinds: Sequence[str]) -> list[str]:
    others = Counter(kinds)
    listed = ", ".join(f"{number} {kind}_" for kind, number in sorted(others.items()))
    advice = " --memory counts mem_ and peakmem_." if others.keys() & _MEMORY else ""
    return [f"Left out asv's benchmarks that measure no time: {listed}.{advice}"] if others else []


def _timed(
    name: str, entry: Any, index: int, launch: Launch, cache: _Cache | None, search: Search
) -> Benchmark[PythonCode]:
    """The benchmark of a `time_` function. Its set-up runs before each call, or `number` calls."""
    description = Timer(_timed).spec.describe()  # Any callable gives a callable's defaults.
    description["stmt_name"] = entry["name"]
    made = from_description(
        name, description, Path(entry["file"]).parent, search.cwd, search.settings, launch
    )
    if entry["number"] > 0:
        made = replace(with_number(made, entry["number"]), in_a_row=entry["number"] > 1)
    request = {"place": entry["place"], "index": index, "cache": cache and str(cache.folder)}
    target = made.target
    if cache:
        steps = "count", "time", "python_functions"
        target = replace(target, **{step: cache.first(getattr(target, step)) for step in steps})
        target = replace(target, trace=cache.trace)
    return replace(made, target=target, code=replace(made.code, request=request))


def _raw(timed: Benchmark[PythonCode], cache: _Cache | None) -> Benchmark[PythonCode]:
    """The code that a `timeraw_` benchmark returns, run once in a worker that imported nothing."""
    launch, request, options = timed.code.suite, timed.code.request, RunOptions()
    assert launch is not None and launch.runner is not None and request is not None
    if cache:
        cache.fill(timed, options)
    code = _ask(timed, options, cache=request["cache"], index=request["index"])
    timer = Timer(code["stmt"], code["setup"], warmup=0, environ=code["environ"], first_run=False)
    bare = replace(launch, runner=None)
    # Not in the Timer's `environ`, which is stored, and would then differ between checkouts.
    variables = launch.runner.for_worker(bare.aliases.to_worker_path)[1]["variables"]
    description = timer.spec.describe()
    description["prologue"] = [f"__import__('os').environ.update({variables!r})"]
    return from_description(timed.name, description, timed.home, timed.cwd, timed.settings, bare)


def _ask(benchmark: Benchmark[PythonCode], options: RunOptions, **question: object) -> Any:
    """Have a part of a benchmark run outside Valgrind."""
    assert benchmark.code.request is not None
    place, traced_as = benchmark.code.request["place"], question["cache"]
    report = ask_runner(benchmark, options, traced_as, place=place, **question)
    if "error" in report:
        raise MeasurementError(report["error"])
    if "skipped" in report["found"]:
        raise Skipped(report["found"]["skipped"])
    return report["found"]


FRAMEWORK = Framework(
    looks_for="a time_ or timeraw_ benchmark in the folder that an asv.conf.json names",
    files=files,
    load=load,
)
