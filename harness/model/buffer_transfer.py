"""Moving what is stored but not trained between hand-written models: torch's buffers, and Keras's frozen variables."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from harness.model.layer_matching import Inspected, Layer

BufferPair = tuple[Layer, Layer]

# Keras's Normalization layer keeps a variance, where torch models usually keep its root.
_VARIANCES = ("var", "variance")
_DEVIATIONS = ("std", "stddev", "stdev", "sigma", "scale", "deviation")


def pair_buffers(sources: Sequence[Layer], targets: Sequence[Layer]) -> list[BufferPair]:
    """Pair those of one shape: first by their names' meaning, and then in order. Either side may compute its own."""
    pairs: list[BufferPair] = []
    waiting, free = list(sources), list(targets)
    keys: list[Callable[[Layer], object]] = [_meaning, lambda layer: None]
    for key in keys:
        for source in list(waiting):
            alike = [each for each in free if each.shapes == source.shapes and key(each) == key(source)]
            if alike:
                pairs.append((source, alike[0]))
                waiting.remove(source)
                free.remove(alike[0])
    return pairs


def move_buffers(pairs: Sequence[BufferPair], target: Inspected) -> None:
    for source, own in pairs:
        value = source.tensors["value"]
        if _word(source) in _DEVIATIONS and _word(own) in _VARIANCES:
            value = np.square(value)
        elif _word(source) in _VARIANCES and _word(own) in _DEVIATIONS:
            value = np.sqrt(value)
        target.write(own.name, {"value": value})


def _word(layer: Layer) -> str:
    """Return the last word of a name, such as `mean` of `scaler.input_mean_1`."""
    return "".join(re.findall("[a-z]+", layer.name.lower())[-1:])


def _meaning(layer: Layer) -> str:
    return "spread" if _word(layer) in (*_VARIANCES, *_DEVIATIONS) else _word(layer)
