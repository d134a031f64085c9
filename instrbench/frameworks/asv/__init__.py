"""The benchmarks of airspeed velocity (asv). Valgrind runs this file."""
