"""This machine: processes, files, the cache and git. Nothing here knows what a benchmark is."""
