"""The arithmetic of quantising: scales for ranges, and weights as integers."""

import numpy as np

from harness.tflite.ir import Quantisation, Tensor
from harness.tflite.quantising.calibration import Range

# 16 bits can spare some for values beyond those of the calibration data.
_INT16_HEADROOM = 1.5
_LARGEST_WEIGHT = 127
# A kernel's multiplier underflows for a channel whose weights are all next to 0.
_LEAST_WEIGHT_SCALE = 1e-6
_LARGEST_BIAS = 2**30


def quantisation_for(values: Range, dtype: str, least_scale: float = 0.0) -> Quantisation:
    """Return the finest quantisation that holds the range. TFLite's int16 kernels need a zero point of 0."""
    limits = np.iinfo(dtype)
    if dtype == "int16":
        scale = _INT16_HEADROOM * values.magnitude / limits.max
    else:
        scale = (values.high - values.low) / (limits.max - limits.min)
    scale = float(np.float32(max(scale, least_scale))) or 1 / limits.max
    return Quantisation((scale,), 0 if dtype == "int16" else round(limits.min - values.low / scale))


def as_integers(values: np.ndarray, quantisation: Quantisation, dtype: str) -> Tensor:
    """Return a constant with these values. Those outside its range saturate."""
    shape = [-1 if axis == quantisation.axis else 1 for axis in range(values.ndim)]
    scales = np.reshape(quantisation.scales, shape) if len(quantisation.scales) > 1 else quantisation.scale
    limits = np.iinfo(dtype)
    whole = np.round(values.astype(np.float64) / scales) + quantisation.zero_point
    return Tensor.constant(np.clip(whole, limits.min, limits.max), dtype, quantisation)


def weight_quantisation(weights: np.ndarray, axis: int | None) -> Quantisation:
    """Return int8 scales for each entry along the axis, or one for all."""
    others = tuple(each for each in range(weights.ndim) if each != axis)
    scales = np.abs(weights).max(others, initial=0).reshape(-1) / _LARGEST_WEIGHT
    scales = np.maximum(scales, _LEAST_WEIGHT_SCALE * (scales.max() or 1))
    return Quantisation(tuple(scales.astype(np.float32).tolist()), axis=axis or 0)


def with_room_for_bias(weights: Quantisation, bias: np.ndarray, input_scale: float) -> Quantisation:
    """Return scales that are coarser where the bias, whose scale is theirs times the input's, would overflow."""
    scales = np.maximum(weights.scales, np.abs(bias) / (input_scale * _LARGEST_BIAS))
    return Quantisation(tuple(scales.astype(np.float32).tolist()), axis=weights.axis)
