"""The action's step that keeps one comment on the pull request up to date. It never fails a job."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote

from api import FAILURES, call

LONGEST_COMMENT = 65_536
PAGE = 100


def own_comments(path: str) -> Iterator[dict[str, Any]]:
    """Anyone could write a comment with our marker, and so own the one that shows the verdict."""
    login = None
    with suppress(HTTPError):  # A workflow's own token belongs to a bot, and may not ask this.
        login = call("GET", "/user")["login"]
    for page in itertools.count(1):
        comments = call("GET", f"{path}?per_page={PAGE}&page={page}")
        for comment in comments:
            author = comment["user"] or {}
            if author.get("login") == login if login else author.get("type") == "Bot":
                yield comment
        if len(comments) < PAGE:
            return


def has_news(report: Path) -> bool:
    """Whether a report is worth a new comment. There is no JSON if `compare` could not run."""
    if not report.exists():
        return True
    found = json.loads(report.read_bytes())
    quiet = (row["verdict"] in ("unchanged", "untouched") for row in found["benchmarks"])
    return not (found["passed"] and all(quiet))


def publish(number: int, report: str, may_be_new: bool) -> None:
    issues = f"/repos/{os.environ['GITHUB_REPOSITORY']}/issues"
    marker = f"<!-- instrbench {quote(os.environ['INPUT_NAME'])} -->\n"
    body = (marker + report)[:LONGEST_COMMENT]
    for comment in own_comments(f"{issues}/{number}/comments"):
        if comment["body"].startswith(marker):
            call("PATCH", f"{issues}/comments/{comment['id']}", body)
            return
    if may_be_new:
        call("POST", f"{issues}/{number}/comments", body)


def main() -> None:
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if "pull_request" not in event:
        print("This is no pull request, so there is nothing to comment on.")
        return
    folder = Path(os.environ["ACTION_REPORTS"])
    report = (folder / "report.md").read_text("utf-8")
    try:
        publish(event["pull_request"]["number"], report, has_news(folder / "report.json"))
    except FAILURES as error:
        # A ValueError's message could quote the token.
        cause = error if isinstance(error, OSError) else type(error).__name__
        print(
            f"::warning::The comment was not written ({cause}). It needs the permission "
            "`pull-requests: write`, which a fork's pull request never has. The report is in the "
            "job's summary."
        )


if __name__ == "__main__":
    main()
