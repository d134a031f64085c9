"""Reading debug information."""

import subprocess

import pytest

from instrbench.host.binaries import inlined_into

SOURCE = """
struct Other { long mix(long x) { return x * x * 31; } };
namespace other { inline long mix(long x) { return x * x * 9; } }
__attribute__((noinline)) long mix(long x) { return x * x; }
inline long stir(long x) { return x * x * 7; }
int main(int n, char **) { return Other().mix(n) + other::mix(n + 1) + mix(n) + stir(n + 2); }
"""


@pytest.mark.parametrize("level", ["-g", "-g1"])
def test_another_scopes_function_of_the_same_name_is_not_taken_for_a_copy(tmp_path, level):
    command = ["g++", "-O2", level, "-xc++", "-", "-o", tmp_path / "program"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    assert inlined_into(str(tmp_path / "program"), "mix") == []
    assert inlined_into(str(tmp_path / "program"), "stir") == ["main"]
