"""Users' own models: the neutral graph of a torch model, and moving weights between hand-written ones."""
