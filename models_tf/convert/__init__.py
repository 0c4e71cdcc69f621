"""A user's own model on the Keras side: building it from a neutral graph, or looking into a hand-written one."""
