"""The doctor's experiments in TensorFlow."""
