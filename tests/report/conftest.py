"""Browsers for the HTML pages. A test fails on any console error or network request."""

import itertools
import os
import shutil
from importlib.metadata import version

import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright
from support import ROOT

from instrbench.cli.main import main
from instrbench.report import render

QUIET = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(
    scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.extra)]
)
def tab(request, tmp_path_factory):
    with sync_playwright() as playwright:
        if request.param == "chromium":
            program = shutil.which("chromium") or shutil.which("chromium-browser")
            assert program, "These tests need Chromium on PATH: apt install chromium"
            browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        elif not (program := shutil.which("firefox-esr")):
            pytest.skip("firefox-esr is not on PATH")
        elif tuple(map(int, version("playwright").split(".")[:2])) >= (1, 65):
            pytest.skip("Playwright 1.65 and newer cannot drive Firefox ESR")
        else:
            # This channel drives an ordinary Firefox, through WebDriver BiDi.
            env = os.environ | {"HOME": str(tmp_path_factory.mktemp("home"))}  # It writes there.
            browser = playwright.firefox.launch(
                channel="moz-firefox", executable_path=program, env=env
            )
        yield browser.new_page()
        browser.close()


@pytest.fixture
def visit(tab, tmp_path):
    """Opens HTML text, an artifact, a diff or a history."""
    problems, numbers = [], itertools.count()
    listeners = {
        "console": lambda message: problems.append(message.text),
        "pageerror": lambda error: problems.append(error.stack),
        "request": lambda r: r.url.startswith(tmp_path.as_uri()) or problems.append(r.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 900})

    def visit(subject, view=None):
        path = tmp_path / f"{next(numbers)}.html"
        text = subject if isinstance(subject, str) else render(subject, "html", view)
        path.write_text(text, encoding="utf-8")
        tab.goto(path.as_uri())
        return tab

    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert problems == []


@pytest.fixture(scope="module")
def demo():
    files = [str(ROOT / "artifacts" / name) for name in ("before.json", "after.json")]
    result = CliRunner().invoke(main, ["diff", *files, "--format", "html"])
    assert result.exit_code == 3, result.output
    return result.stdout
