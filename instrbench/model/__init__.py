"""Counts, symbols and environments: data only, no I/O."""
