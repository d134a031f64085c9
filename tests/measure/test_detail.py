"""Which file a function is shown under."""

import pytest

from instrbench.measure.detail import in_own_files
from instrbench.results.costs import Costs, FunctionCost, Line, Symbol

SYSTEMS = "/usr/include/c++/12/bits/stl_iterator.h"
RUSTS = f"/rustc/{'0' * 40}/library/core/src/ptr/non_null.rs"
SOURCES = {
    "own": "int Parser::parse(int n) { std::sort(a, b); step(n); }\npub fn parse<T>(n: T) {}",
    "vendored.h": "// They parse it.\ninline int step(int n) { return n; }",
}


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        ("app::Parser::parse(int) const", SYSTEMS, "own"),
        ("int parse<char>(std::vector<char>&)", SYSTEMS, "own"),
        ("app::Parser::parse(int)", "vendored.h", "own"),
        ("app::parse::h0123456789abcdef", RUSTS, "own"),
        ("<app::Parser>::parse::{closure#0}", RUSTS, "own"),
        ("step(int)", "vendored.h", "vendored.h"),
        ("void std::sort<int*>(int*, int*)", SYSTEMS, SYSTEMS),
        ("<core::str::Chars as Parse>::parse", RUSTS, RUSTS),
    ],
)
def test_a_function_is_moved_to_the_file_that_defines_it(tmp_path, function, given, expected):
    for file, text in SOURCES.items():
        (tmp_path / file).write_text(text)
    name = Symbol(str(tmp_path / given), function)
    lines = {Line(name.file, 1): (3,), Line(str(tmp_path / "own"), 1): (4,)}
    costs = Costs(functions={name: FunctionCost((7,), (7,), 1)}, lines={name: lines})
    moved = in_own_files(costs)
    assert moved.lines == {name._replace(file=str(tmp_path / expected)): lines}
    assert moved.total == 7
