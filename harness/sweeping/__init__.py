"""`twinbench sweep`: many comparisons from one file, which can be resumed, on this machine or on a cluster."""
