"""Where an artifact came from: its file, commit and environment, for the top of a report."""

import os

from instrbench.model.environment import Environment
from instrbench.store.artifact import Artifact


def file_name(artifact: Artifact) -> str:
    """Its path, and whether it holds less than a whole run."""
    name = "this run" if artifact.path is None else os.fspath(artifact.path)
    if artifact.shard is not None:
        name += f" (shard {artifact.shard.index}/{artifact.shard.count})"
    return f"{name} (partial)" if artifact.partial else name


def commit(artifact: Artifact) -> str:
    commits = {
        f"{e.commit[:7]}{'-dirty' if e.dirty else ''}" for e in environments(artifact) if e.commit
    }
    return f"{len(commits)} commits" if len(commits) > 1 else "".join(commits)


def environment(artifact: Artifact) -> str:
    used = environments(artifact)
    tools = [
        *sorted({e.compiler for e in used if e.compiler}),
        *sorted({e.python for e in used if e.python}),
        *sorted({f"Valgrind {e.valgrind}" for e in used if e.valgrind}),
        *sorted({e.architecture for e in used if e.architecture}),
    ]
    return ", ".join(tools) or "unknown environment"


def describe(artifact: Artifact) -> tuple[str, str, str]:
    return file_name(artifact), commit(artifact), environment(artifact)


def environments(artifact: Artifact) -> list[Environment]:
    return [stats.environment for stats in artifact.values() if stats.environment]
