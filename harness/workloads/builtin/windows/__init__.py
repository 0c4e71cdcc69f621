"""The windowed pipeline."""
