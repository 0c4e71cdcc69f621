"""Seeded stand-ins for real data, with structure that a model can learn."""

import numpy as np

from harness.data import landmarks
from harness.data.store import SeriesStore, equal_series

_SOURCES = 3
_BLOCK_ROWS = 2**18


def oscillations(lengths: np.ndarray, channels: int, seed: int) -> SeriesStore:
    """Channels that mix three sine waves, whose frequencies and phases differ between series, plus a little noise."""
    generator = np.random.default_rng(seed)
    mixing = generator.standard_normal((_SOURCES, channels), np.float32)
    frequencies = generator.uniform(0.02, 0.3, (len(lengths), _SOURCES))
    phases = generator.uniform(0, 2 * np.pi, (len(lengths), _SOURCES))
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    values = np.empty((offsets[-1], channels), np.float32)
    for start in range(0, len(values), _BLOCK_ROWS):
        rows = np.arange(start, min(start + _BLOCK_ROWS, len(values)))
        series = np.searchsorted(offsets, rows, "right") - 1
        angles = (rows - offsets[series])[:, None] * frequencies[series] + phases[series]
        noise = generator.standard_normal((len(rows), channels), np.float32)
        values[start : start + len(rows)] = np.sin(angles.astype(np.float32)) @ mixing + np.float32(0.05) * noise
    names = [f"series {index}" for index in range(len(lengths))]
    return SeriesStore(values, offsets, [str(channel) for channel in range(channels)], names)


def signs(shapes: np.ndarray, points: list[landmarks.Point], seed: int) -> SeriesStore:
    """Clips in which one hand forms the numbered hand shape of each frame, or rests where the number is negative.

    The other hand is undetected, and so is the signing hand now and then.
    """
    generator = np.random.default_rng(seed)
    clips, frames = shapes.shape
    parts = np.array([part for part, _ in points])
    body = generator.uniform(0.3, 0.7, (len(points), 3)).astype(np.float32)
    hands = generator.normal(0, 0.06, (shapes.max() + 2, landmarks.PARTS["left_hand"], 3)).astype(np.float32)
    values = generator.standard_normal((clips, frames, len(points), 3), np.float32)
    values *= 0.01
    values += body + generator.normal(0, 0.03, (clips, 1, 1, 3)).astype(np.float32)
    for clip, clip_shapes in zip(values, shapes, strict=True):
        signing, idle = generator.permutation(["left_hand", "right_hand"])
        hand = clip[:, parts == signing] + hands[clip_shapes]
        hand[generator.random(frames) < 0.05] = np.nan
        clip[:, parts == signing] = hand
        clip[:, parts == idle] = np.nan
    return equal_series(values.reshape(clips, frames, -1), landmarks.column_names(points))


def reviews(count: int, seed: int) -> tuple[list[str], list[str]]:
    """Texts of made-up words, and their labels. About one word in four belongs to the text's label."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(0, 2, count)
    texts = []
    for label in labels:
        telling = generator.random(generator.integers(8, 30)) < 0.25
        words = [
            f"label{label}word{generator.integers(20)}" if tells else f"word{generator.integers(200)}"
            for tells in telling
        ]
        texts.append(" ".join(words))
    return texts, [str(label) for label in labels]
