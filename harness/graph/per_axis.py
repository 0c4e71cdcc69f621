"""The settings of a convolution or a pool, which torch takes for each axis or for all at once."""

from collections.abc import Sequence


def per_axis(values: int | Sequence[int], axes: int) -> list[int]:
    """Return a setting with one number for each axis. torch also takes one number for all."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * axes if len(listed) == 1 else listed
