"""Starts instrbench, with its own versions of the packages that the project locks to older ones.

They stay off `sys.path`, so the benchmarks still run on the project's versions.
"""

import os
import runpy
import sys
from importlib.machinery import ModuleSpec, PathFinder


class OwnPackages:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        folder = os.environ.get("ACTION_PACKAGES")
        return PathFinder.find_spec(name, [folder]) if folder and path is None else None


sys.meta_path.insert(0, OwnPackages)
runpy.run_module("instrbench", run_name="__main__")
