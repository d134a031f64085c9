import gzip

import pytest

from instrbench.errors import UsageError
from instrbench.results.limit import parse_limits
from instrbench.settings import Settings, load_settings

EVERYTHING = """\
limit = "2 %"
paths = ["bench"]
jobs = 2
timeout = 30
simulate = "branch, cache"
python-functions = true
build = "make -j2"
limits = { "sort[n=*]" = 500 }
renames = { "öld" = "new" }
"""
SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    ("name", "heading"),
    [
        ("instrbench.toml", ""),
        ("instrbench.toml", "[tool.instrbench]\n"),
        ("pyproject.toml", "[project]\nname = 'x'\n[tool.instrbench]\n"),
    ],
)
def test_every_setting_however_it_was_saved(tmp_path, name, heading, saved):
    (tmp_path / name).write_bytes(SAVED[saved](heading + EVERYTHING))
    assert load_settings(tmp_path) == Settings(
        file=tmp_path / name,
        limit=parse_limits("2%"),
        limits={"sort[n=*]": parse_limits(500)},
        renames={"öld": "new"},
        paths=(tmp_path / "bench",),
        jobs=2,
        timeout=30,
        simulate=("cache", "branch"),
        python_functions=True,
        build="make -j2",
    )


def test_the_search_goes_up_past_a_pyproject_without_settings(tmp_path):
    (tmp_path / "instrbench.toml").write_text("jobs = 3")
    (tmp_path / "package/src").mkdir(parents=True)
    (tmp_path / "package/pyproject.toml").write_text("[project]\ndependencies = ['instrbench']")
    assert load_settings(tmp_path / "package/src").jobs == 3


def test_two_files_in_one_folder_are_refused(tmp_path):
    (tmp_path / "instrbench.toml").write_text("jobs = 3")
    (tmp_path / "pyproject.toml").write_text("[tool.instrbench]\njobs = 4")
    with pytest.raises(UsageError, match="Keep them in one"):
        load_settings(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('limt = "2%"', "unknown setting 'limt'. Did you mean 'limit'?"),
        ("limit = 2%", "is not valid TOML"),
        ("limit = 0.02", "0.02 is not a limit"),
        ('[limits]\nsort = "fast"', "'fast' is not a limit"),
        ('[limits]\nlexer.scan = "2%"', "names in quotes"),
        ("[renames]\nold = 3", "new names in quotes"),
        ("jobs = 0", "a whole number above 0"),
        ("jobs = true", "a whole number above 0"),
        ("timeout = nan", "seconds, above 0"),
        ('simulate = ["cash"]', 'any of ["cache", "branch"]'),
        ('python-functions = "yes"', "true or false"),
        ("paths = [1]", "a list of files or folders"),
    ],
)
def test_a_wrong_setting_names_the_file_and_the_remedy(tmp_path, text, message):
    (tmp_path / "instrbench.toml").write_text(text)
    with pytest.raises(UsageError) as raised:
        load_settings(tmp_path)
    assert message in str(raised.value)
    assert "instrbench.toml" in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        '[limits]\nsort = "5%"\nlimit = "2%"',
        "[limits]\njobs = 4",
        "[limits]\ntimeout = 30",
        "[limits]\npython_functions = true",
        '[renames]\nold = "new"\nlimit = "2%"',
        '[renames]\nbuild = "make"',
        '[renames]\npaths = "bench"',
    ],
)
@pytest.mark.parametrize("name", ["instrbench.toml", "pyproject.toml"])
def test_a_setting_below_a_table_of_names_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text.replace("[", "[tool.instrbench.", name == "pyproject.toml"))
    with pytest.raises(UsageError, match="Move it above that heading"):
        load_settings(tmp_path)


@pytest.mark.parametrize(
    "text", ['[limits]\nbuild = "2%"', '[limits]\n"build" = 500', "limits = { build = 500 }"]
)
def test_a_benchmark_may_have_the_name_of_a_setting(tmp_path, text):
    (tmp_path / "instrbench.toml").write_text(f'build = "make"\n{text}')
    assert list(load_settings(tmp_path).limits) == ["build"]


@pytest.mark.parametrize(
    "heading",
    [
        "tools.instrbench",
        "instrbench",
        "Tool.instrbench",
        "tool.InstrBench",
        "tool.instr-bench",
        "tool.instrbnech",
        '"tool.instrbench"',
        "tool.pytest.instrbench",
        "tools.instrbench.limits",
    ],
)
def test_settings_under_a_wrong_heading_are_refused(tmp_path, heading):
    (tmp_path / "pyproject.toml").write_text(f'[{heading}]\nlimit = "2%"')
    with pytest.raises(UsageError, match=r"would not be read. Write \[tool.instrbench\]"):
        load_settings(tmp_path)


@pytest.mark.parametrize(
    "data",
    [
        b'[tool.uv.sources]\ninstrbench = { path = ".." }',
        b'[tool.pixi.dependencies]\ninstrbench = { version = "*", build = "py*" }',
        b'[tool.codspeed]\nlimit = "2%"',
        b"not TOML, nor \xe9 UTF-8",
    ],
)
def test_the_rest_of_a_pyproject_is_left_alone(tmp_path, data):
    (tmp_path / "pyproject.toml").write_bytes(data)
    assert load_settings(tmp_path) == Settings()


def test_bytes_that_do_not_decode_are_refused(tmp_path):
    (tmp_path / "instrbench.toml").write_bytes('[limits]\n"größe" = "2%"'.encode("cp1252"))
    with pytest.raises(UsageError, match=r"instrbench\.toml:2: this is not UTF-8"):
        load_settings(tmp_path)


def test_a_value_that_no_setting_takes_belongs_to_a_benchmark(tmp_path):
    text = '[limits]\nmemory = 500\nmethod = 500\n[renames]\ntime = "clock"'
    (tmp_path / "instrbench.toml").write_text(text)
    found = load_settings(tmp_path)
    assert (list(found.limits), found.renames) == (["memory", "method"], {"time": "clock"})
