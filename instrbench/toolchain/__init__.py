"""Compilers, builds, the cache of what they made, and reading a binary."""
