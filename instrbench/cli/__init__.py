"""The commands: options in, a library call, a report out. main.py lists them."""
