"""How TensorFlow runs an arm: its backend, training step and feeding."""
