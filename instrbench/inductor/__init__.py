"""torch.compile support. Nothing outside this package imports torch."""
