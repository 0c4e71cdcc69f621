"""The one measure of how far two tensors differ, and the limits that it is held to."""

import math

import numpy as np

# Parity, by precision. The last two are about 25 times the rounding of TF32 and of bfloat16.
PARITY_TOLERANCES = {"float32": 1e-4, "tf32": 1.25e-2, "bf16": 1e-1}
AUGMENTATION_TOLERANCE = 1e-6
PORT_TOLERANCE = 1e-5
DEEP_PORT_TOLERANCE = 1e-4
# Quantising is meant to cost something. Past this root mean square error, a file no longer resembles its source.
QUANTISED_LIMIT = 0.5
_DEEP_PARAMETERS = 1_000_000
_DEEP_TENSORS = 60


def port_tolerance(parameters: int, tensors: int) -> float:
    """Return the limit for a user's model of this size. Rounding adds up over the layers of a deep network."""
    is_deep = parameters >= _DEEP_PARAMETERS or tensors >= _DEEP_TENSORS
    return DEEP_PORT_TOLERANCE if is_deep else PORT_TOLERANCE


def largest_value(values: np.ndarray) -> float:
    """Return the largest finite magnitude, or 0 if there is none."""
    return float(np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=0))


def relative_error(
    found: np.ndarray | None, expected: np.ndarray, left_out: np.ndarray | None = None, scale: float | None = None
) -> float:
    """Return the largest difference as a share of `scale`, which defaults to the largest expected value.

    It is infinite where the two cannot be compared: another shape, or a NaN or an infinity that only one has. Whole
    numbers are indices or labels, so any difference between them counts as 1. `left_out` masks what is not judged.
    """
    if found is None or found.shape != expected.shape:
        return math.inf
    scale = scale or largest_value(expected)
    if left_out is not None:
        found, expected = found[~left_out], expected[~left_out]
    if expected.dtype.kind != "f":
        return float((found != expected).any())
    finite = np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True) or not np.isfinite(found[finite]).all():
        return math.inf
    difference = float(np.abs(found[finite].astype(np.float64) - expected[finite]).max(initial=0))
    if not scale:
        return math.inf if difference else 0.0
    return difference / scale


def rms_error(found: np.ndarray, expected: np.ndarray) -> float:
    """Return the root mean square difference as a share of the expected one, over the values expected to be finite."""
    finite = np.isfinite(expected)
    return float(np.linalg.norm(found[finite] - expected[finite]) / (np.linalg.norm(expected[finite]) or 1))
