"""Counting the benchmarks of a C++ or Rust binary, unmodified, each in a process of its own.

worker/preload/loops.c answers the framework's readings of the clock from a script, which fixes the
iterations of its loops. A `Harness` writes the scripts for one framework, `running` plays them,
and `counting` makes the results. `finding` and `cargo` find the benchmarks.
"""
