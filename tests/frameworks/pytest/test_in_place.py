"""The fixture counts the test's own call, or says that it could not."""

import re

import pytest

from instrbench import Artifact

FILES = {
    # A new entry in a folder of imports would cost a new worker.
    "artifacts/.keep": "",
    "locks/.keep": "",
    "library.py": """
        import os

        class Missing:
            pass

        MISSING, REGISTRY = Missing(), {}

        class Field:
            def __init__(self):
                self.default = MISSING

        def heavy():
            return sorted(list(range(100)) * 50)

        def when_patched():
            return REGISTRY["plugin"]() if os.environ.get("STRICT") else None

        def resolve(field, seen):
            seen.append(field)
            return heavy() if field.default is MISSING and len(seen) == 1 else None
    """,
    "conftest.py": """
        import pathlib, pytest

        class Hooks:
            @pytest.hookspec
            def pytest_copies(self): ...

        class Default:
            def pytest_copies(self): return 1

        def pytest_addoption(parser, pluginmanager):
            pluginmanager.add_hookspecs(Hooks)  # as pytest-asyncio does
            pluginmanager.register(Default(), "default")
            parser.addoption("--copies", type=int, default=pluginmanager.hook.pytest_copies()[0])

        @pytest.fixture
        def only_one():
            pathlib.Path("locks/only").mkdir()
            yield
            pathlib.Path("locks/only").rmdir()
    """,
    "test_it.py": """
        import os, sqlite3, library, pytest
        from instrbench import InstrbenchError, Timer

        def test_patched(instructions, monkeypatch):
            monkeypatch.setenv("STRICT", "1")
            monkeypatch.setitem(library.REGISTRY, "plugin", library.heavy)
            instructions.count(library.when_patched)

        def test_arguments_keep_their_identity_and_are_fresh(instructions):
            instructions.count(library.resolve, library.Field(), seen=[])

        def test_flags(instructions, request):
            count = lambda: [library.heavy() for _ in range(request.config.getoption("copies"))]
            instructions.count(Timer(count, rerun_setup=False))

        def test_instances(instructions):
            make = lambda: [library.Field() for _ in range(1000)]
            read = lambda fields: [field.default for field in fields]
            made_there = instructions.count(Timer(read, setup=make)).counts()
            assert instructions.count(read, make()).counts() == pytest.approx(made_there, rel=0.05)

        def test_connection(instructions):
            database = sqlite3.connect(":memory:")
            database.execute("select 1")  # Only the first one is compiled.
            instructions.count(lambda: database.execute("select 1").fetchall())

        def test_blocks(instructions):
            with pytest.raises(KeyError), instructions.counting():
                raise KeyError
            with instructions.counting() as empty:
                pass
            with instructions.checking("heavy") as block:
                made = len(library.heavy())
            assert made == 5000 and empty.stats.counts() < 1000
            with instructions.counting("loop") as loop:
                for _ in range(200):
                    pass
            assert "_PyEval_EvalFrameDefault" in loop.stats.stats()[0].function

        def test_misused_blocks(instructions):
            with pytest.raises(InstrbenchError, match="inside a counted"), instructions.counting():
                instructions.count(int)
            with pytest.raises(InstrbenchError, match="has ended"), instructions.counting() as b:
                b.stats

        def test_conflict(instructions, only_one):
            instructions.count(library.heavy)

        def test_other_input(instructions):
            instructions.count(sorted, [0] * int(os.environ.get("SIZE", 1)))

        @pytest.mark.instrbench(in_place=False)
        def test_pickled(instructions, only_one):
            instructions.count(library.heavy)
    """,
}


def test_calls_and_blocks_are_counted_where_they_stand(project):
    project.write(FILES)
    flags = "--instrbench-update", "--instrbench-save=run.json", "--copies", "3", "test_it.py"
    done = project.pytest(*flags, SIZE="5000")
    assert done.outcomes == {"passed": 8, "failed": 2}, done.stdout
    saved = Artifact.load(project.root / "run.json")
    results = {name.partition("::test_")[2]: stats for name, stats in saved.items()}

    heavy = results["pickled"].counts()
    for name in ("patched", "arguments_keep_their_identity_and_are_fresh", "blocks::heavy"):
        assert results[name].counts() == pytest.approx(heavy, rel=0.02), name
    assert results["flags"].counts() == pytest.approx(3 * heavy, rel=0.02)
    assert results["connection"].counts() > 1000
    assert len(project.baselines()) == 1
    assert "library.py:heavy" in {c.function for c in results["blocks::heavy"].call_tree.contexts}

    assert not any(stats.warnings for stats in results.values())
    assert re.search("(?s)FileExistsError.*in_place=False", results["conflict"].error)
    assert re.search(
        "(?s)length 5,000, but .* length 1.*in_place=False", results["other_input"].error
    )
