"""What a suite imports: Timer, `benchmark` and Language.

Suites import this under Valgrind, where imports are slow, so it loads no other package.
"""
