"""The action's step that finds the commit to compare with, and fetches it if the clone lacks it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def git(*arguments: str) -> str | None:
    """What git prints, or None if it fails."""
    done = subprocess.run(["git", *arguments], stdout=subprocess.PIPE, text=True, check=False)
    return None if done.returncode else done.stdout.strip()


def commit_of(ref: str) -> str | None:
    return git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def is_shallow() -> bool:
    return git("rev-parse", "--is-shallow-repository") == "true"


def fetched(ref: str) -> str | None:
    if commit := commit_of(ref):
        return commit
    depth = ["--depth=1"] if is_shallow() else []
    if git("fetch", "--quiet", "--no-tags", *depth, "--end-of-options", "origin", ref) is None:
        return None
    return commit_of("FETCH_HEAD")


def parents() -> list[str]:
    """From the commit itself, since a shallow clone hides them from `HEAD^`."""
    header = (git("cat-file", "commit", "HEAD") or "").partition("\n\n")[0]
    return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]


def of_pull_request(request: dict[str, Any]) -> str | None:
    head, target = commit_of("HEAD"), request["base"]["sha"]
    if (
        os.environ["GITHUB_EVENT_NAME"] == "pull_request_target"
        and head == os.environ["GITHUB_SHA"]
    ):
        sys.exit(
            "::error::The target branch is checked out, not the change. Use `on: pull_request`."
        )
    if head != request["head"]["sha"] and len(parents()) == 2:
        return fetched(parents()[0])  # GitHub's trial merge of the change into its target
    if is_shallow():
        git("fetch", "--quiet", "--no-tags", "--unshallow", "origin", str(head))
    git("fetch", "--quiet", "--no-tags", "origin", target)
    return git("merge-base", "HEAD", target)


def find_base(event: dict[str, Any]) -> str | None:
    if given := os.environ["INPUT_BASE"].strip():
        return fetched(given) or fetched(given.removeprefix("origin/"))
    if "pull_request" in event:
        return of_pull_request(event["pull_request"])
    if "merge_group" in event:
        return fetched(event["merge_group"]["base_sha"])
    # Before a branch's first push there is only a row of zeros.
    earlier = [sha for sha in (event.get("before", ""), *parents()[:1]) if sha.strip("0")]
    return next(filter(None, map(fetched, earlier)), None)


def main() -> None:
    base = find_base(json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes()))
    if base is None:
        sys.exit(
            "::error::The base was not found. Run actions/checkout first, with `fetch-depth: 0`, "
            "and check the input `base` if you gave one."
        )
    with open(os.environ["GITHUB_OUTPUT"], "a") as outputs:
        print(f"commit={base}", file=outputs)


if __name__ == "__main__":
    main()
