"""How torch runs an arm: its backend, training step and feeding."""
