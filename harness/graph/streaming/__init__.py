"""Turning a causal graph into one that takes a chunk of frames and a state. Read `rewrite.py` first."""
