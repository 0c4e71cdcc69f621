"""Comparing tensors, and finding the layer at which two models part."""

import math

import numpy as np

from harness.workloads.contract import LayerInputs


def relative_error(
    found: np.ndarray | None, expected: np.ndarray, left_out: np.ndarray | None = None, scale: float | None = None
) -> float:
    """The largest difference, as a share of the largest expected value. NaN matches NaN and nothing else."""
    if found is None or found.shape != expected.shape:
        return math.inf
    kept = np.ones(expected.shape, bool) if left_out is None else ~left_out
    present = kept & ~np.isnan(expected)
    if (np.isnan(found) != np.isnan(expected))[kept].any() or not np.isfinite(found[present]).all():
        return math.inf
    difference = float(np.abs(found[present].astype(np.float64) - expected[present]).max(initial=0))
    scale = scale or float(np.abs(expected[~np.isnan(expected)]).max(initial=0))
    return difference / scale if 0 < scale < math.inf else math.inf if difference else 0.0


def first_differing_layer(found: LayerInputs, expected: LayerInputs, tolerance: float) -> str | None:
    """Layers are compared by their inputs, which do not depend on whether a framework fuses the activation.

    So the first wrong input points at the layer before it. None if every input is right.
    """
    calls: dict[str, list[np.ndarray]] = {}
    for layer, inputs in found:
        calls.setdefault(layer, []).append(inputs)
    previous = "the input stage"
    for layer, inputs in expected:
        if calls.get(layer) and relative_error(calls[layer].pop(0), inputs) > tolerance:
            return previous
        previous = layer
    return None
