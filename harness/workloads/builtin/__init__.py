"""The workloads that come with twinbench, one folder for each."""
