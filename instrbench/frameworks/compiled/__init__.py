"""Counting another tool's benchmark binary, unmodified: Google Benchmark, criterion or libtest.

Callgrind cuts its counts at the functions with which the tool starts and stops its own clock.
`recording` keeps those cuts in order with what the binary prints. A `Harness` says from the two
which cuts belong to which name. `counting` runs the binary and reads the costs.
"""
