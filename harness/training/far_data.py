"""Warnings about data that is unlike what a codec was trained on."""

import numpy as np

from harness.data.store import blocks
from harness.errors import listed
from harness.model.checkpoint import NEGLIGIBLE_LOSS, Checkpoint
from harness.results.phrases import loss_text

_FAR_DEVIATIONS = 3
_MUCH_WORSE = 3


def far_data_warnings(values: np.ndarray, distortion: float, model: Checkpoint) -> list[str]:
    """Return what speaks against this codec for these standardised rows, which it has encoded at this distortion."""
    mean = sum(block.sum(0, np.float64) for block in blocks(values)) / len(values)
    variance = sum(np.square(block - mean).sum(0) for block in blocks(values)) / len(values)
    distance = np.sqrt(variance + np.square(mean))
    expected = model.run.history[-1].score if model.run.history else model.run.best_score
    signs = []
    if len(far := np.flatnonzero(distance > _FAR_DEVIATIONS)):
        names = listed(model.preprocessing.columns[at] for at in far)
        signs.append(
            f"it lies up to {distance.max():.3g} standard deviations from the training mean, in column {names}"
        )
    if expected is not None and distortion > _MUCH_WORSE * expected + NEGLIGIBLE_LOSS:
        signs.append(f"the distortion is {loss_text(distortion)}, against {loss_text(expected)} in training")
    if len(values) > 1 and distortion > _MUCH_WORSE * np.mean(variance) + NEGLIGIBLE_LOSS and not signs:
        signs.append("it varies so little that each channel's mean would be nearer to it than the decoded series")
    if not signs:
        return []
    return [
        f"This data is far from the training data: {'; '.join(signs)}. Check its units and columns, or train a codec "
        "on data like it."
    ]
