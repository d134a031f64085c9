import queue
import re

import pytest

from instrbench.host import messages


@pytest.mark.parametrize(
    ("is_terminal", "expected"),
    [
        (True, r"\x1b7 counting a\\nb, \d+ s\x1b\[K\x1b8"),
        (False, r"instrbench is still counting a\\nb, after \d+ s\n"),
    ],
)
def test_slow_work_says_what_it_is_doing(monkeypatch, is_terminal, expected):
    monkeypatch.setattr(messages, "_ON_A_TERMINAL", 0.001)
    monkeypatch.setattr(messages, "_IN_A_LOG", 0.001)
    written = queue.Queue()
    with messages.progress(written.put, is_terminal) as activity:
        activity("counting a\nb")
        assert re.fullmatch(expected, written.get(timeout=10))
