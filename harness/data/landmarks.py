"""The points of MediaPipe Holistic, and the names of the columns that hold them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

PARTS = {"face": 468, "left_hand": 21, "pose": 33, "right_hand": 21}
AXES = "xyz"
# The (left, right) numbers of the pose points that exist on both sides.
POSE_PAIRS = ((1, 4), (2, 5), (3, 6), *((left, left + 1) for left in range(7, 33, 2)))
FACE_MIDLINE = (
    *(0, 1, 2, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19),
    *(94, 151, 152, 164, 168, 175, 195, 197, 199, 200),
)
# MediaPipe numbers one half of the face and its midline first, and then the other half in the same order.
_FIRST_OF_OTHER_HALF = 248
_FIRST_HALF = [index for index in range(_FIRST_OF_OTHER_HALF) if index not in FACE_MIDLINE]
FACE_PAIRS = tuple(zip(_FIRST_HALF, range(_FIRST_OF_OTHER_HALF, PARTS["face"]), strict=True))

Point = tuple[str, int]
"""A part of the body, and the point's number within it."""
POINTS: list[Point] = [(part, index) for part, count in PARTS.items() for index in range(count)]

_COLUMN = re.compile(rf"([xyz])_({'|'.join(PARTS)})_([0-9]+)")
_POSE_PARTNERS = dict(POSE_PAIRS) | {right: left for left, right in POSE_PAIRS}
_FACE_PARTNERS = dict(FACE_PAIRS) | {right: left for left, right in FACE_PAIRS} | {at: at for at in FACE_MIDLINE}
_OTHER_HAND = {"left_hand": "right_hand", "right_hand": "left_hand"}


class Column(NamedTuple):
    """What a landmark column holds: one coordinate of one point."""

    point: Point
    axis: str


_BEFORE_ALL_LANDMARKS = Column(("", 0), "")


def column_names(points: Sequence[Point] = POINTS, axes: str = AXES) -> list[str]:
    """Return names such as `x_left_hand_0`: all the axes of the first point, then those of the next."""
    return [f"{axis}_{part}_{index}" for part, index in points for axis in axes]


def parse_column(name: str) -> Column | None:
    """Return the point and axis in a name such as `x_left_hand_0`, or None for any other name."""
    match = _COLUMN.fullmatch(name.strip().lower())
    if match is None:
        return None
    axis, part, index = match.groups()
    return Column((part, int(index)), axis)


def wide_form_order(names: Sequence[str]) -> list[int]:
    """Return the positions that put landmark columns in the order of `column_names`, after any other columns."""
    keys = [parse_column(name) or _BEFORE_ALL_LANDMARKS for name in names]
    return sorted(range(len(names)), key=keys.__getitem__)


def points_of(columns: Sequence[str]) -> list[Point]:
    """Return the points if the columns are the x, y and perhaps z of one point after another, or else no points."""
    parsed = [parse_column(name) for name in columns]
    points = list(dict.fromkeys(column.point for column in parsed if column))
    names = [name.strip().lower() for name in columns]
    if names in (column_names(points), column_names(points, "xy")):
        return points
    return []


def mirror_partner(point: Point) -> Point | None:
    """Return the same point on the other side of the body, or None for a face point that the mesh of 468 lacks.

    A point on the midline is its own partner.
    """
    part, index = point
    if part == "face":
        return (part, _FACE_PARTNERS[index]) if index in _FACE_PARTNERS else None
    if part == "pose":
        return part, _POSE_PARTNERS.get(index, index)
    return _OTHER_HAND[part], index
