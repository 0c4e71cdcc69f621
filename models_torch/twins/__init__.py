"""The built-in models and pipelines, written by hand in torch."""
