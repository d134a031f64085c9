"""The names that tests' counts go by."""

import os

import pytest


def node_name(node: pytest.Item | pytest.Collector) -> str:
    """`file::Class::test[id]`. pytest's node id is nearly that, but varies with how it is run."""
    chain = node.listchain()
    files = [index for index, each in enumerate(chain) if isinstance(each, pytest.File)]
    file = os.path.relpath(node.path, node.config.rootpath).replace(os.sep, "/")
    return "::".join([file, *(each.name for each in chain[files[-1] + 1 if files else -1 :])])


def belongs_to(name: str, node: str) -> bool:
    """Whether `name` is that of `node`, or of a test or a labelled check inside it."""
    return name == node or name.startswith(f"{node}::")
