"""Many comparisons from one file, resumable, here or on a cluster."""
