"""What runs inside Valgrind. It imports nothing but the standard library, and little of that."""
