"""Turning Timers and suites into results."""
