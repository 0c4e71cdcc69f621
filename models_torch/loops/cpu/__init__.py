"""The fused kernel on a CPU: a step's whole loop, generated for Numba, with one sequence in each lane of a vector."""
