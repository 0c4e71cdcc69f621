"""Bringing landmark clips to one length and one set of points, for the workloads that take them."""

import dataclasses

import numpy as np

from harness.data import landmarks
from harness.data.file_source import Source
from harness.data.store import SeriesStore, equal_series, map_rows, write_rows
from harness.errors import InputError
from harness.scratch import scratch_folder


def fitted_clips(store: SeriesStore, points: list[landmarks.Point], frames: int, source: Source) -> SeriesStore:
    """Return a store with these points of each clip, in exactly `frames` frames.

    A shorter clip is padded with NaN. A longer one is thinned evenly, so that no part of the sign is lost.
    """
    if source.missing in ("interpolate", "split"):
        raise InputError("Undetected landmarks are masked, not filled or dropped. Leave out --missing.")
    wanted = landmarks.column_names(points)
    position = {name.strip().lower(): index for index, name in enumerate(store.columns)}
    present = [index for index, name in enumerate(wanted) if name in position]
    if not present:
        raise InputError(
            "The data holds none of the MediaPipe landmarks that this workload reads. It needs the columns "
            "frame, type, landmark_index, x, y, z, or columns such as x_left_hand_0."
        )
    taken = [position[wanted[index]] for index in present]

    def fitted(series: np.ndarray) -> np.ndarray:
        rows = np.linspace(0, len(series) - 1, min(frames, len(series))).round().astype(int)
        clip = np.full((frames, len(wanted)), np.nan, np.float32)
        clip[: len(rows), present] = series[rows][:, taken]
        return clip

    with scratch_folder() as scratch:
        write_rows(scratch / "clips", (fitted(store.series(index)) for index in range(len(store))))
        values = map_rows(scratch / "clips", len(wanted))
    notes = [*store.notes, "Undetected landmarks stay NaN and are masked."]
    if longer := int((store.lengths > frames).sum()):
        notes.append(f"{longer:,} clips were thinned to {frames} frames.")
    if len(present) < len(wanted):
        notes.append(f"{len(wanted) - len(present):,} landmark columns are absent and count as undetected.")
    clips = equal_series(values.reshape(len(store), frames, -1), wanted)
    missing = {name: count for name, count in store.missing.items() if name.lower() in set(wanted)}
    return dataclasses.replace(
        clips, names=store.names, notes=notes, missing=missing, skipped_columns=store.skipped_columns
    )
