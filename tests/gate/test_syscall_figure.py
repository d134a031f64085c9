"""Gating and showing system calls, on made-up results."""

import json

import pytest
from support import make_stats

from instrbench import Artifact, diff
from instrbench.report import render
from instrbench.results.syscalls import SystemCall


def calling(number=1, **counts):
    calls = tuple(SystemCall(name, "save", count) for name, count in counts.items())
    return make_stats(1000, number, system_calls=calls)


@pytest.mark.parametrize(
    ("base", "head", "limit", "verdict"),
    [
        (calling(), calling(fsync=1), None, "regressed"),
        (calling(write=1000), calling(write=1010), None, "unchanged"),
        (calling(write=1000), calling(write=1011), None, "regressed"),
        (calling(write=9), calling(write=1), None, "improved"),
        (calling(read=1), calling(read=2), 500, "regressed"),
        # A bare number is per run.
        (calling(10), calling(10, write=30), "syscalls=3", "unchanged"),
        (calling(10), calling(10, write=31), "syscalls=3", "regressed"),
        (calling(), calling(brk=2, mmap=1, futex=9, clock_gettime=4, poll=1), None, "unchanged"),
        # Where either side waits, neither side's reads or new threads count.
        (calling(read=2, wait4=1), calling(read=5, wait4=1), None, "unchanged"),
        (calling(read=5, poll=1), calling(read=5), None, "unchanged"),
        (calling(clone=1, futex=4), calling(clone=2, futex=4), None, "unchanged"),
        (calling(write=2, wait4=1), calling(write=5, wait4=1), None, "regressed"),
        # An old baseline has none.
        (make_stats(1000), calling(write=50), None, "unchanged"),
        (make_stats(1000), calling(write=50), "syscalls=3", "unchanged"),
    ],
)
def test_the_verdict(base, head, limit, verdict):
    assert diff({"a": base}, {"a": head}, limit)["a"].verdict == verdict


def test_the_reports():
    head = Artifact({"a": calling(4, write=12, fsync=1, brk=4)})
    result = diff({"a": calling(4, write=12)}, head)
    assert render(result).splitlines()[3:] == [
        "benchmark           base    head    delta    change    limit  verdict",
        "a (instructions)   1,000   1,000        0     0.00%       1%",
        "a (syscalls)           3    3.25    +0.25    +8.33%       1%  REGRESSED",
        "",
        "System calls per run of a",
        "    base    head  call    caller",
        "       0    0.25  fsync   save",
        "       0       1  brk     save      not gated",
        "",
        "FAILED: 1 regressed",
    ]
    (row,) = json.loads(render(result, "json"))["benchmarks"]
    assert row["syscalls"] == {"base": 3, "head": 3.25, "delta": 0.25}
    assert (row["decided_by"], row["syscall_callers"][0]["name"]) == ("syscalls", "fsync")
    (shown,) = json.loads(render(head, "json"))["benchmarks"]
    assert shown["syscalls"] == {"write": 3, "brk": 1, "fsync": 0.25}
    assert "System calls of a\n    per run  call    caller\n          3  write   save" in render(
        head
    )
    assert all("fsync  save" in render(each, "html") for each in (head, result))
