"""Compilers, builds, and the cache of what they made."""
