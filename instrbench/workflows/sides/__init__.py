"""Making a git revision ready to count, and checking that it ran its own code."""
