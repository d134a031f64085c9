"""Why a count changed: the functions, lines and known causes behind a delta."""
