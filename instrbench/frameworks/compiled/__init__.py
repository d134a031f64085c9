"""Counting the benchmarks of a C++ or Rust binary, unmodified, each in a process of its own.

worker/preload/loops.c answers the framework's readings of the clock from a script, which fixes the
iterations of its loops. Each framework has a `Harness`, which writes its scripts. harness.py plays
them, and counting.py makes the results. finding.py and cargo.py find the benchmarks.
"""
