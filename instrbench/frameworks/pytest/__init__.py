"""pytest's benchmarks, and the `instructions` fixture. Valgrind runs this file."""
