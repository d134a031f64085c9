"""One module per command: options in, a library call, a report out."""
