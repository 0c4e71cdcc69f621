"""The choice of augmentations and their strengths.

Nothing is augmented here: each framework's `Augmenter` does that with its own ops, from the tables that `Augmentation`
makes.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from harness.data import landmarks
from harness.errors import InputError, listed, unknown_name

# In the order in which they are applied.
DEFAULT_STRENGTHS = {
    "swap": 0.5,
    "rotate": 0.25,
    "scale": 0.2,
    "resample": 0.25,
    "noise": 0.05,
    "time-mask": 0.2,
    "channel-dropout": 0.1,
}
LANDMARK_NOISE = 0.005
_LANDMARKS_ONLY = ("swap", "rotate")

# Which of an example's uniform draws decides what. Channel dropout takes all the draws from DROPOUT on.
SWAP, ANGLE, SCALE, RATE, MASK_LENGTH, MASK_START, DROPOUT = range(7)
# Resampling rates are whole 256ths, so that every compiler arrives at exactly the same positions.
RATE_UNIT = 256
_MASK_UNIT = 10**9


class Draws(NamedTuple):
    """The random numbers of some examples: uniform in [0, 1), and standard normal in the shape of the data."""

    uniform: np.ndarray
    normal: np.ndarray


class Augmentation:
    """A choice of augmentations for data with certain columns. Pass it to an `Augmenter` or an `AugmentationLayer`.

    Args:
        wanted: Names, each with an optional strength, such as `["swap", "noise=0.01"]`. `"all"` chooses all that suit
            the data. In whatever order they are named, they are applied in this one:

            - `swap`, for landmarks: with this chance, exchange left and right, in the hands, the pose and the face.
            - `rotate`, for landmarks: turn about the image centre by up to this many radians.
            - `scale`: scale by up to this share either way.
            - `resample`: play up to this share faster or slower, at the same length.
            - `noise`: add normal noise of this standard deviation.
            - `time-mask`: blank one stretch of up to this share of the window.
            - `channel-dropout`: blank each channel or point with this chance.
        columns: The data's column names. Landmark columns (`x_left_hand_0`, `y_left_hand_0`, ...) are treated as points
            in image coordinates, and are blanked with NaN. Other columns are taken to be standardised, and are blanked
            with 0.
    """

    def __init__(self, wanted: Sequence[str], columns: Sequence[str]) -> None:
        self.columns = list(columns)
        self.points = landmarks.points_of(columns)
        # A group is the columns that are dropped together: the axes of one point, or else a single channel.
        if self.points:
            self.groups = len(self.points)
            self.axes = len(columns) // self.groups
            self.blank = math.nan
            self.centre = np.array([0.5, 0.5, 0.0][: self.axes], np.float32)
        else:
            self.groups = len(columns)
            self.axes = 1
            self.blank = 0.0
            self.centre = np.array([0.0], np.float32)
        self.strengths = self._chosen_strengths([wanted] if isinstance(wanted, str) else wanted)
        self.uniform_count = DROPOUT
        if "channel-dropout" in self.strengths:
            self.uniform_count += self.groups
        if "swap" in self.strengths and (lone := self._face_points_without_partners()):
            warnings.warn(
                f"'swap' mirrors the face points {listed(lone)} but leaves them in their places, since their partners "
                "on the other side of the face are not among the columns. Add those, or leave these out.",
                stacklevel=2,
            )

    @property
    def wanted(self) -> list[str]:
        """The chosen augmentations with their strengths, in the form that makes this choice again."""
        return [f"{name}={strength!r}" for name, strength in self.strengths.items()]

    def _chosen_strengths(self, wanted: Sequence[str]) -> dict[str, float]:
        """Return the strength of each wanted augmentation, in the order in which they are applied."""
        if self.points:
            possible = DEFAULT_STRENGTHS | {"noise": LANDMARK_NOISE}
        else:
            possible = {name: value for name, value in DEFAULT_STRENGTHS.items() if name not in _LANDMARKS_ONLY}
        chosen = dict(possible) if "all" in wanted else {}
        for item in wanted:
            if item in ("all", "none"):
                continue
            name, _, text = item.partition("=")
            if name not in DEFAULT_STRENGTHS:
                raise unknown_name("augmentation", name, [*DEFAULT_STRENGTHS, "all", "none"])
            if name not in possible:
                raise InputError(
                    f"The augmentation '{name}' needs landmark columns, such as x_left_hand_0, y_left_hand_0. "
                    f"For this data choose from: {', '.join(possible)}."
                )
            chosen[name] = _parse_strength(name, text) if text else possible[name]
        if "swap" in chosen:
            self.swap_order()  # raises now, and not in a worker, if one side of the body is absent
        return {name: chosen[name] for name in DEFAULT_STRENGTHS if name in chosen}

    def check_batch(self, shape: tuple[int | None, ...]) -> None:
        """Raise unless a batch of this shape has these columns."""
        if len(shape) != 3 or shape[-1] != len(self.columns):
            raise InputError(
                f"The augmentation is for batches of (batch, time, {len(self.columns)}), but this one is {shape}. "
                "Make it with the data's own columns, and put it before any layer that changes the axes."
            )

    def swap_order(self) -> np.ndarray:
        """Return, for each point, the position of its partner on the other side of the body."""
        position = {point: index for index, point in enumerate(self.points)}
        order = []
        for point in self.points:
            partner = landmarks.mirror_partner(point)
            if partner is not None and partner in position:
                order.append(position[partner])
            elif partner is None or point[0] == "face":
                order.append(position[point])
            else:
                raise InputError(
                    f"'swap' needs both sides of the body, but {partner[0]} {partner[1]} is not among the columns. "
                    "Add it, or leave out 'swap'."
                )
        return np.array(order)

    def _face_points_without_partners(self) -> list[int]:
        present = set(self.points)
        return [point[1] for point in self.points if landmarks.mirror_partner(point) not in present]

    def swap_runs(self) -> tuple[list[int], list[int]]:
        """Return the swap as runs of neighbouring columns: the size of each run, and their new order.

        Whole runs are far faster to copy than single points.
        """
        order = self.swap_order()
        begins_run = np.diff(order, prepend=-2) != 1
        swapped_starts = order[begins_run]
        starts = np.sort(swapped_starts)
        sizes = self.axes * np.diff(starts, append=len(order))
        return sizes.tolist(), np.searchsorted(starts, swapped_starts).tolist()

    def mirror(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a factor and an offset for each column, which turn x into 1 - x and keep y and z."""
        is_x = (np.arange(self.groups * self.axes) % self.axes == 0).astype(np.float32)
        return 1 - 2 * is_x, is_x

    @property
    def rate_spread(self) -> int:
        """How far the resampling rate may be from 1, in 256ths."""
        return round(self.strengths["resample"] * RATE_UNIT)

    def longest_mask(self, frames: Any) -> Any:
        """Return how many of so many frames `time-mask` may blank. In whole numbers, every compiler agrees on it."""
        return frames * round(self.strengths["time-mask"] * _MASK_UNIT) // _MASK_UNIT

    def shared_draws(self, steps: int, shape: tuple[int, ...], seed: int) -> Draws:
        """Return random numbers for `steps` batches of `shape`.

        The frameworks' generators differ, so parity gives these to both.
        """
        generator = np.random.default_rng(seed)
        uniform = generator.random((steps, shape[0], self.uniform_count), np.float32)
        normal_shape = shape if "noise" in self.strengths else (shape[0], 1, 1)
        return Draws(uniform, generator.standard_normal((steps, *normal_shape), np.float32))


def stream_seed(seed: int) -> int:
    """Return a seed derived from `seed`, and far from those derived from its neighbours.

    The augmenters add small offsets to it, so neighbouring seeds would otherwise share random streams.
    """
    return int(np.random.SeedSequence(seed).generate_state(1)[0]) // 4


def _parse_strength(name: str, text: str) -> float:
    highest = math.pi if name == "rotate" else 1.0
    try:
        if 0 <= float(text) <= highest:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"The strength of '{name}' must be a number from 0 to {highest:.3g}, not '{text}'.")
