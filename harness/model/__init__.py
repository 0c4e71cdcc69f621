"""Where a model comes from, the inputs that it is tested on, and how its layers match those of another."""
