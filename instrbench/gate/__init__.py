"""Limits, matching, verdicts and growth: each computed once, for every report."""

import sys

from instrbench.gate.explain import culprits, functions

# Diffs that were pickled by version 0.1.0 name these modules.
sys.modules.update({f"{__name__}.culprits": culprits, f"{__name__}.functions": functions})
