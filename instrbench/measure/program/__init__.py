"""Counting an existing program, and running it natively. Start reading at count.py."""
