"""Finding the Python loops in a user's torch module, and running them through `scan`."""
