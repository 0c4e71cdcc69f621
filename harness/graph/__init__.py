"""The framework-free form of a model, and the passes that rewrite it."""
