"""Formats for other programs and services, a module each."""
