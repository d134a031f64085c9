"""The build cache: never stale, and never building twice."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import needs_rustc

from instrbench.host.build import compile_object, link
from instrbench.host.compilers import find_compiler


@pytest.fixture
def project(tmp_path):
    """A source, a header two includes away, and a compiler that logs its use."""
    (tmp_path / "first").mkdir()
    (tmp_path / "second dir").mkdir()
    (tmp_path / "k.c").write_text("#include <outer.h>\nint main(void) { return VALUE; }")
    (tmp_path / "second dir/outer.h").write_text("#include <inner.h>")
    (tmp_path / "second dir/inner.h").write_text("#define VALUE 1")
    (tmp_path / "cc").write_text(
        f'#!/bin/sh\ncase "$1" in -###) ;; *) echo >> "{tmp_path}/uses";; esac\nexec cc "$@"\n'
    )
    (tmp_path / "cc").chmod(0o755)
    return tmp_path


def build(project, *flags):
    compiler = find_compiler("c", "./cc", project)
    made = compile_object(
        compiler, project / "k.c", ["-Ifirst", "-I", "second dir", *flags], project
    )
    return link(compiler, [made], [], project)


def status(program):
    return subprocess.call([program])


def uses(project):
    return len((project / "uses").read_text())


def test_nothing_is_built_twice_even_side_by_side(project):
    find_compiler("c", "./cc", project)
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(build, [project] * 4))) == 1
    (project / "k.c").touch()
    assert status(build(project)) == 1
    assert uses(project) == 3  # --version, one compile and one link


def test_an_edit_to_a_nested_header_is_seen_whatever_its_times(project):
    build(project)
    header = project / "second dir/inner.h"
    before = header.stat()
    header.write_text("#define VALUE 2")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert status(build(project)) == 2


def test_a_new_header_that_comes_first_is_seen(project):
    build(project)
    (project / "first/inner.h").write_text("#define VALUE 3")
    assert status(build(project)) == 3


def test_a_file_that_is_tested_for_or_given_to_the_assembler_is_seen(project):
    (project / "value").write_text("\5")
    (project / "second dir/inner.h").write_text(
        '__asm__(".data\\nvalue: .incbin \\"value\\"\\n.text"); extern char value;\n'
        '#if __has_include("tuned.h")\n#define VALUE 9\n#else\n#define VALUE value\n#endif'
    )
    assert status(build(project)) == 5
    (project / "value").write_text("\6")
    assert status(build(project)) == 6
    (project / "tuned.h").touch()
    assert status(build(project)) == 9


def test_flags_are_part_of_the_key(project):
    build(project)
    assert status(build(project, "-include", "stdlib.h", "-Dreturn=return 3 +")) == 4


def test_a_damaged_product_is_built_again(project):
    build(project).write_bytes(b"damaged")
    assert status(build(project)) == 1


@pytest.mark.parametrize("way", ["CPATH", "@file", "nested @file", "-Wp", "compiler"])
def test_a_header_that_comes_first_is_seen_whatever_leads_to_it(project, monkeypatch, way):
    (project / "inner").write_text("-I first")
    (project / "outer").write_text("@inner")
    flags = {"@file": ["@inner"], "nested @file": ["@outer"], "-Wp": ["-Wp,-Ifirst"]}.get(way, [])
    monkeypatch.setenv("CPATH", "first:second dir" if way == "CPATH" else "second dir")

    def built():
        compiler = find_compiler("c", "cc -Ifirst" if way == "compiler" else "cc", project)
        made = compile_object(compiler, project / "k.c", flags, project)
        return status(link(compiler, [made], [], project))

    assert built() == 1
    (project / "first/inner.h").write_text("#define VALUE 3")
    assert built() == 3


@pytest.mark.parametrize("flags", [[], ["@search"], ["-Wl,-L,first"]])
def test_a_library_that_comes_first_is_seen(project, monkeypatch, flags):
    (project / "search").write_text("-Lfirst")
    monkeypatch.setenv("LIBRARY_PATH", "second dir" if flags else "first:second dir")
    # The linker's own -L comes after the folders of LIBRARY_PATH.
    if flags == ["-Wl,-L,first"]:
        monkeypatch.delenv("LIBRARY_PATH")
        flags = [*flags, "-Wl,-L,second dir"]
    for value, folder in enumerate(["second dir", "first"], 1):
        make = f'echo "int main() {{ return {value}; }}" | cc -xc -c - -o m.o && ar rc libm1.a m.o'
        subprocess.run(make, shell=True, cwd=project / folder, check=True)
        assert status(link(find_compiler("c"), [], [*flags, "-lm1"], project)) == value


def test_a_wrapper_that_behaves_differently_builds_again(project, monkeypatch):
    (project / "cc").write_text('#!/bin/sh\nexec cc $EXTRA "$@"\n')
    (project / "second dir/inner.h").write_text("")
    for value in (5, 6):
        monkeypatch.setenv("EXTRA", f"-DVALUE={value}")
        assert status(build(project)) == value


@needs_rustc
def test_a_wrapper_of_rustc_is_another_compiler_when_it_adds_other_options(project, monkeypatch):
    (project / "cc").write_text('#!/bin/sh\nexec rustc $EXTRA "$@"\n')
    identities = []
    for extra in ("-Copt-level=2", "-Copt-level=2", "-Copt-level=3"):
        monkeypatch.setenv("EXTRA", extra)
        identities.append(find_compiler("rust", "./cc", project).identity)
    assert identities[0] == identities[1] != identities[2]
