"""The action's step that runs `instrbench compare`, and writes the log and the step summary.

It leaves failing the job to the last step, so that the report is kept and the comment is written.
"""

import os
import secrets
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

REPORTS = {"html": "report.html", "markdown": "report.md", "json": "report.json"}


def compare(options: list[str]) -> tuple[int, str]:
    """Its exit status and the first line of its error. All that it prints goes to the log."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("start.py")), "compare", *options]
    # A build command's `python` is to be the one that counts.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    error = ""
    # A benchmark's name or error could otherwise be read as a command to the runner.
    pause = secrets.token_hex()
    print(f"::stop-commands::{pause}", flush=True)
    with subprocess.Popen(
        command,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            if line.lower().startswith("error: "):
                error = line[:1000]
    print(f"::{pause}::", flush=True)
    return process.returncode, error


def main() -> None:
    folder = Path(tempfile.mkdtemp(prefix="instrbench-", dir=os.environ["RUNNER_TEMP"]))
    try:
        given = shlex.split(os.environ["INPUT_ARGS"])
    except ValueError as error:
        sys.exit(f"::error::The input `args` cannot be split into words: {error}.")
    reports = [f"--also={format}={folder / name}" for format, name in REPORTS.items()]
    description = f"--description={os.environ['ACTION_DESCRIPTION']}"
    status, error = compare([os.environ["ACTION_BASE"], description, *given, *reports])

    markdown = folder / REPORTS["markdown"]
    if not markdown.exists():
        # A build's log stays out of the comment: the runner hides secrets only in its own log.
        text = f"### instrbench could not compare\n\n    {error}\nThe job's log has the rest.\n"
        markdown.write_text(text, "utf-8")
    with open(os.environ["GITHUB_STEP_SUMMARY"], "ab") as summary:
        summary.write(markdown.read_bytes())
    if status:
        print(f"::error::{markdown.read_text('utf-8').splitlines()[0].lstrip('# ')}")
    with open(os.environ["GITHUB_OUTPUT"], "a") as outputs:
        print(f"status={status}\nreports={folder}", file=outputs)


if __name__ == "__main__":
    main()
