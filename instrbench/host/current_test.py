"""The pytest test that this process is running, if any. The plugin keeps it up to date.

A Timer that a test counts by itself has no fixture to tell it. Every run of pytest imports this.
"""

from typing import Any

item: Any = None
