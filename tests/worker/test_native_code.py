"""The worker's C, natively: under the sanitizers, and compiled for aarch64."""

import os
import resource
import shutil
import struct
import subprocess
import sys
import sysconfig

import pytest
from support import ROOT

WORKER = ROOT / "instrbench/worker"
INCLUDES = [f"-I{WORKER}/include", f"-I{WORKER}/harness", f"-I{sysconfig.get_path('include')}"]
SHARED = [WORKER / f"harness/{name}.c" for name in ("server", "region", "survey")]
EXTENSION = [*WORKER.glob("native/*.c"), *SHARED]
SANITIZE = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

EXERCISE = """
import random, sys, threading
import _native

class Plain: ...

def recurse(n):
    return n and sum(recurse(n - 1) for _ in range(2))

def work():
    blocks = [bytearray(n) for n in [0, 7, 512, 513, 70_000, 2**21, 2**21 + 1] * 6]
    for block in blocks:
        block += b"x" * random.randrange(5000)
        del block[: len(block) // 2]
    blocks.append(blocks)  # cyclic garbage
    thread = threading.Thread(target=recurse, args=(6,))
    thread.start()
    thread.join()
    # More calling contexts than there are stubs.
    for _ in range(25_000):
        eval(compile("0", "generated", "eval"))

_native.place_names(b" ".join(b"name_%d" % n * (n % 50 + 1) for n in range(5000)))
_native.forget_type_version(Plain)
_native.round_type_versions()
_native.open_server(sys.argv[1].encode())
_native.serve(False)
_native.reopen_files()
_native.watch(bool)
_native.use_fresh_heap()
_native.count(lambda: (work, (), {}), dict, None, True, (sys.modules,))
edges, overflowed, _ = _native.frame_edges()
print(len(edges), overflowed)
"""


def serve(command, folder, env=None):
    """Run one job of two runs and a warm-up, as the fork server would."""
    (folder / "00000001").mkdir()
    for name in ("events", "stderr"):
        (folder / "00000001" / name).touch()
    request = struct.pack("11q", 1, 2, 1, 1, 0, 0, 1, 1, 0, 0, 0)  # jobs.h's instrbench_job
    env = os.environ | {"ASAN_OPTIONS": "detect_leaks=0:hard_rss_limit_mb=4096"} | (env or {})
    # AddressSanitizer reserves terabytes that it never touches, so it gets a cap of its own.
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    done = subprocess.run(
        command,
        input=request,
        cwd=folder,
        env=env,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (hard, hard)),
    )
    assert done.returncode == 0, done.stderr + (folder / "00000001/stderr").read_bytes()
    return done.stdout.decode()


def test_the_extension_is_clean_under_the_sanitizers(tmp_path):
    library = "-shared", "-fPIC", "-fvisibility=hidden"
    build = ["gcc", *SANITIZE, *library, *INCLUDES, *EXTENSION, "-o", "_native.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    runtime = subprocess.getoutput("gcc -print-file-name=libasan.so")
    command = [sys.executable, "-c", EXERCISE, tmp_path]
    assert serve(command, tmp_path, {"LD_PRELOAD": runtime}) == "65536 True\n"


def test_the_harness_is_clean_under_the_sanitizers(tmp_path):
    code = {
        "<global_setup>": "",
        "<setup>": "",
        "<variables>": "",
        "<stmt>": 'keep(write(1, "run ", 4));',
    }
    for name, text in code.items():
        (tmp_path / name).write_text(text)
    sources = [WORKER / "harness/main.c", WORKER / "harness/statement.c"]
    build = ["gcc", *SANITIZE, *INCLUDES, "-I.", "-include", "unistd.h", *sources, "-o", "server"]
    subprocess.run(build, cwd=tmp_path, check=True)
    assert serve(["./server", tmp_path, "0"], tmp_path) == "run " * 3


@pytest.mark.extra
def test_it_compiles_for_aarch64(tmp_path):
    compiler = shutil.which("aarch64-linux-gnu-gcc")
    if not compiler and not os.environ.get("CI"):
        pytest.skip("needs aarch64-linux-gnu-gcc")
    # Debian's pyconfig.h includes another, by architecture; this host's serves for compiling.
    (tmp_path / "aarch64-linux-gnu").symlink_to("/usr/include/x86_64-linux-gnu")
    flags = ["-O2", "-Wall", "-Werror", *INCLUDES, "-idirafter", "."]
    for output in (["-shared", "-fPIC", *EXTENSION], [WORKER / "harness/main.c", "-c"]):
        subprocess.run([compiler, *flags, *output, "-o", "made"], cwd=tmp_path, check=True)
        assert (tmp_path / "made").read_bytes()[18:20] == struct.pack("<H", 183)  # EM_AARCH64
