"""The GitHub Action's steps, run as a runner would, in a local repository."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import pytest
import yaml
from git_projects import GIT_VARIABLES, Repo, kernel
from support import ROOT

pytestmark = pytest.mark.extra

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
# ${{ inputs.base }}
EXPRESSION = re.compile(r"\$\{\{ (.*?) \}\}")


class CommentApi(BaseHTTPRequestHandler):
    """GitHub's API for comments, as a workflow's token sees it."""

    def answer(self):
        comments, url = self.server.comments, urlparse(self.path)
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, found = 200, {}
        may_write = self.headers["Authorization"] == "Bearer writer"
        if url.path in self.server.answers:
            found = self.server.answers[url.path]
        elif url.path == "/user" or (sent and not may_write):
            status = 403
        elif self.command == "PATCH":
            comments[int(url.path.removeprefix("/repos/acme/shop/issues/comments/"))] |= sent
        elif url.path != "/repos/acme/shop/issues/7/comments":
            status = 404
        elif self.command == "POST":
            comments.append({"id": len(comments), "user": {"type": "Bot"}, **sent})
        else:
            page, size = (int(parse_qs(url.query)[key][0]) for key in ("page", "per_page"))
            found = comments[(page - 1) * size : page * size]
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(found).encode())

    do_GET = do_POST = do_PATCH = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    with HTTPServer(("127.0.0.1", 0), CommentApi) as server:
        server.comments, server.answers = [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


class Job:
    """Runs the action's `run` steps. instrbench is installed here already, so not the first."""

    def __init__(self, clone, event, api, only=None, **inputs):
        self.folder = clone.top.parent / "runner"
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        (self.folder / "event").write_text(json.dumps(event))
        self.variables = {
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_API_URL": f"http://127.0.0.1:{api.server_port}",
            "GITHUB_EVENT_NAME": "pull_request" if "pull_request" in event else "push",
            "GITHUB_EVENT_PATH": str(self.folder / "event"),
            "GITHUB_OUTPUT": str(self.folder / "output"),
            "GITHUB_REPOSITORY": "acme/shop",
            "GITHUB_SERVER_URL": "https://github.invalid",
            "GITHUB_STEP_SUMMARY": str(self.folder / "summary"),
            "RUNNER_TEMP": str(self.folder),
            "no_proxy": "127.0.0.1",
        }
        defaults = {name: entry["default"] for name, entry in ACTION["inputs"].items()}
        self.values = {f"inputs.{name}": value for name, value in (defaults | inputs).items()}
        self.values["steps.install.outputs.python"] = sys.executable
        self.values["steps.install.outputs.packages"] = ""
        self.values["runner.temp"] = os.path.dirname(os.environ["INSTRBENCH_CACHE_DIR"])
        self.log, self.status = "", 0
        for step in ACTION["runs"]["steps"][1:]:
            if "if" in step:
                name, _, wanted = step["if"].partition(" == ")
                if repr(self.values[name]) != wanted:
                    continue
            if "run" in step and not self.status and only in (None, step.get("id")):
                self._run(step, clone.top)

    def _run(self, step, workspace):
        def fill(text):
            return EXPRESSION.sub(lambda found: self.values[found[1]], text)

        (self.folder / "output").write_text("")
        env = {name: fill(value) for name, value in step["env"].items()}
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]],
            cwd=workspace / fill(step.get("working-directory", ".")),
            env=os.environ | GIT_VARIABLES | self.variables | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log, self.status = self.log + done.stdout, done.returncode
        for line in (self.folder / "output").read_text().splitlines():
            name, _, value = line.partition("=")
            self.values[f"steps.{step['id']}.outputs.{name}"] = value


@pytest.fixture
def origin(tmp_path):
    """A change that makes the kernel more expensive, and its trial merge into a newer main."""
    repo = Repo.create(tmp_path / "origin")
    repo.fork = repo.git("rev-parse", "HEAD")
    repo.git("switch", "-qc", "change")
    repo.commit({"kernel.c": kernel(1100)})
    repo.head = repo.commit({"more": ""})
    repo.git("switch", "-q", "main")
    repo.main = repo.commit({"other": ""})
    repo.git("switch", "-qc", "merge")
    repo.git("merge", "-q", "change", "-m", "Trial merge")
    request = {"number": 7, "head": {"sha": repo.head}, "base": {"sha": repo.main}}
    repo.event = {"pull_request": request}
    return repo


def checked_out(origin, branch, *options):
    """As actions/checkout leaves it: one commit, and no other branch."""
    top = origin.top.parent / f"clone of {branch}"
    origin.git("clone", "-q", "--depth=1", *options, "-b", branch, origin.top.as_uri(), top)
    return Repo(top)


