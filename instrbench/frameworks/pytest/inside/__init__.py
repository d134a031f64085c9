"""The half that runs inside the worker, with a pytest of its own."""
