"""The NumPy reference for augmentation. It takes one example at a time, to be easy to read."""

import numpy as np

from harness.data import augmentation as slots
from harness.data.augmentation import RATE_UNIT, Augmentation


def augmented(spec: Augmentation, x: np.ndarray, uniform: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return the batch `x` augmented with these random draws, in float64.

    The random choices are still made in float32, like the draws themselves, so that they fall as the frameworks' do.
    """
    return np.stack([_augmented_example(spec, *parts) for parts in zip(x, uniform, normal, strict=False)])


def _augmented_example(spec: Augmentation, x: np.ndarray, uniform: np.ndarray, normal: np.ndarray) -> np.ndarray:
    frames = len(x)
    strength = spec.strengths
    points = x.astype(np.float64).reshape(frames, spec.groups, spec.axes)
    signed = 2 * uniform.astype(np.float64) - 1
    if "swap" in strength and uniform[slots.SWAP] < np.float32(strength["swap"]):
        points = points[:, spec.swap_order()]
        points[..., 0] = 1 - points[..., 0]
    if "rotate" in strength:
        angle = strength["rotate"] * signed[slots.ANGLE]
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        points[..., :2] = (points[..., :2] - 0.5) @ turn + 0.5
    if "scale" in strength:
        points = (points - spec.centre) * (1 + strength["scale"] * signed[slots.SCALE]) + spec.centre
    if "resample" in strength:
        rate = RATE_UNIT - spec.rate_spread + _random_integer(uniform[slots.RATE], 2 * spec.rate_spread + 1)
        points = _resampled(points, rate / RATE_UNIT)
    if "noise" in strength:
        points = points + strength["noise"] * normal.reshape(points.shape)
    if "time-mask" in strength:
        length = _random_integer(uniform[slots.MASK_LENGTH], spec.longest_mask(frames) + 1)
        start = _random_integer(uniform[slots.MASK_START], frames - length + 1)
        points[start : start + length] = spec.blank
    if "channel-dropout" in strength:
        points[:, uniform[slots.DROPOUT :] < np.float32(strength["channel-dropout"])] = spec.blank
    return points.reshape(frames, -1)


def _random_integer(draw: np.float32, count: int) -> int:
    """Turn a uniform draw in [0, 1) into a whole number below `count`."""
    return int(draw * np.float32(count))


def _resampled(points: np.ndarray, rate: float) -> np.ndarray:
    """Return the clip played at this rate, by linear interpolation. Past its end, the last frame is held.

    Beside an undetected point, the nearer frame is taken.
    """
    positions = np.minimum(np.arange(len(points)) * rate, len(points) - 1)
    before = points[np.floor(positions).astype(int)]
    after = points[np.ceil(positions).astype(int)]
    share = (positions % 1)[:, None, None]
    blend = before + share * (after - before)
    return np.where(np.isnan(blend), np.where(share < 0.5, before, after), blend)
