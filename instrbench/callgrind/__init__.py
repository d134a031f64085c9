"""Reading profiles, starting Valgrind and explaining its failures."""

import sys

from instrbench.callgrind.reader import line_table

# Results that were pickled by version 0.1.0 name this module.
sys.modules[f"{__name__}.line_table"] = line_table
