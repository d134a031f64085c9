"""Artifacts on disk, and other tools' formats."""
