"""The doctor's checks of torch models and pipelines."""
