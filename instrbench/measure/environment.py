"""What this machine brings to every result's Environment."""

import os
import platform
from contextlib import suppress

from instrbench import __version__
from instrbench.callgrind.valgrind import find_valgrind
from instrbench.model.environment import Environment


def machine_environment() -> Environment:
    """What every benchmark uses. Its target adds the compiler or Python, and the run the commit."""
    valgrind = find_valgrind()
    libc = None
    with suppress(ValueError, OSError):
        libc = os.confstr("CS_GNU_LIBC_VERSION")
    return Environment(
        architecture=platform.machine(),
        cpu_features=valgrind.cpu_features,
        valgrind=valgrind.version,
        libc=libc,
        instrbench=__version__,
    )


def python_name() -> str:
    return f"{platform.python_implementation()} {platform.python_version()}"
