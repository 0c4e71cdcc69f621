"""Records what the layers of a Keras model receive and return while it runs eagerly."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from harness.graph.same_padding import same_padding
from harness.model.layer_matching import Layer


class CallRecorder:
    """Fills in neutral layers from one run: their order, their work, their values, and what ran between them."""

    def __init__(self) -> None:
        self.called: list[Layer] = []
        """In the order of their first calls."""
        self._steps: list[str] = []
        """The names of what has no weights and ran since the last layer that has."""

    @contextlib.contextmanager
    def recording(self, layer: keras.Layer, described: list[Layer]) -> Iterator[None]:
        """Record the layer's calls inside the block into `described`, which is empty if it has no weights."""
        call = layer.call

        def recorded_call(*args: Any, **named: Any) -> Any:
            for each in described:
                if each not in self.called:
                    self.called.append(each)
                    each.before = list(self._steps)
            with _activation_inputs(layer) as before_activation:
                result = call(*args, **named)
            if described:
                self._steps = [layer.activation.__name__] if before_activation else []
                first_input = tf.nest.flatten([args, list(named.values())])[0]
                first_output = (before_activation or tf.nest.flatten(result))[0]
                _record_values(layer, described, first_input, first_output)
            else:
                self._steps.append(_step_name(layer))
            return result

        layer.call = recorded_call
        try:
            yield
        finally:
            layer.call = call


@contextlib.contextmanager
def _activation_inputs(layer: keras.Layer) -> Iterator[list[Any]]:
    """Yield a list of what a dense layer or convolution passes to its own activation. For others it stays empty."""
    seen: list[Any] = []
    activation: Any = getattr(layer, "activation", None)
    is_dense_or_convolution = hasattr(layer, "units") or hasattr(layer, "strides")
    is_recurrent = hasattr(layer, "state_size")
    if activation in (None, keras.activations.linear) or not is_dense_or_convolution or is_recurrent:
        yield seen
        return

    def recorded_activation(values: Any) -> Any:
        seen.append(values)
        return activation(values)

    layer.activation = recorded_activation
    try:
        yield seen
    finally:
        layer.activation = activation


def _record_values(layer: keras.Layer, described: list[Layer], given: Any, result: Any) -> None:
    """Add one call's work to the neutral layers, and keep its input and output, channels last."""
    if not (hasattr(given, "__array__") and tf.executing_eagerly()):  # TimeDistributed maps in a graph
        return
    inputs, outputs = np.asarray(given), np.asarray(result)
    if getattr(layer, "data_format", None) == "channels_first":
        inputs, outputs = np.moveaxis(inputs, 1, -1), np.moveaxis(outputs, 1, -1)
    for each in described:
        each.count_work(inputs, outputs)
    first, last = described[0], described[-1]
    if first.kind == "convolution" and isinstance(first.settings["padding"], str):
        first.settings["padding"] = list(_padding(layer, inputs.shape[1:-1]))
    if isinstance(layer, layers.RNN):
        if not first.seen:
            first.seen = {"inputs": inputs, "outputs": outputs[:, -1] if layer.return_sequences else outputs}
    elif hasattr(layer, "state_size"):  # a cell, whose last call gives the last state
        first.seen = {"outputs": outputs}
    else:
        first.seen.setdefault("inputs", inputs)
        last.seen.setdefault("outputs", outputs)


def _padding(layer: keras.Layer, lengths: tuple[int, ...]) -> Iterator[list[int]]:
    """Yield what a convolution adds before and after each axis. With a stride, `same` depends on the length."""
    for length, taps, stride, gap in zip(lengths, layer.kernel_size, layer.strides, layer.dilation_rate, strict=True):
        reach = gap * (taps - 1)
        same = list(same_padding(length, reach + 1, stride))
        yield {"valid": [0, 0], "causal": [reach, 0], "same": same}[layer.padding]


def _step_name(layer: keras.Layer) -> str:
    """Return how a message names a layer without weights, such as `MaxPooling1D(pool_size=(2,), padding=valid)`."""
    keys = [key for key in ("pool_size", "padding", "negative_slope") if hasattr(layer, key)]
    details = ", ".join(f"{key}={getattr(layer, key)}" for key in keys)
    name = layer.activation.__name__ if isinstance(layer, layers.Activation) else type(layer).__name__
    return f"{name}({details})" if details else name
