"""The doctor's experiments in torch."""
