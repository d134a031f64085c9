"""GitHub's REST API, for the action's steps."""

import json
import os
from http.client import HTTPException
from typing import Any
from urllib.request import Request, urlopen

FAILURES = OSError, ValueError, HTTPException


def call(method: str, path: str, body: str | None = None) -> Any:
    request = Request(
        os.environ["GITHUB_API_URL"] + path,
        None if body is None else json.dumps({"body": body}).encode(),
        {"Accept": "application/vnd.github+json", "Content-Type": "application/json"},
        method=method,
    )
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['INPUT_TOKEN']}")
    with urlopen(request, timeout=60) as response:
        return json.load(response)
