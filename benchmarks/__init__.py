"""The scripts behind `results/`."""
