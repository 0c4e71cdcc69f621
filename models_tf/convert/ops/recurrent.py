"""The Keras forms of recurrent layers, their cells, and rolled loops."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from harness.model.layouts import recurrent_weight
from models_tf.convert.functional import ancestors, functional
from models_tf.convert.guards import guarded
from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.linear import layer_can_hold
from models_tf.convert.tensor import Tensor, Unsupported, Weight

_LAYERS = {"lstm": "LSTM", "gru": "GRU", "tanh": "SimpleRNN", "relu": "SimpleRNN"}
# In torch's order. The biases may be absent.
_ROLES = ("kernel", "recurrent_kernel", "bias", "recurrent_bias")


def _config(cell: str, weights: Sequence[Any]) -> dict[str, Any]:
    """Return the settings of the layer or cell that holds one direction's weights."""
    if not layer_can_hold(*weights):
        raise Unsupported("weights that are computed, or shared with a layer of another kind")
    activation = {"activation": cell} if _LAYERS[cell] == "SimpleRNN" else {}
    # Any initialiser will do, and Keras's orthogonal one is slow.
    return {"units": weights[1].shape[1], "use_bias": len(weights) > 2, "recurrent_initializer": "zeros", **activation}


def _by_role(cell: str, weights: Sequence[Weight]) -> dict[str, Weight]:
    """Return one direction's weights by neutral role, in the neutral layout."""
    return {role: weight.arranged(recurrent_weight(cell)) for role, weight in zip(_ROLES, weights, strict=False)}


@op("recurrent", raw=("weights",))
def recurrent(
    b: Builder, x: Tensor, states: Sequence[Tensor] | None, weights: Sequence[Any], cell: str, present: Tensor | None
) -> list[Tensor]:
    """Run one layer, with the weights and states of one direction or both. It skips frames that are not `present`."""
    kind = getattr(layers, _LAYERS[cell])
    config = {**_config(cell, weights[0]), "return_sequences": True}
    if len(weights) == 2:
        layer, is_new = b.layer(_bidirectional(kind), weights, **config)
        directions = [layer.forward_layer, layer.backward_layer]
    else:
        layer, is_new = b.layer(kind, weights, return_state=True, **config)
        directions = [layer]
    masking = {} if present is None else {"mask": present.to_keras()}
    sequences = x.to_keras()
    first = None if states is None else [state.to_keras() for state in states]
    results = layer(sequences, initial_state=first, **masking)
    if is_new:
        for direction, own in zip(directions, weights, strict=True):
            b.state.variables.bind(direction, _by_role(cell, own), layer.name)
    return [Tensor.plain(result) for result in results]


@functools.cache
def _bidirectional(kind: type) -> Any:
    """Return a maker of two-way layers of this kind. It is cached, since the maker is part of a layer's key."""
    return lambda name, **config: layers.Bidirectional(kind(return_state=True, **config), name=name)


def _cell(cell: str, b: Builder, x: Tensor, hx: Any, **named: Any) -> list[Tensor]:
    """Take one step of a cell, and return its next states."""
    weights = [weight for weight in named.values() if weight is not None]
    layer, is_new = b.layer(getattr(layers, f"{_LAYERS[cell]}Cell"), weights, **_config(cell, weights))
    if is_new:
        layer.build(x.shape)
        b.state.variables.bind(layer, _by_role(cell, weights))
    before = hx if cell == "lstm" else [hx]
    _, states = layer(x.to_keras(), [state.to_keras() for state in before])
    return [Tensor.plain(state) for state in keras.tree.flatten(states)]


for _name, _kind in {"lstm_cell": "lstm", "gru_cell": "gru", "rnn_tanh_cell": "tanh", "rnn_relu_cell": "relu"}.items():
    op(_name, raw=("w_ih", "w_hh", "b_ih", "b_hh"))(functools.partial(_cell, _kind))


@op("loop")
def loop(b: Builder, count: Any, sequences: Sequence[Tensor], initial: Sequence[Tensor]) -> list[Tensor]:
    """Build the body as a model of its own, and run it in a `Loop` layer."""
    body = b.node.body
    assert body is not None
    inner, problems = Builder(b.state, b), len(b.state.problems)
    if not sequences:  # then the step's number is its only frame, which gives the loop its length
        sequences = [b.arange(count if isinstance(count, int) else count.to_keras())]
        inner.inputs.append(keras.Input(batch_shape=(), dtype="int32"))
    for node in body.inputs:
        inner.values[node.ref] = inner.add_input(node.outputs[0])
    inner.convert([node for node in body.nodes if node.op != "input"])
    if len(b.state.problems) > problems:  # they are listed, and the step has inputs in their place
        return [b.add_input(spec) for spec in b.node.outputs]
    outputs = guarded([inner.tensor_of(ref).to_keras() for ref in body.outputs.values()], inner.refusals)
    used = ancestors(outputs)
    captured = [(outside, inside) for outside, inside in inner.captured if id(inside) in used]
    name = b.state.variables.name("loop")
    step = functional([*inner.inputs, *(inside for _, inside in captured)], outputs, f"{name}_step")
    own = zip((*sequences, *initial), inner.inputs, strict=True)
    given = [*(x.cast(inside.dtype).to_keras() for x, inside in own), *(outside for outside, _ in captured)]
    return [Tensor.plain(result) for result in b.state.loop(step, len(sequences), len(initial), name=name)(given)]
