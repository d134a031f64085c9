"""Counting an existing program, and timing it. count.py is the way in."""
