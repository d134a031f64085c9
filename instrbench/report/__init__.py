"""Turning an artifact, a diff or a history into text.

The modules here hold what all formats share. A format lives in text/ (terminals), html/ or export/
(other programs), and has a line in formats.py.
"""