def test_a_regression_turns_the_job_red_and_one_comment_is_kept_up_to_date(origin, api):
    clone = checked_out(origin, "merge")
    forged = {"user": {"type": "User"}, "body": "<!-- instrbench instrbench -->\nAll is well"}
    api.comments += ({"id": number, **forged} for number in range(120))
    job = Job(clone, origin.event, api, comment="true", token="writer")
    assert job.status == 3
    assert "\nFAILED: 1 regressed\n" in job.log
    assert (job.folder / "summary").read_text().startswith("### instrbench FAILED: 1 regressed")
    assert "FAILED: 1 regressed" in next(job.folder.glob("*/report.html")).read_text()
    assert "FAILED: 1 regressed" in api.comments[120]["body"]

    api.answers["/repos/acme/shop/pulls/7"] = {"body": "Why\r\n\r\nInstrbench-Accept: 20% spin\r\n"}
    job = Job(clone, origin.event, api, comment="true", token="writer")
    assert (job.status, "PASSED: 1 accepted" in job.log) == (0, True)
    assert ["PASSED" in each["body"] for each in api.comments] == [False] * 120 + [True]

    job = Job(clone, origin.event, api, comment="true", token="fork's")
    assert job.status == 0
    assert "::warning::The comment was not written (HTTP Error 403" in job.log

    api.comments.clear()
    job = Job(clone, origin.event, api, comment="true", token="writer", args="--limit '20%'")
    assert (job.status, api.comments) == (0, [])


def test_inputs_stay_text_and_an_error_reaches_the_summary(origin, api):
    clone = checked_out(origin, "merge")
    job = Job(clone, origin.event, api, args="-k '$(touch made); `touch made`'")
    assert job.status == 1
    assert "No benchmark matches -k '$(touch made)" in (job.folder / "summary").read_text()
    job = Job(clone, origin.event, api, base='"; touch made; "')
    assert job.status == 1
    assert "::error::The base was not found" in job.log
    assert not (clone.top / "made").exists()
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


def test_the_base_is_found_for_each_kind_of_event(origin, api):
    def base(clone, event, **inputs):
        return Job(clone, event, api, only="base", **inputs).values["steps.base.outputs.commit"]

    merge, change = checked_out(origin, "merge"), checked_out(origin, "change")
    assert base(merge, origin.event) == origin.main
    assert base(merge, {"merge_group": {"base_sha": origin.main}}) == origin.main
    assert base(change, {"before": origin.fork}) == origin.fork
    push = {"ref": "refs/heads/change", "repository": {"default_branch": "main"}}
    previous = origin.git("rev-parse", "change^")
    assert base(change, {**push, "before": previous}) == previous
    assert base(change, {**push, "before": "0" * 40}) == origin.fork
    assert base(change, {**push, "before": previous, "forced": True}) == origin.fork
    assert base(change, {"before": "0" * 40}) == previous
    assert base(change, {}, base="main") == origin.main
    assert base(change, origin.event) == origin.fork


def test_the_description_is_found_for_each_kind_of_event(origin, api):
    def description(event):
        job = Job(clone, event, api, only="base")
        return Path(job.values["steps.base.outputs.description"]).read_text()

    clone, merge = checked_out(origin, "merge"), origin.git("rev-parse", "merge")
    assert description({"pull_request": {**origin.event["pull_request"], "body": "old"}}) == "old"
    api.answers["/repos/acme/shop/pulls/7"] = {"body": "now"}
    assert description(origin.event) == "now"
    queue = {"base_sha": origin.main, "head_ref": "refs/heads/gh-readonly-queue/main/pr-7-1a2b"}
    assert description({"merge_group": queue}) == "now"
    api.answers[f"/repos/acme/shop/commits/{merge}/pulls"] = [
        {"body": "merged", "merged_at": "2026-01-01", "merge_commit_sha": merge},
        {"body": "a stranger's", "merged_at": None, "merge_commit_sha": merge},
    ]
    assert description({"before": origin.main}) == "merged"


def test_compare_needs_no_remote_after_the_base_is_found(origin, api, tmp_path):
    """A sparse and partial clone of another owner, whose change moves a shallow submodule."""
    library = Repo.create(tmp_path / "library", {"version": "1"})
    origin.git("submodule", "add", "-q", library.top.as_uri(), "library")
    before = origin.commit({})
    library.commit({"version": "2"})
    origin.git("submodule", "update", "-q", "--remote")
    origin.commit({"kernel.c": kernel(1300)}, "Slower\n\nInstrbench-Accept: 50% spin")
    origin.commit({}, "Later")
    origin.git("config", "uploadpack.allowFilter", "true")
    origin.git("config", "uploadpack.allowAnySHA1InWant", "true")
    options = "--filter=blob:none", "--sparse", "--recurse-submodules", "--shallow-submodules"
    clone = checked_out(origin, "merge", *options)
    variables = {"GIT_ALLOW_PROTOCOL": "file", "GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        assert Job(clone, {"before": before}, api, only="base").status == 0
        patch.setenv("GIT_ALLOW_PROTOCOL", "none")
        job = Job(clone, {"before": before}, api)
    assert "PASSED: 1 accepted" in job.log


def test_other_actions_are_pinned_and_cannot_decide_the_job():
    steps = [step for step in ACTION["runs"]["steps"] if "uses" in step]
    assert [bool(re.search("@[0-9a-f]{40}$", step["uses"])) for step in steps] == [True] * 3
    assert all(step["continue-on-error"] for step in steps)
