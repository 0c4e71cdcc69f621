"""Writing a graph as the source of a torch model. `source.py` puts the file together."""
