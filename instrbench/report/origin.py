"""The line that says where an artifact came from."""

import os
from collections.abc import Iterable

from instrbench.model.environment import Environment
from instrbench.store.artifact import Artifact


def file_name(artifact: Artifact) -> str:
    """Its path, and whether it holds less than a whole run."""
    name = "this run" if artifact.path is None else os.fspath(artifact.path)
    if artifact.shard is not None:
        name += f" (shard {artifact.shard.index}/{artifact.shard.count})"
    return f"{name} (partial)" if artifact.partial else name


def commit(artifact: Artifact) -> str:
    commits = _distinct(
        f"{e.commit[:7]}{'-dirty' if e.dirty else ''}" for e in _environments(artifact) if e.commit
    )
    return f"{len(commits)} commits" if len(commits) > 1 else "".join(commits)


def environment(artifact: Artifact) -> str:
    environments = _environments(artifact)
    parts = _distinct(
        [
            *sorted(e.compiler for e in environments if e.compiler),
            *sorted(e.python for e in environments if e.python),
            *sorted(f"Valgrind {e.valgrind}" for e in environments if e.valgrind),
            *sorted(e.architecture for e in environments if e.architecture),
        ]
    )
    return ", ".join(parts) or "unknown environment"


def same_environment(base: Artifact, head: Artifact) -> bool:
    old, new = (
        {
            (name, value)
            for e in _environments(artifact)
            for name, value in vars(e).items()
            if value and name not in ("packages", "commit", "dirty")
        }
        for artifact in (base, head)
    )
    return bool(old) and old == new


def _environments(artifact: Artifact) -> list[Environment]:
    return [stats.environment for stats in artifact.values() if stats.environment]


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
