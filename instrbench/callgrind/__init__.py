"""Reading profiles, starting Valgrind and explaining its failures."""
