"""Seeded synthetic series, landmark clips and texts, each with structure that a model can learn."""

import numpy as np

from harness.data import landmarks
from harness.data.store import SeriesStore, equal_series

_WAVES = 3
_BLOCK_ROWS = 2**18


def oscillations(lengths: np.ndarray, channels: int, seed: int) -> SeriesStore:
    """Return series of these lengths, whose channels mix three sine waves and a little noise.

    The waves' frequencies and phases differ from one series to the next.
    """
    generator = np.random.default_rng(seed)
    mixing = generator.standard_normal((_WAVES, channels), np.float32)
    frequencies = generator.uniform(0.02, 0.3, (len(lengths), _WAVES))
    phases = generator.uniform(0, 2 * np.pi, (len(lengths), _WAVES))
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
    """Return landmark clips in which one hand signs.

    `shapes` is (clips, frames): the number of the hand shape in each frame, or -1 where the hand rests. The other hand
    is undetected, and so is the signing hand now and then.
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
    """Return texts of made-up words, and their labels. About one word in four gives the text's label away."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(0, 2, count)
    texts = []
    for label in labels:
        length = generator.integers(8, 30)
        words = []
        for reveals_label in generator.random(length) < 0.25:
            if reveals_label:
                words.append(f"label{label}word{generator.integers(20)}")
            else:
                words.append(f"word{generator.integers(200)}")
        texts.append(" ".join(words))
    return texts, [str(label) for label in labels]
