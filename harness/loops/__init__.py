"""The framework-free half of `scan`: a loop's step as a small program, its backward pass, and its run in chunks."""
