"""The precisions that both frameworks offer alike. Weights, Adam and the loss are float32 in all of them."""

from typing import NamedTuple


class Precision(NamedTuple):
    tolerance: float
    """Parity's limit, as a share of a tensor's largest value."""
    noise_share: float
    """Adam moves every weight about equally far however small its gradient. Below this share of its tensor's largest
    gradient, the direction of that move is partly rounding."""


PRECISIONS = {"float32": Precision(1e-4, 1e-4), "tf32": Precision(2e-2, 5e-2), "bf16": Precision(1e-1, 0.25)}
