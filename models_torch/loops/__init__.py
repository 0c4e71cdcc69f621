"""Recurrent loops in torch: `scan`, `accelerate`, and the code that runs a recorded step."""
