"""Recurrent loops in TensorFlow: `scan`, and the code that runs its step."""
