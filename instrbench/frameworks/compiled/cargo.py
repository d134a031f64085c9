"""Building a Cargo package or workspace, and asking its binaries for their benchmarks."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from instrbench.errors import ToolError
from instrbench.frameworks.compiled import counting
from instrbench.frameworks.compiled.binary import (
    Binary,
    as_command,
    ask,
    files_under,
    listing,
    named_apart,
)
from instrbench.frameworks.compiled.rust import Criterion, Libtest
from instrbench.frameworks.search import Framework, Search, SuiteImportError
from instrbench.host.binaries import is_program_with
from instrbench.host.processes import NOT_STARTED, Guarded, run_tool
from instrbench.host.scratch import temporary_folder
from instrbench.measure.benchmark import Benchmark

_MANIFEST = "Cargo.toml"
# Lines need debug information, and functions need symbols. Neither changes the code.
_PROFILE = {
    "CARGO_PROFILE_BENCH_DEBUG": "1",
    "CARGO_PROFILE_BENCH_STRIP": "false",
    "CARGO_PROFILE_BENCH_SPLIT_DEBUGINFO": "off",
}
# -p parser      --package=parser
_CHOOSES_PACKAGES = re.compile(r"-p.*|--(?:package|workspace|all)(?:=.*)?")
# sort/1000: benchmark      sort/1000: bench
_LISTED = re.compile(r"(.+): bench(?:mark)?")
_LIST = ("--list", "--bench")  # Without the second, criterion 0.3 runs them instead.
_LOG_LINES = 30

Message = dict[str, Any]


def files(path: Path) -> list[Path]:
    """The sources of the benchmarks, in each package at or under `path`."""
    sources = (file for manifest in _manifests(path) for file in _sources(manifest))
    if path.is_file() and path.name != _MANIFEST:
        return [path] if path.resolve() in map(Path.resolve, sources) else []
    return list(dict.fromkeys(sources))


def load(paths: Sequence[Path], search: Search) -> list[Benchmark[Any]]:
    if shutil.which("cargo") is None:
        raise ToolError("cargo was not found on PATH. Install Rust, from rustup.rs or a package.")
    groups: dict[str, Benchmark[Binary]] = {}
    for path in (Path(os.path.normpath(search.cwd / path)) for path in paths):
        built: set[Path] = set()
        for manifest in filter(_sources, _manifests(path)):
            root = _workspace_root(manifest)
            if root in built:  # This is a member, and was built with it.
                continue
            built.add(manifest.parent)
            messages = _build(manifest, search)
            for message in filter(_is_benchmark_binary, messages):
                group = _is_asked_for(message, path) and _group(message, messages, root, search)
                if group:
                    groups[message["executable"]] = group
    return named_apart(list(groups.values()), search)


FRAMEWORK = Framework("a Cargo package with criterion or #[bench] benchmarks", files, load)


def _manifests(path: Path) -> list[Path]:
    """Those under a folder, the outermost first; or else that of the package around the path."""
    found = [file for file in files_under(path) if file.name == _MANIFEST]
    if found or not (path.suffix == ".rs" or path.name in (_MANIFEST, "benches")):
        return found
    around = (folder / _MANIFEST for folder in path.absolute().parents)
    return [manifest for manifest in around if manifest.is_file()][:1]


def _table(manifest: Path) -> dict[str, Any]:
    """cargo says what is wrong with a manifest that cannot be read."""
    with suppress(OSError, ValueError):
        return tomllib.loads(manifest.read_text(encoding="utf-8-sig"))
    return {}


def _sources(manifest: Path) -> list[Path]:
    folder, table = manifest.parent, _table(manifest)
    targets = (each for each in table.get("bench", ()) if isinstance(each, dict))
    named = {folder / str(each["path"]) for each in targets if "path" in each}
    own = sorted(filter(Path.is_file, {*folder.glob("benches/**/*.rs"), *named}))
    inner = filter(Path.is_file, folder.glob("src/**/*.rs"))
    marked = [file for file in inner if b"#[bench]" in file.read_bytes()]
    members = _manifests(folder)[1:] if "workspace" in table else []
    return [*own, *sorted(marked), *(file for member in members for file in _sources(member))]


def _workspace_root(manifest: Path) -> Path:
    found = run_tool(
        "cargo", "locate-project", "--workspace", "--message-format=plain", cwd=manifest.parent
    )
    return manifest.parent if found.status else Path(found.output.strip()).parent


def _arguments(search: Search) -> tuple[Sequence[str], Sequence[str]]:
    """The user's arguments for cargo, and those after `--` for the binaries."""
    given = search.settings.framework_args
    split = given.index("--") if "--" in given else len(given)
    return given[:split], given[split + 1 :]


