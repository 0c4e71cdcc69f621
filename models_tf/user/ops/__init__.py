"""The table of ops. Each function takes the builder and an ATen op's arguments; see `builder.op`."""

from models_tf.user.ops import (
    activations,
    arithmetic,
    attention,
    convolution,
    creation,
    indexing,
    linear,
    norms,
    pooling,
    recurrent,
    reductions,
    shapes,
)

__all__ = [
    "activations",
    "arithmetic",
    "attention",
    "convolution",
    "creation",
    "indexing",
    "linear",
    "norms",
    "pooling",
    "recurrent",
    "reductions",
    "shapes",
]
