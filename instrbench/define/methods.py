"""The editions of our way of counting. Counts of two methods differ, so a baseline keeps its own.

1. Copying counts once per byte, large Python blocks come from the fresh heap, cyclic garbage is
   never freed, and only the counted run is looked at.
2. Corrects those. docs/methods.md has the reasons.
"""

METHODS = (1, 2)
NEWEST = METHODS[-1]
