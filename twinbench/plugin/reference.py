"""What a plug-in's NumPy reference is written with. It stands apart because it needs autograd, and workers do not."""

from harness.workloads.reference_layers import Array, Layers, differentiated

__all__ = ["Array", "Layers", "differentiated"]
