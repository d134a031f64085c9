"""The worker's C. It is optional: without it, results can still be read and programs counted."""

import os
import sys
from collections.abc import Sequence
from glob import glob

from setuptools import Extension, setup

WORKER = "instrbench/worker"
PYTHON_TRACKER = f"{WORKER}/memory/python.c"


def extension(
    name: str, sources: list[str], libraries: list[str] | None = None, linking: Sequence[str] = ()
) -> Extension:
    return Extension(
        f"instrbench.worker.{name}",
        sources=sources,
        libraries=libraries,
        depends=sorted(glob(f"{WORKER}/*/*.h")),
        include_dirs=[f"{WORKER}/include", f"{WORKER}/harness"],
        # The heap's instructions are part of every Python count, so the optimisation is fixed.
        # Valgrind 3.19 cannot read the DWARF 5 that clang writes.
        extra_compile_args=["-O2", "-gdwarf-4", "-fvisibility=hidden"],
        extra_link_args=["-Wl,-z,now", *linking],
        # A wheel for other people must not lack a part that failed to build.
        optional=not os.environ.get("INSTRBENCH_RELEASE"),
    )


shared = [f"{WORKER}/harness/{name}.c" for name in ("server", "region", "survey")]
tracker = sorted(set(glob(f"{WORKER}/memory/*.c")) - {PYTHON_TRACKER})
extensions = [
    extension("_native", [*sorted(glob(f"{WORKER}/native/*.c")), *shared]),
    extension("_python_tracker", [PYTHON_TRACKER]),
    # Not modules, but libraries that are preloaded.
    extension("_pause", [f"{WORKER}/harness/pause.c"]),
    extension("_steady", [f"{WORKER}/preload/steady.c"]),
    extension("_opened", [f"{WORKER}/preload/opened.c"], libraries=["dl"]),
    extension("_tracer", [f"{WORKER}/preload/tracer.c"]),
    # With the unwinder inside them, so that they bring no further library into a program.
    extension(
        "_loops",
        [f"{WORKER}/preload/loops.c", f"{WORKER}/harness/server.c"],
        libraries=["dl", "pthread"],
        linking=["-static-libgcc"],
    ),
    extension(
        "_tracker",
        tracker,
        libraries=["dl", "pthread"],
        linking=["-static-libgcc", "-Wl,-Bsymbolic-functions"],
    ),
]
setup(ext_modules=extensions if sys.platform == "linux" else [])
