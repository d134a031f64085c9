"""From a benchmark to its results. run.py is the loop, and each kind of code has a folder."""
