"""Makes a functional model from tensors that may not use all of its inputs."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops

from models_tf.compat import origin_of
from models_tf.convert.dynamic_range import zero_from


def ancestors(outputs: Sequence[Any]) -> set[int]:
    """Return the ids of these Keras tensors, and of all that they are computed from."""
    seen = set()
    waiting = list(outputs)
    while waiting:
        x = waiting.pop()
        if id(x) not in seen:
            seen.add(id(x))
            waiting += origin_of(x).input_tensors
    return seen


def functional(
    inputs: Sequence[Any], outputs: Sequence[Any], name: str | None = None, output_names: Sequence[str] = ()
) -> keras.Model:
    """Return the model from these inputs to these outputs.

    Without `output_names` it takes and returns lists. With them, a single input or output stands alone.
    """
    used = ancestors(outputs)
    outputs = list(outputs)
    for x in inputs:
        if id(x) not in used:  # Keras refuses an input that leads nowhere, so it adds zero to the first output
            join = ops.logical_or if outputs[0].dtype == "bool" else ops.add
            outputs[0] = join(outputs[0], ops.cast(zero_from(x), outputs[0].dtype))
    if not output_names:
        return keras.Model(list(inputs), outputs, name=name)
    outputs = [layers.Identity(name=title, dtype="float32")(x) for title, x in zip(output_names, outputs, strict=True)]
    return keras.Model(_alone_or_list(inputs), _alone_or_list(outputs), name=name)


def _alone_or_list(tensors: Sequence[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else list(tensors)
