"""Turning an artifact, a diff or a history into a report.

formats.py lists the formats: text.py for terminals, html/ for browsers and export/ for other
programs. The other modules hold the tables and sentences that the formats share.
"""
