"""The C extension. It is optional: without it everything works but counting Python."""

import sys
from glob import glob

from setuptools import Extension, setup

native = Extension(
    "instrbench.worker._native",
    sources=sorted(glob("instrbench/worker/native/*.c")),
    depends=sorted(glob("instrbench/worker/*/*.h")),
    include_dirs=["instrbench/worker/include"],
    # The heap's instructions are part of every Python count, so its optimisation level is fixed.
    # Valgrind 3.19 cannot read the DWARF 5 that clang writes.
    extra_compile_args=["-O2", "-gdwarf-4", "-fvisibility=hidden"],
    optional=True,
)

setup(ext_modules=[native] if sys.platform == "linux" else [])
