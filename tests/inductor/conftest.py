import os
from contextlib import chdir
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from instrbench.inductor import count_kernels

SAMPLES = Path(__file__).parent / "samples"

_MODULE = """\
# AOT ID: ['0_inference']
async_compile = AsyncCompile()
{kernels}
def call(args):
    x, = args
{body}
def get_args():
    x = rand_strided((64, ), (1, ), device='cpu', dtype=torch.float32)
    return [x]
"""
_KERNEL = """
{name} = async_compile.cpp_pybinding({types!r}, '''
#include "/tmp/gone/prefix.h"
extern "C" void kernel({parameters}) {{ {body} }}
''')
"""


@pytest.fixture(scope="session")
def torch_installed():
    if find_spec("torch") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("torch is not installed")


@pytest.fixture(scope="session")
def torch(torch_installed):
    return import_module("torch")


@pytest.fixture(scope="module")
def one_worker(torch):
    """Timers share a worker only if they start from one folder. Torch's is slow to start."""
    with chdir(Path(__file__).parent):
        yield


@pytest.fixture(scope="session")
def rectified(torch):
    def rectify(x):
        return x.relu()

    return count_kernels(rectify, torch.randn(16, 64))


@pytest.fixture(scope="session")
def samples():
    return SAMPLES


@pytest.fixture(scope="session")
def make_module():
    """Writes a module of the 2024 kind, whose kernels need no torch: name=(parameters, body)."""

    def make(*statements, **kernels):
        definitions = (
            _KERNEL.format(
                name=name,
                types=[part.strip().rpartition(" ")[0] for part in parameters.split(",")],
                parameters=parameters,
                body=body,
            )
            for name, (parameters, body) in kernels.items()
        )
        body = "".join(f"    {statement}\n" for statement in statements)
        return _MODULE.format(kernels="".join(definitions), body=body)

    return make
