"""Timer's arguments, and choosing benchmarks. No Valgrind."""

import pytest

from instrbench import InstrbenchError, Language, Timer, benchmark
from instrbench.errors import UsageError
from instrbench.measure.choices import from_spec
from instrbench.results.names import parse_keywords, parse_shard, take_shard


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"env": {"A": "1"}}, "environ={...}"),
        ({"language": "go"}, "Unknown language 'go'"),
        ({"global_setup": "import x"}, "`global_setup` is only for C, C++ and Rust"),
        ({"language": "c", "heap": "native"}, "`heap` is only for Python"),
        ({"language": "c", "stmt": print}, "`stmt` must be a string"),
        ({"language": "c", "flags": "-O3"}, "a list of strings, such as ['-O3']"),
        ({"stmt": "x", "setup": list}, "`stmt` must be a callable too"),
        ({"number": 0}, "`number` must be a whole number, 1 or more"),
        ({"warmup": 1.5}, "`warmup` must be a whole number"),
        ({"simulate": ["tlb"]}, "'cache' or 'branch', not 'tlb'"),
        ({"environ": {"A": 1}}, "must be strings"),
        ({"timeout": -1}, "seconds above 0"),
        ({"numbr": 3}, "no argument `numbr`. Did you mean `number`?"),
        ({"globals": [1]}, "`globals` must be a dict"),
        ({"language": "c", "flags": ["\0"]}, "`flags` holds a NUL character"),
    ],
)
def test_a_wrong_argument_is_named(arguments, said):
    with pytest.raises(InstrbenchError) as failure:
        Timer(**arguments)
    assert said in str(failure.value)


@pytest.mark.parametrize("language", [Language.CPP, "cpp", "c++"])
def test_pytorchs_spellings(language):
    made = from_spec(Timer("\n    a();\n    b();\n  ", language=language).spec)
    assert (made.definition.language, made.task.stmt, made.task.setup) == ("c++", "a();\nb();", "")


def test_rerun_setup_is_on_for_callables_only():
    reruns = [from_spec(Timer(stmt).spec).definition.rerun_setup for stmt in (dict, "x")]
    assert reruns == [True, False]


@pytest.mark.parametrize("given", [{"argv": ["a\0"]}, {"function": "a\0"}, {"cwd": "a\0"}])
def test_a_command_cannot_hold_a_nul(given):
    with pytest.raises(UsageError, match="NUL"):
        Timer.command(**{"argv": ["true"]} | given)


def test_params_must_list_values():
    with pytest.raises(UsageError, match="'n' has 5"):
        benchmark(params={"n": 5})(print)


NAMES = ["sort[n=10]", "sort[n=100]", "Parse (fast)", "gemm"]


@pytest.mark.parametrize(
    ("expression", "chosen"),
    [
        ("", [0, 1, 2, 3]),
        ("sort[n=10]", [0]),
        ("parse (fast)", [2]),
        ("sort and not n=100", [0]),
        ("gemm or sort and 100", [1, 3]),
        ("not (gemm or sort)", [2]),
    ],
)
def test_keywords(expression, chosen):
    assert list(filter(parse_keywords(expression), NAMES)) == [NAMES[i] for i in chosen]


@pytest.mark.parametrize("expression", ["a and", "or a", "(a or b", "a b or c", "not"])
def test_a_broken_expression(expression):
    with pytest.raises(UsageError, match="not an expression"):
        parse_keywords(expression)


def test_shards_share_out_every_name_once():
    shards = [take_shard(reversed(NAMES), index, 3) for index in (1, 2, 3)]
    assert all(sum(is_mine(name) for _, is_mine in shards) == 1 for name in [*NAMES, "deleted"])
    assert len({shard.suite for shard, _ in shards}) == 1


@pytest.mark.parametrize("text", ["0/2", "3/2", "2", "a/b"])
def test_a_wrong_shard(text):
    with pytest.raises(UsageError, match="such as 1/4"):
        parse_shard(text)
