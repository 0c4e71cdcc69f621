"""Makes a functional model from tensors that may not use all of its inputs."""

import graphlib
import sys
from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from models_tf.compat import origin_of
from models_tf.convert.dynamic_range import zero_from
from models_tf.convert.guards import depending_on

_USUAL_FRAMES = 1000


def ancestors(outputs: Sequence[Any]) -> dict[int, Any]:
    """Return these Keras tensors, and all that they are computed from, by their ids."""
    seen = {}
    waiting = list(outputs)
    while waiting:
        x = waiting.pop()
        if id(x) not in seen:
            seen[id(x)] = x
            waiting += origin_of(x).input_tensors
    return seen


def depth_of(outputs: Sequence[Any]) -> int:
    """Return the number of operations on the longest path to these Keras tensors."""
    reads = {key: list(map(id, origin_of(x).input_tensors)) for key, x in ancestors(outputs).items()}
    depths: dict[int, int] = {}
    for key in graphlib.TopologicalSorter(reads).static_order():
        depths[key] = 1 + max((depths[read] for read in reads[key]), default=0)
    return max(depths.values())


def _make_way_for_layers(outputs: Sequence[Any]) -> None:
    """Rename each op whose automatic name, such as `where`, is that of a layer, an input or an output."""
    operations = {origin_of(x).operation for x in ancestors(outputs).values()}
    taken = {each.name for each in operations if isinstance(each, keras.Layer)}
    for operation in operations:
        if not isinstance(operation, keras.Layer) and operation.name in taken:
            operation.name += "-op"  # no name of ours has a hyphen


def functional(
    inputs: Sequence[Any], outputs: Sequence[Any], name: str | None = None, output_names: Sequence[str] = ()
) -> keras.Model:
    """Return the model from these inputs to these outputs.

    Without `output_names` it takes and returns lists. With them, a single input or output stands alone.
    """
    used = ancestors(outputs)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _USUAL_FRAMES + len(used)))  # Keras walks the graph by recursion
    outputs = list(outputs)
    for x in inputs:
        if id(x) not in used:  # Keras refuses an input that leads nowhere, so it adds zero to the first output
            outputs[0] = depending_on(outputs[0], zero_from(x))
    if not output_names:
        _make_way_for_layers(outputs)
        return keras.Model(list(inputs), outputs, name=name)
    outputs = [layers.Identity(name=title, dtype="float32")(x) for title, x in zip(output_names, outputs, strict=True)]
    _make_way_for_layers(outputs)
    return keras.Model(_alone_or_list(inputs), _alone_or_list(outputs), name=name)


def _alone_or_list(tensors: Sequence[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else list(tensors)
