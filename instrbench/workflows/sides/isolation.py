"""Making sure that a revision's benchmarks ran its own code.

Code from the user's tree or from an installed copy would be the same on both sides, and every
change would pass. Many things can lead there, so none of them is looked for. Instead each target
records the files that it imported, mapped and included, and those are checked.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from instrbench.errors import ToolError
from instrbench.host.build import family
from instrbench.host.files import digest, is_elf
from instrbench.host.messages import some
from instrbench.host.project import is_installed, is_standard, real
from instrbench.host.scratch import cache_folder, is_temporary
from instrbench.measure.builds import SYSTEM
from instrbench.measure.python.launch import PACKAGE
from instrbench.workflows.sides.checkout import Checkout, files_under
from instrbench.workflows.sides.packages import Installed, is_same_file, own_copy

_SAME = "so both sides would count the same code"
_MEASURED_PARTS = ("results",)  # of instrbench: no worker needs them
_NO_MACHINE_CODE = (".py", ".h", ".hh", ".hpp", ".hxx")

Used = Mapping[str, Collection[Path]]
"""For each benchmark, the real paths of the files that it used."""


def check(copy: Checkout, installed: Installed, used: Used) -> None:
    """Raise ToolError if a benchmark used a file of the project that is not the revision's own."""
    namesakes = defaultdict(list)
    for file in files_under(copy.tree):
        namesakes[family(file.name)].append(file)
    files, cache = set[Path]().union(*used.values()), own_cache()
    inside = {file for file in files if file.is_relative_to(copy.tree)}
    outside = {
        f for f in files - inside if not (f.is_relative_to(cache) or _is_instrbenchs(copy, f))
    }
    # Benchmarks share most files. Each is checked once with own machine code, and once without.
    unchecked = {True: outside, False: set(outside)}
    for name in sorted(used):
        own = inside.intersection(used[name])
        ran_own = any(file.suffix not in _NO_MACHINE_CODE for file in own)
        for file in sorted(unchecked[ran_own].intersection(used[name])):
            unchecked[ran_own].remove(file)
            others = [other for other in namesakes[family(file.name)] if other not in own]
            for problem in _problems(copy, installed, file, others, ran_own):
                raise ToolError(f"In {copy.revision.name}, {name} uses {file}{problem}")


def made_outside(copy: Checkout, used: Used) -> dict[Path, str]:
    """The hashes of the code that a side's build has put outside its copy, and that it then ran."""
    cache, began = own_cache(), copy.tree.parent.stat().st_ctime
    return {
        file: digest(file)
        for file in set[Path]().union(*used.values())
        if not is_temporary(file) and not file.is_relative_to(cache)
        if (file.suffix == ".py" or _is_binary(file)) and is_written_since(file, began)
    }


def check_unchanged(made: Mapping[Path, str], builder: str) -> None:
    """Raise ToolError if the build of `builder` has replaced code that `made_outside` found."""
    for file in made:
        if not file.is_file() or digest(file) != made[file]:
            raise ToolError(
                f"The build of {builder} has replaced {file}, which the head's made, {_SAME}. "
                "Let `build` write only inside the folder that it runs in."
            )


def own_cache() -> Path:
    return real(cache_folder("builds").parent)


def is_written_since(file: Path | str, time: float) -> bool:
    with suppress(OSError):
        return os.stat(file).st_ctime >= time
    return False


def not_the_systems(files: Collection[Path]) -> list[str]:
    """The names of the programs and libraries among `files` that no system package has brought."""
    ours = PACKAGE, own_cache()
    others = (f for f in files if not SYSTEM.match(str(f)) and not any(map(f.is_relative_to, ours)))
    return sorted({f.name for f in others if _is_binary(f) and "valgrind" not in str(f)})


def _problems(
    copy: Checkout, installed: Installed, file: Path, namesakes: list[Path], ran_own: bool
) -> Iterator[str]:
    """The rest of a message on why `file`, which is outside the copy, must not be used."""
    if file.is_relative_to(PACKAGE):
        yield f", which is always the running one, {_SAME}. Use `run` in each checkout, and `diff`."
    if copy.is_users(file) and not _is_a_download(copy, file):
        yield f" from your working tree and not from each revision, {_SAME}. {_remedy(file)}"
    # Another distribution may add modules to a package of the project's, as with `backports`.
    roots = [
        root
        for place in (file, *file.parents)
        for root in installed.get(place, ())
        if (own_copy(place, root) / file.relative_to(place)).exists()
    ]
    if roots or file in installed:
        yield f" from an installed copy, {_SAME}. {_import_remedy(copy, roots)}"
    if is_installed(file) or is_standard(file):
        return
    for other in namesakes:
        if is_same_file(file, other) or (not ran_own and _is_binary(file) and _is_binary(other)):
            yield (f" and not the revision's own {copy.shorten(other)}, {_SAME}. {_remedy(file)}")


def _remedy(file: Path) -> str:
    if file.suffix in (".py", ".pyc"):
        return (
            "Look for an absolute path in the suite or its `sys.path`, and start it from "
            "`__file__` instead. If an import hook leads there, as meson-python's does, uninstall "
            "the package and put its folder on PYTHONPATH."
        )
    return (
        "Name the project's files by paths relative to the suite, as in `flags=['-I../include']` "
        "or `['../build/tool']`, and take them out of CPATH, CC, LIBRARY_PATH and the like. "
        "--build makes what git ignores."
    )


def _import_remedy(copy: Checkout, roots: list[Path]) -> str:
    if len(roots) > 1:
        choices = some(f"`PYTHONPATH={copy.shorten(root)}`" for root in sorted(roots))
        return f"The revision has several like it: from the repository's top, set one of {choices}."
    return (
        "Install the project as editable, with `pip install -e .`, or let each side install its "
        "own: --build 'python -m venv .venv && .venv/bin/pip install .'."
    )


def _is_instrbenchs(copy: Checkout, file: Path) -> bool:
    """Whether this is one of instrbench's own files, and not the code under test."""
    if not file.is_relative_to(PACKAGE):
        return False
    return not copy.is_users(file) or file.relative_to(PACKAGE).parts[0] not in _MEASURED_PARTS


def _is_a_download(copy: Checkout, file: Path) -> bool:
    """CI jobs keep tools' caches in hidden folders of the tree, such as .cargo and .cache."""
    folder = file.relative_to(copy.top).parts[0]
    return folder[0] == "." and "build" not in folder and not os.path.lexists(copy.tree / folder)


def _is_binary(file: Path) -> bool:
    return file.is_file() and (file.suffix in (".a", ".rlib") or is_elf(file))
