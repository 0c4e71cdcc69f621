"""MediaPipe Holistic's points, and the columns that hold them."""

import re
from collections.abc import Sequence

PARTS = {"face": 468, "left_hand": 21, "pose": 33, "right_hand": 21}
AXES = "xyz"
POSE_PAIRS = ((1, 4), (2, 5), (3, 6), *((left, left + 1) for left in range(7, 33, 2)))

Point = tuple[str, int]
POINTS: list[Point] = [(part, index) for part, count in PARTS.items() for index in range(count)]

_COLUMN = re.compile(rf"([xyz])_({'|'.join(PARTS)})_([0-9]+)")
_PARTNERS = {**dict(POSE_PAIRS), **{right: left for left, right in POSE_PAIRS}}


def column_names(points: Sequence[Point] = POINTS, axes: str = AXES) -> list[str]:
    return [f"{axis}_{part}_{index}" for part, index in points for axis in axes]


def parse_column(name: str) -> tuple[Point, str] | None:
    match = _COLUMN.fullmatch(name.strip().lower())
    return ((match[2], int(match[3])), match[1]) if match else None


def wide_form_order(names: Sequence[str]) -> list[int]:
    """Positions that put landmark columns in the order of `column_names`, after any other columns."""
    parsed = [parse_column(name) for name in names]
    return sorted(range(len(names)), key=lambda position: parsed[position] or (("", 0), ""))


def mirror_partner(point: Point) -> Point:
    """The point on the other side of the body. Face points keep their place."""
    part, index = point
    if part == "pose":
        return part, _PARTNERS.get(index, index)
    return {"left_hand": "right_hand", "right_hand": "left_hand"}.get(part, part), index
