"""Counting one suite in several git revisions, for `compare` and `bisect`."""
