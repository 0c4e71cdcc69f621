"""The workload `dense-ae`: its description, its NumPy reference, and a twin in each framework."""
