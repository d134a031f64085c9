"""Real git repositories for the tests of `compare` and `bisect`."""

import json
import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from support import INSTALLED, run_here, without_clock

import instrbench
from instrbench.host.build import INCLUDE

GIT_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.invalid" for who in ("AUTHOR", "COMMITTER")},
}

C_SUITE = """
    from instrbench import Timer

    spin = Timer("spin();", global_setup="void spin(void);", language="c", sources=["../kernel.c"])
"""


def kernel(steps):
    return f'void spin(void) {{\n  for (int i = 0; i < {steps}; i++) __asm__ volatile("");\n}}\n'


def program_with_regions(steps, status=0):
    """A project whose program spends `steps` in one region, and a million in another."""
    main = f"""
        #include <instrbench.h>
        int main(void) {{
          INSTRBENCH_BEGIN("large");
          for (int i = 0; i < 1000000; i++) __asm__ volatile("");
          INSTRBENCH_END();
          INSTRBENCH_BEGIN("small");
          for (int i = 0; i < {steps}; i++) __asm__ volatile("");
          INSTRBENCH_END();
          return {status};
        }}
    """
    return {
        "main.c": main,
        "instrbench.toml": f"build = 'cc -O2 -I{INCLUDE} main.c -static -o tool'",
        "bench_it.py": "from instrbench import Timer\ntool = Timer.command(['./tool'])\n",
    }


@dataclass
class Repo:
    top: Path
    python: str = sys.executable
    program = "-m", "instrbench"

    @classmethod
    def create(cls, top, files=None):
        top.mkdir(parents=True)
        repo = cls(top)
        repo.git("init", "-q", "-b", "main")
        repo.commit(files or {"kernel.c": kernel(1000), "benchmarks/bench_c.py": C_SUITE}, "Start")
        return repo

    def git(self, *args):
        command = ["git", "-c", "protocol.file.allow=always", *map(str, args)]
        env = os.environ | GIT_VARIABLES
        return subprocess.check_output(command, cwd=self.top, env=env, text=True).strip()

    def follow(self, message, start):
        """Run the command that a message gives in backticks, and that begins with `start`."""
        command = re.search(f"`({re.escape(start)}[^`]*)`", message)
        assert command, message
        env = os.environ | GIT_VARIABLES
        subprocess.run(command[1], shell=True, cwd=self.top, env=env, check=True)

    def write(self, files):
        for name, text in files.items():
            (self.top / name).parent.mkdir(parents=True, exist_ok=True)
            (self.top / name).write_text(textwrap.dedent(text))

    def commit(self, files, subject="Edit"):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def state(self):
        """Every file, git's own too, with its content and time."""
        files = (path for path in self.top.rglob("*") if ".venv" not in path.parts)
        return {p: p.is_file() and (p.read_bytes(), p.stat().st_mtime_ns) for p in files}

    def start(self, *args, cwd=".", **variables):
        return subprocess.Popen(
            [self.python, "-B", "-P", *self.program, *without_clock(args)],
            cwd=self.top / cwd,
            env=os.environ | GIT_VARIABLES | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *args, **options):
        """Run instrbench, which must leave the repository as it was, and print no traceback."""
        before = self.state()
        process = self._run(*args, **options)
        assert "Traceback" not in process.err, process.err
        assert self.state() == before
        return process

    def _run(self, *args, **options):
        with self.start(*args, **options) as process:
            process.out, process.err = process.communicate()
        return process

    def rows(self, *args, status, **options):
        """The benchmarks of the JSON report, by name."""
        done = self.run(*args, "--format", "json", **options)
        assert done.returncode == status, done.err + done.out
        return {row["name"]: row for row in json.loads(done.out)["benchmarks"]}

    def add_environment(self):
        """Use a new virtual environment in the tree, and return its site-packages."""
        folder = self.top / ".venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        (folder / ".gitignore").write_text("*\n")
        self.python = str(folder / "bin" / "python")
        site = next(folder.glob("lib/*/site-packages"))
        ours = Path(instrbench.__file__).parent.parent
        (site / "instrbench.pth").write_text(f"{INSTALLED}{ours}\n")
        return site


class QuickRepo(Repo):
    """Runs instrbench in this process, unless it needs another interpreter or import path."""

    def _run(self, *args, cwd=".", **variables):
        if self.python != sys.executable or "PYTHONPATH" in variables:
            return super()._run(*args, cwd=cwd, **variables)
        done = run_here(self.top / cwd, *args, **GIT_VARIABLES | variables)
        done.out, done.err = done.stdout, done.stderr
        return done