def _build(manifest: Path, search: Search) -> list[Message]:
    given, workspace = _arguments(search)[0], _table(manifest).get("workspace")
    command = ["cargo", "bench", "--no-run", "--message-format=json-render-diagnostics", *given]
    is_chosen = any(map(_CHOOSES_PACKAGES.fullmatch, given))
    if workspace is not None and "default-members" not in workspace and not is_chosen:
        command.append("--workspace")
    jobs = {"CARGO_BUILD_JOBS": str(search.settings.jobs)} if search.settings.jobs else {}
    env = {**_PROFILE, **os.environ, **jobs, "CARGO_TERM_COLOR": "never"}
    if search.relocate:  # In a shared folder, one revision's build would pass for the other's.
        env["CARGO_TARGET_DIR"] = str(_workspace_root(manifest) / "target")
        env["CARGO_BUILD_BUILD_DIR"] = env["CARGO_TARGET_DIR"]
    search.announce(f"Building {os.path.relpath(manifest, search.cwd)} with cargo.")
    with temporary_folder() as folder, (folder / "messages").open("w+b") as output:
        with Guarded(
            command, env=env, cwd=manifest.parent, stdout=output, stderr=subprocess.PIPE
        ) as build:
            status, printed = build.wait()
        output.seek(0)
        messages = [json.loads(line) for line in output if line.startswith(b'{"reason"')]
    if status:
        lines = printed[max(printed.find("error"), 0) :].strip().splitlines()[:_LOG_LINES]
        cause = "\n  ".join([f"`cargo bench --no-run` exited with status {status}.", *lines])
        raise _CargoFailed(manifest, cause)
    return messages


class _CargoFailed(SuiteImportError):
    """To `compare`, benchmarks that do not build are like a suite that does not import."""

    def __init__(self, manifest: Path, cause: str) -> None:
        super().__init__(manifest, cause, None)
        self.args = (f"{manifest} does not build. Fix this and run again: {cause}",)


def _is_benchmark_binary(message: Message) -> bool:
    """cargo also builds the package's own programs, for the benchmarks to start."""
    is_built = message["reason"] == "compiler-artifact" and message["executable"]
    return bool(is_built and (message["profile"]["test"] or "bench" in message["target"]["kind"]))


def _is_asked_for(message: Message, path: Path) -> bool:
    """A source in benches/ stands for its own binary alone."""
    if "benches" not in (path.name, path.parent.name) or (path / _MANIFEST).exists():
        return True
    return Path(message["target"]["src_path"]).resolve().is_relative_to(path.resolve())


def _group(
    message: Message, messages: Sequence[Message], root: Path, search: Search
) -> Benchmark[Binary] | None:
    binary, folder = Path(message["executable"]), Path(message["manifest_path"]).parent
    name = os.path.normpath(f"{os.path.relpath(folder, search.cwd)}/{message['target']['name']}")
    given = _arguments(search)[1]
    is_criterion = is_program_with(binary, b"CRITERION_HOME")
    if not is_criterion and not is_program_with(binary, b"RUST_TEST_THREADS"):
        search.announce(f"Left out, as it uses neither criterion nor libtest: {name}.")
        return None
    # Without a home of its own, criterion starts cargo to ask for one.
    variables = {"CARGO_MANIFEST_DIR": str(folder), "CRITERION_HOME": "target/criterion"}
    command = as_command(name, binary, root, folder, search.settings, variables)
    answer = ask(command, search, *given, *_LIST)
    if answer.status == NOT_STARTED:
        variables["LD_LIBRARY_PATH"] = _library_path(binary, folder, messages)
        command = as_command(name, binary, root, folder, search.settings, variables)
        answer = ask(command, search, *given, *_LIST)
    names = [found[1] for line in listing(command, answer) if (found := _LISTED.fullmatch(line))]
    harness = Criterion(tuple(names)) if is_criterion else Libtest(tuple(given))
    version = run_tool(os.environ.get("RUSTC", "rustc"), "--version", cwd=folder).output
    return counting.group(command, harness, names, " ".join(version.split()[:2]) or None)


def _library_path(binary: Path, folder: Path, messages: Sequence[Message]) -> str:
    """Where cargo lets a binary find shared libraries: the build's own, and Rust's."""
    linked = [path.rpartition("=")[2] for each in messages for path in each.get("linked_paths", ())]
    rusts = run_tool(os.environ.get("RUSTC", "rustc"), "--print", "target-libdir", cwd=folder)
    return os.pathsep.join([*linked, str(binary.parent), rusts.output.strip()])
