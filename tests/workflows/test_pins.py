"""Each side is counted with the versions of packages that it asks for."""

import json
import zipfile

import pytest
from git_projects import QuickRepo, Repo

from instrbench.host.git import WORKING_TREE, Repository
from instrbench.workflows.sides import pins
from instrbench.workflows.sides.checkout import checkout

SUM = "ab" * 32
GIT = "https://example.invalid/acme"


def read(folder, files):
    repo = Repo.create(folder / "repo", {"README": ""})
    for name, text in files.items():
        (repo.top / name).parent.mkdir(exist_ok=True)
        (repo.top / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    with checkout(Repository(repo.top), WORKING_TREE) as copy:
        return [pin for each in pins.read_pins(copy).values() for pin in each]


def locked(table, *entries):
    return "".join(f'[[{table}]]\nname = "acme"\n{entry}\n' for entry in entries)


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "\ufeffAcme[fast]==2  # why\r\n-e .\r\npytest==7\r\n"},
        {"requirements.txt": "acme==2\r\n".encode("utf-16")},
        {"requirements.txt": "acme==1; python_version<'3'\nacme==2; python_version>='3'"},
        {"requirements/all.txt": "-r ../pins.txt", "pins.txt": "acme==2\n-r requirements/all.txt"},
        {"requirements.txt": "wheels/acme-2-py3-none-any.whl", "docs/requirements.txt": "acme==1"},
        {"requirements.txt": "acme==2", "pyproject.toml": 'project.dependencies = ["acme>=1"]'},
        {"pyproject.toml": 'project = {name = "own", dependencies = ["acme==2", "own==1"]}'},
        {"setup.py": "setup(install_requires=['acme[fast]==2'])", "uv.lock": "broken ["},
        {"setup.cfg": "[options]\ninstall_requires =\n  acme==2\n"},
        {"Pipfile.lock": json.dumps({"default": {"acme": {"version": "==2"}}})},
        {"pixi.lock": "- conda: https://example.invalid/linux-64/acme-2-h1_0.conda"},
        {"pylock.dev.toml": locked("packages", 'version = "2"', 'directory = {path = "."}')},
        {
            "poetry.lock": locked(
                "package", 'version = "2"', "version='1'\nmarkers='os_name==\"x\"'"
            )
        },
        {
            "uv.lock": locked(
                "package",
                "version = '1'\nresolution-markers = ['python_version < \"3\"']",
                "version = '2'\nsource = {registry = 'https://pypi.org/simple'}",
                "version = '3'\nsource = {editable = '.'}",
            )
        },
    ],
)
def test_every_format_gives_the_version_for_this_machine(tmp_path, files):
    assert [pin.requirement for pin in read(tmp_path, files)] == ["acme==2"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", f"--index-url {GIT}\nacme==2 \\\n  --hash=sha256:{SUM}"),
        ("uv.lock", f"version='2'\nsource.registry='{GIT}'\nsdist.hash='sha256:{SUM}'"),
        ("pylock.toml", f"version='2'\nindex='{GIT}'\nwheels=[{{hashes.sha256='{SUM}'}}]"),
        (
            "poetry.lock",
            f"version='2'\nsource={{type='legacy',url='{GIT}'}}\nfiles=[{{hash='sha256:{SUM}'}}]",
        ),
    ],
)
def test_a_private_package_keeps_its_index_and_its_hash(tmp_path, name, text):
    table = {"pylock.toml": "packages", "requirements.txt": None}.get(name, "package")
    (pin,) = read(tmp_path, {name: locked(table, text) if table else text})
    assert (pin.sources, pin.hashes) == ((f"--index-url {GIT}",), (SUM,))


def test_a_package_from_git_is_pinned_by_its_commit(tmp_path):
    text = locked("package", f"version = '2'\nsource.git = '{GIT}?branch=main#{SUM[:40]}'")
    (pin,) = read(tmp_path, {"uv.lock": text})
    assert pin.requirement == f"acme @ git+{GIT}@{SUM[:40]}"


def write_wheel(folder, name, version, code, requires=""):
    folder.mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in (*files, f"{info}/RECORD"))
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for each, text in files.items():
            wheel.writestr(each, text)
    return files


def test_a_slower_dependency_fails_and_one_that_cannot_be_installed_does_not_pass(tmp_path):
    def lock(version):
        text = f"--no-index\n-f ../wheels\nacme_outer==1\nacme_inner=={version}\n"
        return {"requirements/all.txt": f"{text}acme_unused=={version}\n"}

    suite = "from instrbench import Timer\nit = Timer('work()', 'from acme_outer import work')\n"
    suite += "other = Timer('int()', 'open(\"requirements/all.txt\")')\nidle = Timer('int()')"
    repo = QuickRepo.create(tmp_path / "repo", {"bench_it.py": suite})
    wheels, site = repo.top / "wheels", Repo(repo.add_environment())
    outer = "from acme_inner import work", "Requires-Dist: acme-inner\n"
    site.write(write_wheel(wheels, "acme_outer", 1, *outer))
    write_wheel(wheels, "acme_inner", 1, "def work(): return sum(range(1000))")
    site.write(write_wheel(wheels, "acme_inner", 2, "def work(): return sum(range(3000))"))
    repo.commit(lock(1))
    repo.write(lock(2))
    rows = repo.rows("compare", "HEAD", "--no-python-functions", status=3)
    assert (rows["it"]["verdict"], rows["other"]["delta"]) == ("regressed", 0)
    assert rows["idle"]["verdict"] == "untouched"

    repo.commit(lock(0))
    repo.write(lock(2))
    rows = repo.rows("compare", "HEAD", "--no-python-functions", status=4)
    assert (rows["it"]["verdict"], rows["other"]["verdict"]) == ("incomparable", "unchanged")
    assert "asks for acme-inner==0, which could not be installed" in rows["it"]["reasons"][0]
