"""Counts, artifacts, baselines and the profile reader. Nothing here needs Valgrind."""
