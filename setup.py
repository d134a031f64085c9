"""The worker's C. It is optional: without it everything works but counting Python."""

import sys
from glob import glob

from setuptools import Extension, setup

WORKER = "instrbench/worker"


def extension(name: str, sources: list[str], libraries: list[str] | None = None) -> Extension:
    return Extension(
        f"instrbench.worker.{name}",
        sources=sources,
        libraries=libraries,
        depends=sorted(glob(f"{WORKER}/*/*.h")),
        include_dirs=[f"{WORKER}/include", f"{WORKER}/harness"],
        # The heap's instructions are part of every Python count, so the optimisation is fixed.
        # Valgrind 3.19 cannot read the DWARF 5 that clang writes.
        extra_compile_args=["-O2", "-gdwarf-4", "-fvisibility=hidden"],
        extra_link_args=["-Wl,-z,now"],
        optional=True,
    )


shared = [f"{WORKER}/harness/server.c", f"{WORKER}/harness/region.c"]
extensions = [
    extension("_native", [*sorted(glob(f"{WORKER}/native/*.c")), *shared]),
    # Not modules, but libraries that are preloaded.
    extension("_pause", [f"{WORKER}/harness/pause.c"]),
    extension("_steady", [f"{WORKER}/preload/steady.c"]),
    extension("_opened", [f"{WORKER}/preload/opened.c"], libraries=["dl"]),
]
setup(ext_modules=extensions if sys.platform == "linux" else [])
