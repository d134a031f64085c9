"""What the commands do: run, compare, bisect and history. Nothing here prints."""
