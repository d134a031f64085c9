"""Running an existing program under Callgrind. measure/command.py is the way in."""
