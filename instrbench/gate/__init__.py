"""Limits, matching, verdicts and growth: each computed once, for every report."""
