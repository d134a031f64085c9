"""What a suite imports: Timer, `benchmark` and Language.

Suites import this under Valgrind, where imports are slow, so it loads no other package.
"""

# The editions of our way of counting. docs/methods.md says how they differ.
METHODS = (1, 2)
NEWEST = METHODS[-1]

# The module-level name under which `@benchmark` lists its Timers.
DECORATED = "__instrbench_timers__"
