"""`compile_commands=`: building a statement and its sources as the project's own build does."""

import re
from dataclasses import replace

from instrbench.measure.benchmark import Benchmark
from instrbench.measure.compiled.code import CompiledCode, language_of
from instrbench.toolchain.compile_commands import read_entries

# The harness around the statement needs C99 or C++11, and its calls must be declared.
_NOT_FOR_THE_STATEMENT = re.compile(
    r"-ansi|-std=(?:(?:c|gnu)(?:89|90|\+\+98|\+\+03)|iso9899:199[04].*)|-Wno-.*implicit.*"
)
# What the statement needs of every source's flags: its headers, and its run-time library.
_SHARED = re.compile(r"-(?:I|isystem|iquote|idirafter|f(?:lto|sanitize|openmp|profile)|-coverage)")
# -O3  -march=x86-64-v3  -fno-plt  -DNDEBUG, but no flag that holds the checkout's path
_DECISIVE = re.compile(r"-(?:[Omf]|std=|[DU]NDEBUG)[^/]*")


def with_compile_commands(benchmark: Benchmark[CompiledCode]) -> Benchmark[CompiledCode]:
    """With each listed source's flags. The statement takes the first such source's in its
    language, and so does a source that is not listed. The Timer's own `flags` follow them."""
    code, home = benchmark.code, benchmark.home
    if code.compile_commands is None:
        return benchmark
    entries = read_entries(home / code.compile_commands, code.find_sources(home))
    alike = [e for path, e in entries.items() if language_of(path) == benchmark.definition.language]
    first = [*alike, *entries.values()][0]
    shared = dict.fromkeys(f for e in entries.values() for f in e.flags if _SHARED.match(f))
    flags = [flag for flag in first.flags if not _NOT_FOR_THE_STATEMENT.fullmatch(flag)]
    code = replace(
        code,
        flags=(*flags, *(flag for flag in shared if flag not in flags), *code.flags),
        compiler=code.compiler or (first.compiler if alike else None),
        source_flags={path: (*entry.flags, *code.flags) for path, entry in entries.items()},
    )
    return replace(benchmark, code=code)


def flag_facts(code: CompiledCode) -> dict[str, object]:
    """So that a diff shows a change of the build type, which the definition does not hold."""
    flags = (flag for each in code.source_flags.values() for flag in each)
    decisive = " ".join(dict.fromkeys(filter(_DECISIVE.fullmatch, flags)))
    return {"compile_commands": decisive} if code.source_flags else {}
