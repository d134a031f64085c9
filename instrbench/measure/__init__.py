"""From a benchmark to its results. run.py is the loop, and each kind of target has a folder."""

import sys

from instrbench.define import language, timer

# Timers that were pickled by version 0.1.0 name these modules.
sys.modules.update({f"{__name__}.timer": timer, f"{__name__}.language": language})
