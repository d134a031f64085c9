"""Passes: further runs that add to a result and leave its total alone."""
