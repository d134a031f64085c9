"""A started Valgrind that forks once per benchmark, for Python and compiled statements alike."""
