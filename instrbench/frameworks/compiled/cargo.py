"""Building a Cargo package or workspace, and asking its binaries for their benchmarks."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from instrbench.errors import ToolError
from instrbench.frameworks.compiled import rust
from instrbench.frameworks.compiled.finding import Listing, libraries, named
from instrbench.frameworks.compiled.harness import Harness
from instrbench.frameworks.search import Framework, Search, SuiteImportError
from instrbench.host.binaries import is_program_with
from instrbench.host.processes import Guarded, run_tool
from instrbench.host.project import project_files
from instrbench.host.scratch import temporary_folder
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.builds import UNOPTIMISED
from instrbench.measure.program.invocation import Command

_MANIFEST = "Cargo.toml"
_PROFILE = {
    # Lines need debug information, and functions need symbols. Neither changes the code.
    "DEBUG": "1",
    "STRIP": "false",
    "SPLIT_DEBUGINFO": "off",
    # With several, an edit moves functions between them, and so changes what is inlined elsewhere.
    "CODEGEN_UNITS": "1",
}
# Optimised, the function that starts their clock leaves no frame on the stack to be known by. Their
# loops are generic, so those are compiled with the benchmarks whatever this says.
_NOT_OPTIMISED = ("criterion", "codspeed-criterion-compat-walltime")
# -p parser      --package=parser
_CHOOSES_PACKAGES = re.compile(r"-p.*|--(?:package|workspace|all)(?:=.*)?")
# --profile release      --config profile.bench.codegen-units=16
_CHOSEN_PROFILE = re.compile(r"--profile[ =](\S+)")
_CHOSEN_UNITS = re.compile(r"codegen-units *= *(\d+)")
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
    found: dict[str, list[Benchmark[Harness]]] = {}
    for path in (Path(os.path.normpath(search.cwd / path)) for path in paths):
        built: set[Path] = set()
        for manifest in filter(_sources, _manifests(path)):
            root = _workspace_root(manifest)
            if root in built:  # This is a member, and was built with it.
                continue
            built.add(manifest.parent)
            messages = _build(manifest, search)
            for message in filter(_is_benchmark_binary, messages):
                if _is_asked_for(message, path):
                    found[message["executable"]] = _benchmarks(message, messages, root, search)
    return named([each for listed in found.values() for each in listed], search)


FRAMEWORK = Framework("a Cargo package with criterion, divan or #[bench] benchmarks", files, load)


def _manifests(path: Path) -> list[Path]:
    """Find the Cargo.toml files under a folder, outermost first, or else the nearest one above."""
    found = list(project_files(path, _MANIFEST))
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
    elsewhere = {folder / str(each["path"]) for each in targets if "path" in each}
    own = sorted(filter(Path.is_file, {*folder.glob("benches/**/*.rs"), *elsewhere}))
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


def _profile(given: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The name of cargo's profile, and the variables that set it. The user's own prevail."""
    name = ["bench", *_CHOSEN_PROFILE.findall(" ".join(given))][-1]
    start = f"CARGO_PROFILE_{name.upper().replace('-', '_')}_"
    return name, {start + key: os.environ.get(start + key, _PROFILE[key]) for key in _PROFILE}


def _codegen_units(given: Sequence[str]) -> str:
    (units,) = (value for key, value in _profile(given)[1].items() if key.endswith("_UNITS"))
    return str([units, *_CHOSEN_UNITS.findall(" ".join(given))][-1])


def _build(manifest: Path, search: Search) -> list[Message]:
    given, workspace = _arguments(search)[0], _table(manifest).get("workspace")
    command = ["cargo", "bench", "--no-run", "--message-format=json-render-diagnostics"]
    profile, variables = _profile(given)
    command += [f"--config=profile.{profile}.package.{n}.opt-level=0" for n in _NOT_OPTIMISED]
    command += given
    is_chosen = any(map(_CHOOSES_PACKAGES.fullmatch, given))
    if workspace is not None and "default-members" not in workspace and not is_chosen:
        command.append("--workspace")
    jobs = {"CARGO_BUILD_JOBS": str(search.settings.jobs)} if search.settings.jobs else {}
    env = {**variables, **os.environ, **jobs, "CARGO_TERM_COLOR": "never"}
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


def _benchmarks(
    message: Message, messages: Sequence[Message], root: Path, search: Search
) -> list[Benchmark[Harness]]:
    binary, folder = Path(message["executable"]), Path(message["manifest_path"]).parent
    name = os.path.normpath(f"{os.path.relpath(folder, search.cwd)}/{message['target']['name']}")
    kind = next((each for each in rust.HARNESSES if is_program_with(binary, *each.signs)), None)
    if kind is None:
        search.announce(f"Left out, as it uses none of criterion, divan and libtest: {name}.")
        return []
    # Without a home of its own, criterion starts cargo to ask for one.
    variables = {"CARGO_MANIFEST_DIR": str(folder), "CRITERION_HOME": "target/criterion"}
    if kind is rust.Divan:  # It gives whole names only to nextest.
        variables["NEXTEST"] = "1"
    if libraries(binary, search, variables) is None:
        variables["LD_LIBRARY_PATH"] = _library_path(binary, folder, messages)
    listing = Listing(kind, name, Command((str(binary),), cwd=str(folder)), root, search, variables)
    version = run_tool(os.environ.get("RUSTC", "rustc"), "--version", cwd=folder).output
    listing.binary = replace(
        listing.binary,
        idle=kind.idle,
        compiler=" ".join(version.split()[:2]) or None,
        warnings=(UNOPTIMISED,) * (message["profile"]["opt_level"] == "0"),
    )
    for_cargo, given = _arguments(search)
    units = f"-Ccodegen-units={_codegen_units(for_cargo)}"
    return listing.benchmarks(kind.listed(listing, tuple(given)), units)


def _library_path(binary: Path, folder: Path, messages: Sequence[Message]) -> str:
    """Where cargo lets a binary find shared libraries: the build's own, and Rust's."""
    linked = [path.rpartition("=")[2] for each in messages for path in each.get("linked_paths", ())]
    rusts = run_tool(os.environ.get("RUSTC", "rustc"), "--print", "target-libdir", cwd=folder)
    return os.pathsep.join([*linked, str(binary.parent), rusts.output.strip()])
