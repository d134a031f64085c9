"""The action's step that finds the commit to compare with, and fetches all that `compare` reads.

Only this step has the token for git, so that no build or benchmark can read it.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from typing import Any

from api import FAILURES, call


def git(*arguments: str, input: str | None = None) -> str | None:
    """What git prints, or None if it fails."""
    done = subprocess.run(
        ["git", *arguments], input=input, stdout=subprocess.PIPE, text=True, errors="replace"
    )
    return None if done.returncode else done.stdout.strip()


def trust_workspace(folder: Path) -> Path:
    """Write settings by which git reads a checkout of another owner, as a container's root must."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "config"), "~/.gitconfig"
    own = [os.environ["GIT_CONFIG_GLOBAL"]] if "GIT_CONFIG_GLOBAL" in os.environ else home
    file = folder / "gitconfig"
    for key, value in [*(("include.path", path) for path in own), ("safe.directory", "*")]:
        git("-C", str(folder), "config", "--file", str(file), "--add", key, str(value))
    os.environ["GIT_CONFIG_GLOBAL"] = str(file)
    return file


def use_token() -> None:
    """Give git the token, unless the checkout has kept credentials of its own."""
    key = f"http.{os.environ['GITHUB_SERVER_URL']}/.extraheader"
    if os.environ["INPUT_TOKEN"] and not git("config", "--get-all", key):
        secret = b64encode(f"x-access-token:{os.environ['INPUT_TOKEN']}".encode()).decode()
        print(f"::add-mask::{secret}", flush=True)
        index = int(os.environ.get("GIT_CONFIG_COUNT", 0))
        os.environ["GIT_CONFIG_COUNT"] = str(index + 1)
        os.environ[f"GIT_CONFIG_KEY_{index}"] = key
        os.environ[f"GIT_CONFIG_VALUE_{index}"] = f"AUTHORIZATION: basic {secret}"


def commit_of(ref: str) -> str | None:
    return git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def fetch(*arguments: str, where: str = ".", input: str | None = None) -> bool:
    options = "--quiet", "--no-tags", "--recurse-submodules=no"
    return git("-C", where, "fetch", *options, *arguments, input=input) is not None


def fetched(ref: str) -> str | None:
    return commit_of(ref) or (
        commit_of("FETCH_HEAD") if fetch("--end-of-options", "origin", ref) else None
    )


def fork_from(ref: str) -> str | None:
    commit = fetched(ref)
    return commit and git("merge-base", "HEAD", commit)


def of_pull_request(request: dict[str, Any]) -> str | None:
    head = commit_of("HEAD")
    is_target = os.environ["GITHUB_EVENT_NAME"] == "pull_request_target"
    if is_target and head == os.environ["GITHUB_SHA"]:
        sys.exit(
            "::error::The target branch is checked out, not the change. Use `on: pull_request`."
        )
    if head != request["head"]["sha"] and commit_of("HEAD^2"):
        return commit_of("HEAD^")  # GitHub's trial merge of the change into its target
    return fork_from(request["base"]["sha"])


def of_push(event: dict[str, Any]) -> str | None:
    """The commit before a push. A new or a rewritten branch starts where it forked."""
    before = event.get("before", "")
    is_first = not before.strip("0")  # A row of zeros stands for no commit.
    main = event.get("repository", {}).get("default_branch")
    starts = [] if is_first else [before]
    if main and event.get("ref") != f"refs/heads/{main}" and (is_first or event.get("forced")):
        starts = [f"refs/heads/{main}"]
    forks = (fork for fork in map(fork_from, starts) if fork and fork != commit_of("HEAD"))
    return next(forks, None) or commit_of("HEAD^")


def find_base(event: dict[str, Any]) -> str | None:
    # Any commit of the change may hold an acceptance, and only the history shows which those are.
    if git("rev-parse", "--is-shallow-repository") == "true":
        fetch("--unshallow", "origin", str(commit_of("HEAD")))
    if given := os.environ["INPUT_BASE"].strip():
        return fetched(given) or fetched(given.removeprefix("origin/"))
    if "pull_request" in event:
        return of_pull_request(event["pull_request"])
    if "merge_group" in event:
        return fetched(event["merge_group"]["base_sha"])
    return of_push(event)


def fetch_contents(folder: str, commit: str) -> None:
    """Fetch what a checkout of `commit` needs: a partial clone's files, LFS and submodules."""
    where = "-C", folder
    rows = git(*where, "rev-list", "--objects", "--missing=print", "--no-walk", commit) or ""
    if missing := "".join(f"{row[1:]}\n" for row in rows.splitlines() if row.startswith("?")):
        fetch("--filter=blob:none", "--stdin", "origin", where=folder, input=missing)
    if git(*where, "grep", "-l", "filter=lfs", commit, "--", "*.gitattributes"):
        git(*where, "lfs", "fetch", "origin", commit)
    for row in (git(*where, "ls-tree", "-rz", commit) or "").split("\0"):
        # 160000 commit 1a2b...<tab>vendor/zlib
        details, _, path = row.partition("\t")
        if details.startswith("160000") and (inner := Path(folder, path)).joinpath(".git").exists():
            wanted = details.split()[2]
            if git("-C", str(inner), "rev-parse", "-q", "--verify", f"{wanted}^{{tree}}") is None:
                fetch("origin", wanted, where=str(inner))
            fetch_contents(str(inner), wanted)


def description(event: dict[str, Any], base: str) -> str:
    """The text of the change's pull requests. A job that runs again has an old event."""
    repository = f"/repos/{os.environ['GITHUB_REPOSITORY']}"
    request = event.get("pull_request", {})
    # refs/heads/gh-readonly-queue/main/pr-12-1a2b...
    queued = re.search(r"/pr-(\d+)-\w+$", event.get("merge_group", {}).get("head_ref", ""))
    with suppress(*FAILURES):
        if number := request.get("number") or (queued and queued[1]):
            return call("GET", f"{repository}/pulls/{number}")["body"] or ""
        pushed = (git("rev-list", "--first-parent", "-20", "HEAD", f"^{base}") or "").split()
        found = (
            each for sha in pushed for each in call("GET", f"{repository}/commits/{sha}/pulls")
        )
        # Anyone can open a pull request that holds a commit, but only a maintainer can merge one.
        return "\n".join(
            e["body"] or "" for e in found if e["merged_at"] and e["merge_commit_sha"] in pushed
        )
    return request.get("body") or ""


def main() -> None:
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    folder = Path(tempfile.mkdtemp(prefix="instrbench-base-", dir=os.environ["RUNNER_TEMP"]))
    settings = trust_workspace(folder)
    use_token()
    base = find_base(event)
    if base is None:
        sys.exit(
            "::error::The base was not found. Run actions/checkout first, "
            "and check the input `base` if you gave one."
        )
    for commit in (base, "HEAD"):
        fetch_contents(git("rev-parse", "--show-toplevel") or ".", commit)
    (text := folder / "description").write_text(description(event, base), "utf-8", "replace")
    with open(os.environ["GITHUB_OUTPUT"], "a") as outputs:
        print(f"commit={base}\ndescription={text}\ngitconfig={settings}", file=outputs)


if __name__ == "__main__":
    main()
