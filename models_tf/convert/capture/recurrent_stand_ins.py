"""The stand-ins for recurrent layers and cells that torch has too. Any other cell runs in Keras's own graph loop."""

from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import tensorflow as tf
from keras import activations, layers, ops

from models_tf.convert.capture.stand_ins import StandIns


def _cell_kind(cell: Any) -> str | None:
    """Return the graph's name for the cell, or None if torch has none like it."""
    if type(cell) is layers.SimpleRNNCell:
        return {activations.tanh: "tanh", activations.relu: "relu"}.get(cell.activation)
    if type(cell) not in (layers.LSTMCell, layers.GRUCell) or not getattr(cell, "reset_after", True):
        return None
    if cell.activation is not activations.tanh or cell.recurrent_activation is not activations.sigmoid:
        return None
    return "lstm" if type(cell) is layers.LSTMCell else "gru"


def _weights(cell: Any) -> list[Any]:
    return [cell.kernel, cell.recurrent_kernel, *([cell.bias] if cell.use_bias else [])]


def _whole_layer(
    stand_ins: StandIns, directions: Sequence[Any], x: Any, states: Any, mask: Any, training: Any
) -> list[Any]:
    """Return the outputs at all frames, the last output, and the last states of one direction or of both."""
    stand_ins.whole_cells.update(each.cell for each in directions)
    first = directions[0]
    trains = training is stand_ins.training
    if trains and first.cell.recurrent_dropout:
        stand_ins.not_ported[f"the recurrent dropout of {stand_ins.names[first]}"] = None
    (batch, length, _), units = ops.shape(x), first.cell.units
    count = len(directions)
    shapes = [(batch, length, count * units), (batch, count * units)]
    shapes += [(batch, units)] * count * len(tf.nest.flatten(first.cell.state_size))
    results: list[Any] = stand_ins.whole(
        "recurrent",
        lambda: [tf.zeros(shape) for shape in shapes],
        x=x,
        states=states,
        weights=[_weights(each.cell) for each in directions],
        cell=_cell_kind(first.cell),
        mask=tf.nest.flatten(mask)[0],
        rate=first.cell.dropout if trains else 0.0,
        zero_if_masked=first.zero_output_for_mask,
    )
    return results


def inner_loop(
    stand_ins: StandIns, layer: Any, sequences: Any, initial_state: Any, mask: Any, training: Any = False
) -> tuple[Any, Any, list[Any]]:
    """Take the place of `RNN.inner_loop`."""
    is_shared = layer.cell in stand_ins.called  # a layer and a cell cannot share their weights in torch
    if _cell_kind(layer.cell) is None or is_shared or (training is not stand_ins.training and training):
        with mock.patch.object(layer, "unroll", False):
            results: tuple[Any, Any, list[Any]] = layers.RNN.inner_loop(layer, sequences, initial_state, mask, training)
            return results
    mask = tf.nest.flatten(mask)[0]
    if layer.go_backwards:
        sequences, mask = tf.reverse(sequences, [1]), None if mask is None else tf.reverse(mask, [1])
    outputs, last, *states = _whole_layer(stand_ins, [layer], sequences, initial_state, mask, training)
    return last, outputs, states


def bidirectional(
    stand_ins: StandIns,
    layer: Any,
    original: Callable[..., Any],
    sequences: Any,
    initial_state: Any = None,
    mask: Any = None,
    training: Any = None,
) -> Any:
    """Take the place of `Bidirectional.call`. Directions that differ, or are not concatenated, become two layers."""
    directions = [layer.forward_layer, layer.backward_layer]
    settings = [
        (_cell_kind(cell), getattr(cell, "units", 0), getattr(cell, "use_bias", 0), getattr(cell, "dropout", 0))
        for cell in (getattr(each, "cell", None) for each in directions)
    ]
    is_plain = layer.merge_mode == "concat" and not layer.stateful and not layer.forward_layer.go_backwards
    if not (is_plain and settings[0][0] and settings[0] == settings[1]):
        return original(sequences, initial_state=initial_state, mask=mask, training=training)
    outputs, last, *states = _whole_layer(stand_ins, directions, sequences, initial_state, mask, training)
    output = outputs if layer.return_sequences else last
    return (output, *states) if layer.return_state else output


def cell_step(
    stand_ins: StandIns, cell: Any, original: Callable[..., Any], inputs: Any, states: Any, training: Any = False
) -> Any:
    """Take the place of the `call` of an LSTM or GRU cell."""
    kind = _cell_kind(cell)
    if kind is None or cell.dropout or cell.recurrent_dropout or inputs.shape.rank != 2:
        return original(inputs, states, training=training)
    before = tf.nest.flatten(states)[: 2 if kind == "lstm" else 1]
    after = stand_ins.whole("cell", lambda: before, x=inputs, states=before, weights=_weights(cell), cell=kind)
    return after[0], after if tf.nest.is_nested(states) else after[0]
