"""Making a functional model of tensors that may not use all of their inputs."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops

from models_tf.convert.dynamic_range import zero_from


def ancestors(outputs: Sequence[Any]) -> set[int]:
    """The ids of the Keras tensors that these are computed from, and of themselves."""
    seen, waiting = set(), list(outputs)
    while waiting:
        if id(x := waiting.pop()) not in seen:
            seen.add(id(x))
            operation, node, _ = x._keras_history
            waiting += operation._inbound_nodes[node].input_tensors
    return seen


def functional(
    inputs: Sequence[Any], outputs: Sequence[Any], name: str | None = None, output_names: Sequence[str] = ()
) -> keras.Model:
    """Keras refuses an input that leads nowhere, so such a one adds zero to the first output."""
    used, outputs = ancestors(outputs), list(outputs)
    for unused in (x for x in inputs if id(x) not in used):
        join = ops.logical_or if outputs[0].dtype == "bool" else ops.add
        outputs[0] = join(outputs[0], ops.cast(zero_from(unused), outputs[0].dtype))
    if not output_names:
        return keras.Model(list(inputs), outputs, name=name)
    outputs = [layers.Identity(name=title, dtype="float32")(x) for title, x in zip(output_names, outputs, strict=True)]
    return keras.Model(*(each[0] if len(each) == 1 else list(each) for each in (inputs, outputs)), name=name)
