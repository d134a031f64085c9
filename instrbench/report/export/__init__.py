"""Formats for other programs and services."""
