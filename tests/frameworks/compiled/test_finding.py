"""Binaries that are recognised, and cannot be counted."""

import subprocess

import pytest
from support import run_here


def build(folder, sign, *flags):
    source = f'const char *sign = "{sign}"; int main(void) {{ return 0; }}'
    command = ["cc", "-xc", "-", *flags, "-o", "program"]
    subprocess.run(command, input=source, text=True, cwd=folder, check=True)


@pytest.mark.parametrize(
    ("sign", "flags", "cause", "remedy"),
    [
        ("NANOBENCH_ENDLESS", [], "program uses nanobench", "INSTRBENCH_BEGIN"),
        ("benchmark_list_tests", ["-static", "-s"], "program is linked statically", "its symbols"),
        ("benchmark_list_tests", ["-Wl,-I/lib/ld-musl-x86_64.so.1"], "to musl", "`-static`"),
        ("17BenchmarkFunction5modelIZ", ["-s"], "Catch2 library is stripped", "not stripped"),
    ],
)
def test_the_error_names_the_cause_and_the_way_round(tmp_path, sign, flags, cause, remedy):
    build(tmp_path, sign, *flags)
    done = run_here(tmp_path, "run", "program")
    assert done.returncode == 1
    assert cause in done.stderr
    assert remedy in done.stderr
