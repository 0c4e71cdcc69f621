"""Recurrent layers, their cells, and rolled loops."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from models_tf.convert.functional import ancestors, functional
from models_tf.convert.loop_layer import Loop
from models_tf.convert.node_builder import Builder, op
from models_tf.convert.ops.linear import owned
from models_tf.convert.tensor import Tensor, Unsupported

_LAYERS = {"lstm": "LSTM", "gru": "GRU", "tanh": "SimpleRNN", "relu": "SimpleRNN"}


def _config(cell: str, weights: Sequence[Any]) -> dict[str, Any]:
    if not owned(*weights):
        raise Unsupported("weights that are computed, or shared with a layer of another kind")
    activation = {"activation": cell} if _LAYERS[cell] == "SimpleRNN" else {}
    # Any initialiser will do, and Keras's orthogonal one is slow.
    return {"units": weights[1].shape[1], "use_bias": len(weights) > 2, "recurrent_initializer": "zeros", **activation}


def _bind(b: Builder, layer: keras.Layer, cell: keras.Layer, weights: Sequence[Any]) -> None:
    """torch orders a GRU's gates reset, update, new. Only there can the two biases not be summed."""
    is_gru, bind = isinstance(cell, layers.GRUCell), functools.partial(b.shared.variables.bind, layer)

    def layout(array: np.ndarray) -> np.ndarray:
        return (np.concatenate([np.split(array, 3)[gate] for gate in (1, 0, 2)]) if is_gru else array).T

    kernel, recurrent_kernel, *biases = (weight.arranged(layout) for weight in weights)
    bind(cell.kernel, kernel)
    bind(cell.recurrent_kernel, recurrent_kernel)
    if biases and is_gru:
        bind(cell.bias, biases[0], part=lambda array: array[0])
        bind(cell.bias, biases[1], part=lambda array: array[1])
    elif biases:
        bind(cell.bias, *biases)


@op("recurrent", raw=("weights",))
def recurrent(
    b: Builder, x: Tensor, states: Sequence[Tensor] | None, weights: Sequence[Any], cell: str, present: Tensor | None
) -> list[Tensor]:
    """One layer, with the weights and states of one direction or of both. It skips frames that are not `present`."""
    kind, config = getattr(layers, _LAYERS[cell]), {**_config(cell, weights[0]), "return_sequences": True}
    if len(weights) == 2:
        layer, new = b.layer(_both_ways(kind), weights, **config)
    else:
        layer, new = b.layer(kind, weights, return_state=True, **config)
    masked = {} if present is None else {"mask": present.laid()}
    results = layer(x.laid(), initial_state=states and [state.laid() for state in states], **masked)
    ways = [layer.forward_layer, layer.backward_layer] if len(weights) == 2 else [layer]
    for way, own in zip(ways * new, weights, strict=False):
        _bind(b, layer, way.cell, own)
    return [Tensor.plain(result) for result in results]


@op("pad_packed_sequence")
def pad_to_the_longest(b: Builder, x: Tensor) -> Tensor:
    raise Unsupported("its length depends on the data; pass it total_length=x.size(1)")


@functools.cache
def _both_ways(kind: type) -> Any:
    return lambda name, **config: layers.Bidirectional(kind(return_state=True, **config), name=name)


def _cell(cell: str, b: Builder, x: Tensor, hx: Any, **named: Any) -> list[Tensor]:
    weights = [weight for weight in named.values() if weight is not None]
    layer, new = b.layer(getattr(layers, f"{_LAYERS[cell]}Cell"), weights, **_config(cell, weights))
    if new:
        layer.build(x.shape)
        _bind(b, layer, layer, weights)
    states = layer(x.laid(), [state.laid() for state in (hx if cell == "lstm" else [hx])])[1]
    return [Tensor.plain(state) for state in keras.tree.flatten(states)]


for _name, _kind in {"lstm_cell": "lstm", "gru_cell": "gru", "rnn_tanh_cell": "tanh", "rnn_relu_cell": "relu"}.items():
    op(_name, raw=("w_ih", "w_hh", "b_ih", "b_hh"))(functools.partial(_cell, _kind))


@op("loop")
def loop(b: Builder, count: Any, sequences: Sequence[Tensor], initial: Sequence[Tensor]) -> list[Tensor]:
    body, inner = b.node.body, Builder(b.shared, b)
    assert body is not None
    if not sequences:  # then the step's number is its only frame, which gives the loop its length
        sequences = [b.counting(count if isinstance(count, int) else count.laid())]
        inner.inputs.append(keras.Input(batch_shape=(), dtype="int32"))
    for node in body.inputs:
        inner.values[node.ref] = inner.add_input(node.outputs[0])
    inner.convert([node for node in body.nodes if node.op != "input"])
    outputs = [inner.tensor_of(ref).laid() for ref in body.outputs.values()]
    used = ancestors(outputs)
    borrowed = [(outside, inside) for outside, inside in inner.borrowed if id(inside) in used]
    name = b.shared.variables.name("loop")
    step = functional([*inner.inputs, *(inside for _, inside in borrowed)], outputs, f"{name}_step")
    given = [*(each.laid() for each in (*sequences, *initial)), *(outside for outside, _ in borrowed)]
    return [Tensor.plain(result) for result in Loop(step, len(sequences), len(initial), name=name)(given)]
