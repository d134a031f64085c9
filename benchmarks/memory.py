"""What `--memory` adds to a suite's time, and what the tracker itself holds."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from speed import C_SUITE, median, row, suite, timed

from instrbench.measure.memory import WHOLE, read_records
from instrbench.measure.memory.tracker import tracker_variable

# Little else than allocating, which is the worst case.
ALLOCATING = """
from instrbench import Timer

strings = Timer("[str(i) for i in range(200_000)]")
dicts = Timer("[{{'id': i, 'tags': [i]}} for i in range(100_000)]")
tree = Timer(
    "std::map<int, std::string> m; for (int i = 0; i < 100000; i++) m[i].assign(40, 'x'); keep(m);",
    language="c++",
)
"""
CHURN = """
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
    void *volatile live[100] = {0};
    for (long i = atol(argv[1]); i--;) {
        free(live[i % 100]);
        live[i % 100] = malloc(16 + i % 1000);
    }
    char status[4096];
    return write(1, status, read(open("/proc/self/status", O_RDONLY), status, sizeof status)) < 0;
}
"""


def overhead(folder):
    shutil.copytree(Path(__file__).with_name("workloads"), folder / "workloads")
    suites = {
        "50 small Python benchmarks": lambda: suite(folder, 50),
        "50 small C benchmarks": lambda: suite(folder, 50, text=C_SUITE),
        "benchmarks/workloads": lambda: [*suite(folder, 1)[:4], "workloads", "-o", "out"],
        "3 benchmarks that only allocate": lambda: suite(folder, 3, text=ALLOCATING),
    }
    for work, write in suites.items():
        command = write()
        timed([*command, "--memory"], folder)
        plain, tracked = median(command, folder), median([*command, "--memory"], folder)
        figure = f"{tracked / plain - 1:+.0%} ({tracked:.1f} s against {plain:.1f} s)"
        yield row(f"`--memory` on {work}", figure)


def churn(folder, blocks):
    """The peak resident megabytes and the seconds of a tracked run that frees what it allocates."""
    records = Path(tempfile.mkdtemp(dir=folder))
    environment = tracker_variable({}) | {"INSTRBENCH_MEMORY": str(records)}
    started = time.perf_counter()
    # Only a program's own /proc entry is free of the size of the Python that started it.
    status = subprocess.check_output([folder / "churn", str(blocks)], env=environment, text=True)
    seconds = time.perf_counter() - started
    [record] = read_records(records)
    if sum(tally.allocations for tally in record.scopes[WHOLE].tallies) != blocks:
        raise RuntimeError("The tracker did not see every allocation")
    return int(status.split("VmHWM:")[1].split()[0]) / 1024, seconds


def footprint(folder):
    (folder / "churn.c").write_text(CHURN)
    subprocess.run(["cc", "-O2", "churn.c", "-o", "churn"], cwd=folder, check=True)
    (few, _), (many, seconds) = churn(folder, 10_000), churn(folder, 10_000_000)
    figure = f"{many:.1f} MB against {few:.1f} MB, in {seconds:.1f} s"
    yield row("ten million freed allocations against 10,000", figure)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        return [each for part in (overhead, footprint) for each in part(Path(folder))]
