"""Turning landmarks in long form, with a row for each point of each frame, into one row for each frame."""

from collections.abc import Sequence

import numpy as np

from harness.data import landmarks
from harness.data.readers import columns
from harness.errors import InputError, unknown_name

NUMERIC_COLUMNS = ("frame", "landmark_index", "x", "y", "z")


def is_long_form(names: Sequence[str]) -> bool:
    """Return whether a table with these columns holds landmarks in long form."""
    return {"frame", "type", "landmark_index", "x", "y"} <= set(map(columns.key, names))


def to_frames(parts: np.ndarray, fields: dict[str, np.ndarray], name: str) -> tuple[list[str], np.ndarray]:
    """Return column names, and one row for each frame in frame order. Points without a row are NaN.

    `parts` is the column `type`, and `fields` holds the numeric columns by name.
    """
    points = _point_numbers(parts, fields["landmark_index"], name)
    if np.isnan(fields["frame"]).any():
        raise InputError(f"{name} has rows without a frame number. Fill it in or remove them.")
    frames, frame_of_row = np.unique(fields["frame"], return_inverse=True)
    slots, counts = np.unique(frame_of_row * len(landmarks.POINTS) + points, return_counts=True)
    if (counts > 1).any():
        frame, point = divmod(int(slots[counts.argmax()]), len(landmarks.POINTS))
        part, number = landmarks.POINTS[point]
        raise InputError(
            f"{name} holds {part} landmark {number} of frame {frames[frame]:g} more than once. "
            "If it holds several clips, name the column that tells them apart with --series-by."
        )
    axes = "".join(axis for axis in landmarks.AXES if axis in fields)
    values = np.full((len(frames), len(landmarks.POINTS), len(axes)), np.nan)
    values[frame_of_row, points] = np.stack([fields[axis] for axis in axes], 1)
    return landmarks.column_names(axes=axes), values.reshape(len(frames), -1)


def _point_numbers(parts: np.ndarray, index: np.ndarray, name: str) -> np.ndarray:
    """Return the position of each row's point in `landmarks.POINTS`."""
    points = np.full(len(parts), -1)
    for part in set(parts):
        if part not in landmarks.PARTS:
            raise InputError(f"{name}: {unknown_name('landmark type', str(part), landmarks.PARTS)}")
        rows = parts == part
        outside = ~np.isin(index[rows], np.arange(landmarks.PARTS[part]))
        if outside.any():
            raise InputError(
                f"{name} has {part} landmark {index[rows][outside][0]:g}, but MediaPipe Holistic numbers them "
                f"0-{landmarks.PARTS[part] - 1}. Remove those rows."
            )
        points[rows] = landmarks.POINTS.index((part, 0)) + index[rows]
    return points
