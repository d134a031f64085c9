import shutil
import subprocess

import pytest

from instrbench.host.build import INCLUDE

PROGRAM = """
#include <instrbench.h>
struct big { int values[100]; };
static struct big big;
int main(int argc, char **argv)
{
    INSTRBENCH_BEGIN("outer");
    if (argc) INSTRBENCH_BEGIN(argv[0]); else INSTRBENCH_BEGIN("other");
    keep(argc * 0.5); keep(big); keep(big.values); keep(&big);
    INSTRBENCH_END();
    INSTRBENCH_END();
    return 7;
}
"""


def build(compiler, *flags, source=PROGRAM):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    strict = ["-Wall", "-Wextra", "-pedantic", "-Wconversion", "-Wshadow", "-Werror", "-nostdinc"]
    command = [compiler, *strict, f"-I{INCLUDE}", *flags, "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    "flags", ["-xc -std=c89", "-xc -std=c99 -O2", "-xc++ -std=c++98", "-xc++ -std=c++20 -O2"]
)
def test_it_compiles_cleanly_and_does_nothing_outside_valgrind(compiler, flags, tmp_path):
    build(compiler, *flags.split(), "-o", tmp_path / "program")
    done = subprocess.run([tmp_path / "program"], capture_output=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (7, b"", b"")


@pytest.mark.parametrize(
    ("flag", "has_regions"),
    [
        ("--target=aarch64-linux-gnu", True),
        ("--target=x86_64-linux-gnu", True),
        ("-DINSTRBENCH_NO_REGIONS", False),
        ("--target=i686-linux-gnu", False),
        ("--target=arm64-apple-macos", False),
        ("--target=x86_64-pc-windows-msvc", False),
    ],
)
def test_regions_are_compiled_only_where_they_work(flag, has_regions):
    assert ("instrbench:end" in build("clang", flag, "-xc", "-S", "-o-")) == has_regions


def test_the_name_keep_can_be_left_free():
    source = "#include <instrbench.h>\nint keep(int x) { return x; }\n"
    assert "keep:" in build("gcc", "-DINSTRBENCH_NO_KEEP", "-xc", "-S", "-o-", source=source)
