import subprocess
import sys

import pytest

from instrbench.host.processes import Deadline, Guarded, TimedOut, cpu_quotas, leaving_no_valgrinds


def sleeper(*words):
    """It has printed by the time it is returned, so its command line is its own."""
    code = "import time; print(flush=True); time.sleep(60)"
    process = subprocess.Popen([sys.executable, "-S", "-c", code, *words], stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


def test_only_callgrinds_are_killed_by_their_command_line(tmp_path):
    option = f"--callgrind-out-file={tmp_path}/profile"
    with sleeper(option) as bystander, sleeper("--tool=callgrind", option) as valgrind:
        with leaving_no_valgrinds(tmp_path):
            pass
        assert (valgrind.wait(10), bystander.poll()) == (-9, None)
        bystander.kill()


def test_waiting_gives_the_status_and_the_end_of_the_output():
    with Guarded(["/bin/sh", "-c", "seq 100000 >&2; exit 3"], env={}) as process:
        status, printed = process.wait()
    assert (status, printed.split()[-1], len(printed) < 10_000) == (3, "100000", True)


def test_waiting_ends_at_the_deadline():
    with Guarded(["/bin/sleep", "60"], env={}) as process, pytest.raises(TimedOut):
        process.wait(Deadline(0.05))


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, [1]),
        (
            "3:cpu:/docker/1f",
            {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"},
            [3],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        ("0::/", {}, []),
    ],
)
def test_a_containers_quota_is_read_in_whole_cores(tmp_path, groups, files, quotas):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(cpu_quotas(tmp_path)) == quotas
