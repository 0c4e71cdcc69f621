"""Training to a checkpoint that both frameworks read, and using the FRAE as a codec."""
