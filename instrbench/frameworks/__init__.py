"""Finding benchmarks: our own suites, and those of other tools. Valgrind runs this file."""
