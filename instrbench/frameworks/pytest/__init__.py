"""The benchmarks of pytest-benchmark, of pytest-codspeed and of our own `instructions` fixture.

pytest itself runs inside the worker, so that a test is counted with its real fixtures and nothing
is pickled. worker/runners/pytest_session.py is the other end.
"""

from instrbench.frameworks.pytest.collection import load
from instrbench.frameworks.pytest.files import defining_files
from instrbench.frameworks.search import Framework

FRAMEWORK = Framework(
    looks_for="a pytest test with the `benchmark`, `codspeed_benchmark` or `instructions` "
    "fixture, or the `benchmark` marker",
    files=defining_files,
    load=load,
)
