"""What a suite imports: Timer, `benchmark` and Language.

Suites import this under Valgrind, where imports are slow, so it loads no other package.
"""

# The editions of our way of counting. docs/methods.md says how they differ.
METHODS = (1, 2)
NEWEST = METHODS[-1]

# The Timers that `@benchmark` has made. The worker's loader moves them to the module that it was
# importing, under the name DECORATED: also when a helper of another module made them.
decorated: list[object] = []
DECORATED = "__instrbench_timers__"
