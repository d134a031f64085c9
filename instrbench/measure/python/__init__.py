"""Counting Python statements and callables."""
