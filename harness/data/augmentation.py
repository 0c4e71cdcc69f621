"""What augmentation to apply. Each framework applies it with its own ops, from the tables made here."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harness.data import landmarks
from harness.errors import InputError, unknown_name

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

# Where each decision sits in an example's uniform draws. Channel dropout takes all from DROPOUT on.
SWAP, ANGLE, SCALE, RATE, MASK_LENGTH, MASK_START, DROPOUT = range(7)
# Resampling rates are whole 256ths, so that every compiler arrives at exactly the same positions.
RATE_UNIT = 256


class Draws(NamedTuple):
    """The random numbers of some examples: uniform in [0, 1), and standard normal in the shape of the data."""

    uniform: np.ndarray
    normal: np.ndarray


class Augmentation:
    """Augmentations such as `["swap", "noise=0.01"]` or `["all"]`, for data with these columns.

    Landmark columns are treated as points in image coordinates, and what is masked or dropped becomes NaN.
    Other columns are taken to be standardised, and become 0.
    """

    def __init__(self, wanted: Sequence[str], columns: Sequence[str]) -> None:
        self.points = _points(columns)
        self.groups = len(self.points or columns)
        self.axes = len(columns) // self.groups
        self.blank = math.nan if self.points else 0.0
        self.centre = np.array([0.5, 0.5, 0.0][: self.axes] if self.points else [0.0], np.float32)
        self.strengths = self._strengths([wanted] if isinstance(wanted, str) else wanted)
        self.uniform_count = DROPOUT + self.groups * ("channel-dropout" in self.strengths)

    def _strengths(self, wanted: Sequence[str]) -> dict[str, float]:
        defaults = DEFAULT_STRENGTHS | ({"noise": LANDMARK_NOISE} if self.points else {})
        possible = {name: value for name, value in defaults.items() if self.points or name not in _LANDMARKS_ONLY}
        chosen = dict(possible) if "all" in wanted else {}
        for name, _, text in (item.partition("=") for item in wanted if item not in ("all", "none")):
            if name not in defaults:
                raise unknown_name("augmentation", name, [*defaults, "all", "none"])
            if name not in possible:
                raise InputError(
                    f"The augmentation '{name}' needs landmark columns, such as x_left_hand_0, y_left_hand_0. "
                    f"For this data choose from: {', '.join(possible)}."
                )
            chosen[name] = _strength(name, text) if text else defaults[name]
        if "swap" in chosen:
            self.swap_order()  # refuses a one-sided layout now
        return {name: chosen[name] for name in defaults if name in chosen}

    def swap_order(self) -> np.ndarray:
        """For each point, the position of the point whose place it takes."""
        position = {point: index for index, point in enumerate(self.points)}
        for point in self.points:
            if (partner := landmarks.mirror_partner(point)) not in position:
                raise InputError(
                    f"'swap' needs both sides of the body, but {partner[0]} {partner[1]} is not among the columns. "
                    "Add it, or leave out 'swap'."
                )
        return np.array([position[landmarks.mirror_partner(point)] for point in self.points])

    def swap_runs(self) -> tuple[list[int], list[int]]:
        """The swap as runs of columns, which copy far faster than single points: their sizes, and their new order."""
        order = self.swap_order()
        sources = order[np.flatnonzero(np.diff(order, prepend=-2) != 1)]
        starts = np.sort(sources)
        return (self.axes * np.diff(starts, append=len(order))).tolist(), np.searchsorted(starts, sources).tolist()

    def mirror(self) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the offset, for each column, that turn x into 1 - x."""
        is_x = (np.arange(self.groups * self.axes) % self.axes == 0).astype(np.float32)
        return 1 - 2 * is_x, is_x

    @property
    def rate_spread(self) -> int:
        return round(self.strengths["resample"] * RATE_UNIT)

    def shared_draws(self, steps: int, shape: tuple[int, ...], seed: int) -> Draws:
        """Draws for `steps` batches of `shape`, which parity injects into both frameworks."""
        generator = np.random.default_rng(seed)
        uniform = generator.random((steps, shape[0], self.uniform_count), np.float32)
        normal_shape = shape if "noise" in self.strengths else (shape[0], 1, 1)
        return Draws(uniform, generator.standard_normal((steps, *normal_shape), np.float32))


def stream_seed(seed: int) -> int:
    """Spreads seeds far apart, so that the streams derived from neighbouring ones do not overlap."""
    return int(np.random.SeedSequence(seed).generate_state(1)[0]) // 4


def _strength(name: str, text: str) -> float:
    highest = math.pi if name == "rotate" else 1.0
    try:
        if 0 <= float(text) <= highest:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"The strength of '{name}' must be a number from 0 to {highest:.3g}, not '{text}'.")


def _points(columns: Sequence[str]) -> list[landmarks.Point]:
    """The points, if the columns are the x, y and perhaps z of one point after another; else none."""
    points = list(dict.fromkeys(parsed[0] for parsed in map(landmarks.parse_column, columns) if parsed))
    names = [name.strip().lower() for name in columns]
    return points if names in (landmarks.column_names(points), landmarks.column_names(points, "xy")) else []
