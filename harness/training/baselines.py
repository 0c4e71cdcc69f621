"""The two classical codecs that a trained one must beat: k-means, and linear predictive quantisation."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from harness.data.recordings import MOST_FRAMES, Recordings
from harness.data.windows import Windows

K_MEANS, PREDICTIVE = "k-means", "linear prediction"

_DESIGN_ROUNDS = 8
_REFINING_ITERATIONS = 10
_LARGEST_RESTARTED = 256
_RIDGE = 1e-4
# A decoder forgets its own rounding only if every pole lies inside the unit circle.
_LARGEST_POLE = 0.995


@dataclass(frozen=True)
class LinearCodec:
    """Predicts each frame from the past outputs, and adds the vector that is nearest to what is left."""

    predictor: np.ndarray
    """(history * channels, channels), with the latest output first. It is zero for k-means."""
    codebook: np.ndarray

    def frames(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the outputs and the indices of each frame of (batch, time, channels)."""
        past = np.zeros((len(x), len(self.predictor)), np.float32)
        codebook = self.codebook.astype(np.float64)
        half_squares = np.square(codebook).sum(1) / 2
        for frame in x.swapaxes(0, 1):
            prediction = past @ self.predictor
            indices = ((frame - prediction) @ codebook.T - half_squares).argmax(1)
            output = prediction + self.codebook[indices]
            past = np.concatenate([output, past[:, : -x.shape[2]]], 1)
            yield output, indices


def fit_baselines(windows: Windows, size: int, history: int, seed: int) -> dict[str, LinearCodec]:
    """Fit both on the rows of these windows. The predictor sees `history` outputs."""
    recordings = Recordings.of(windows, max(MOST_FRAMES, 4 * size))
    rows = recordings.rows()
    channels = rows.shape[1]
    memoryless = LinearCodec(np.zeros((history * channels, channels), np.float32), k_means(rows, size, seed))
    return {K_MEANS: memoryless, PREDICTIVE: _predictive_codec(recordings, size, history, seed)}


def k_means(
    rows: np.ndarray, size: int, seed: int, start: np.ndarray | None = None, restarts: bool = True
) -> np.ndarray:
    """Return the centres: those of `start` refined, or else new ones. With `restarts`, the best of a few tries."""
    from sklearn.cluster import KMeans

    if len(rows) <= size:
        return np.resize(rows, (size, rows.shape[1])).astype(np.float32)
    if start is None:
        clusters = KMeans(size, n_init=3 if restarts and size <= _LARGEST_RESTARTED else 1, random_state=seed)
    else:
        clusters = KMeans(size, init=start, n_init=1, max_iter=_REFINING_ITERATIONS, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # about repeated rows, which the report shows as unused vectors
        return np.asarray(clusters.fit(rows).cluster_centers_, np.float32)


def _predictive_codec(recordings: Recordings, size: int, history: int, seed: int) -> LinearCodec:
    """Design it in a closed loop: each round fits to the outputs of the one before. Keep the best round."""
    rows, outputs = recordings.rows(), recordings.series
    codebook = None
    rounds = []
    for _ in range(_DESIGN_ROUNDS):
        past = np.concatenate([_past_frames(series, history) for series in outputs])
        predictor = stable(_least_squares(past, rows))
        codebook = k_means(rows - past @ predictor, size, seed, codebook)
        codec = LinearCodec(predictor, codebook)
        outputs = [series for series, _ in recordings.coded(codec.frames, size)]
        rounds.append((float(np.square(np.concatenate(outputs) - rows).mean()), codec))
    return min(rounds, key=lambda each: each[0])[1]


def _past_frames(series: np.ndarray, history: int) -> np.ndarray:
    """Return, for each frame, those before it, the latest first. Before the start they are zero."""
    padded = np.pad(series, ((history, 0), (0, 0)))
    return np.concatenate([padded[history - lag : len(padded) - lag] for lag in range(1, history + 1)], 1)


def _least_squares(past: np.ndarray, rows: np.ndarray) -> np.ndarray:
    past = past.astype(np.float64)
    ridge = _RIDGE * len(past) * np.eye(past.shape[1])
    return np.linalg.solve(past.T @ past + ridge, past.T @ rows).astype(np.float32)


def stable(predictor: np.ndarray) -> np.ndarray:
    """Return the predictor with its poles drawn towards 0, as far as that is needed."""
    inputs, channels = predictor.shape
    lags = 1 + np.arange(inputs)[:, None] // channels
    while (pole := largest_pole(predictor)) > _LARGEST_POLE:  # rounding to float32 moves the poles again
        predictor = (predictor * (0.9999 * _LARGEST_POLE / pole) ** lags).astype(np.float32)
    return predictor


def largest_pole(predictor: np.ndarray) -> float:
    inputs, channels = predictor.shape
    companion = np.concatenate([predictor.astype(np.float64), np.eye(inputs, inputs - channels)], 1)
    return float(np.abs(np.linalg.eigvals(companion)).max())
