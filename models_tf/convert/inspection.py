"""Looking into a hand-written Keras model, layer by layer."""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers as stock

from harness.model.factory import Factory
from harness.model.factory_source import UserSource
from harness.model.layer_matching import Layer
from harness.naming import unique_names
from harness.workloads.contract import Slot
from harness.workloads.description import Tensors
from models_tf import layer_map
from models_tf.convert.user_model import UserModel, load_user_model

_SEPARABLE = stock.SeparableConv1D | stock.SeparableConv2D
_DEPTHWISE = stock.DepthwiseConv1D | stock.DepthwiseConv2D
_KINDS = {
    stock.Dense: "dense",
    stock.Conv1D | stock.Conv2D | stock.Conv3D | _DEPTHWISE | _SEPARABLE: "convolution",
    stock.Conv1DTranspose | stock.Conv2DTranspose | stock.Conv3DTranspose: "transposed convolution",
    stock.Embedding: "embedding",
    stock.BatchNormalization: "batch norm",
    stock.LayerNormalization: "layer norm",
    stock.GroupNormalization: "group norm",
    stock.MultiHeadAttention: "attention",
    stock.LSTM | stock.LSTMCell: "lstm",
    stock.GRU | stock.GRUCell: "gru",
    stock.SimpleRNN | stock.SimpleRNNCell: "rnn",
}
_SILENT = stock.InputLayer | stock.Dropout | stock.Identity

Unit = tuple[str, dict[str, Slot], dict[str, Any]]


class Inspection:
    def __init__(self, program: UserModel) -> None:
        self.program, self.example, self.notes, self.run = program, program.example, program.notes, program.run
        self.slots: dict[str, dict[str, Slot]] = {}

    def layers(self, inputs: Tensors) -> list[Layer]:
        found: list[Layer] = []
        called: list[Layer] = []
        steps: list[str] = []
        self.slots = {}

        def watching(layer: Any, own: list[Layer]) -> Callable[..., Any]:
            call = layer.call

            def watched(*args: Any, **named: Any) -> Any:
                for each in (each for each in own if each not in called):
                    called.append(each)
                    each.before = list(steps)
                sums: list[Any] = []
                with _unfused(layer, sums):
                    result = call(*args, **named)
                if own:
                    steps[:] = [layer.activation.__name__] if sums else []
                    _record(
                        layer,
                        own,
                        tf.nest.flatten([args, list(named.values())])[0],
                        [*sums, *tf.nest.flatten(result)][0],
                    )
                else:
                    steps.append(_step_name(layer))
                return result

            return watched

        with contextlib.ExitStack() as stack:
            stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
            tf.config.run_functions_eagerly(True)
            for layer, kind in dict(_leaves(self.program.model)).items():
                own = [self._described(layer, kind, *unit) for unit in _units(layer, kind)]
                found += own
                if kind != "parameter" or not (own or layer._layers or isinstance(layer, _SILENT)):
                    stack.callback(setattr, layer, "call", layer.call)
                    layer.call = watching(layer, own)
            self.run(inputs)
        return [layer for layer in (*called, *(layer for layer in found if layer not in called)) if layer.shapes]

    def _described(self, layer: Any, kind: str, suffix: str, slots: dict[str, Slot], settings: dict[str, Any]) -> Layer:
        name = unique_names([*self.slots, layer.name + suffix])[-1]
        slots = self.slots[name] = {role: slot for role, slot in slots.items() if slot.variable is not None}
        shapes = {
            role: slot.layout(np.broadcast_to(np.int8(0), slot.variable.shape)).shape for role, slot in slots.items()
        }
        return Layer(name, kind, shapes, settings, _PLACES.get(id(layer), ""))

    def dropout_rates(self) -> list[float]:
        layers = self.program.model._flatten_layers()
        rates = [layer.rate if isinstance(layer, stock.Dropout) else getattr(layer, "dropout", 0) for layer in layers]
        return sorted({round(rate, 6) for rate in rates if isinstance(rate, float) and rate})

    def read(self, name: str) -> Tensors:
        return layer_map.read(self.slots[name])

    def write(self, name: str, tensors: Tensors) -> None:
        layer_map.write(self.slots[name], tensors)

    def save(self, folder: Path) -> list[str]:
        """The whole model too, if Keras can make it again from the file."""
        self.program.model.save_weights(folder / "model.weights.h5")
        try:
            self.program.model.save(folder / "model.keras")
            keras.saving.load_model(folder / "model.keras", compile=False)
        except Exception:  # Keras raises many kinds
            traceback.print_exc()
            return ["model.weights.h5"]
        return ["model.weights.h5", "model.keras"]


_PLACES: dict[int, str] = {}


@contextlib.contextmanager
def noting_places(factory: Factory) -> Iterator[None]:
    """Of the layers that are made inside the block."""
    initialise = keras.Layer.__init__

    def noting(layer: keras.Layer, *args: Any, **named: Any) -> None:
        initialise(layer, *args, **named)
        _PLACES[id(layer)] = factory.here()

    keras.Layer.__init__ = noting
    try:
        yield
    finally:
        keras.Layer.__init__ = initialise


def inspected(source: UserSource, returned: Any) -> Inspection:
    with noting_places(source.parsed):
        return Inspection(load_user_model(source, returned))


@contextlib.contextmanager
def _unfused(layer: Any, sums: list[Any]) -> Iterator[None]:
    """Keep what a dense layer or convolution gives its own activation."""
    activation = getattr(layer, "activation", None)
    if (
        activation in (None, keras.activations.linear)
        or not (hasattr(layer, "units") or hasattr(layer, "strides"))
        or hasattr(layer, "state_size")
    ):
        yield
        return
    layer.activation = lambda values: sums.append(values) or activation(values)  # type: ignore[func-returns-value]
    try:
        yield
    finally:
        layer.activation = activation


def _leaves(layer: keras.Layer) -> Iterator[tuple[keras.Layer, str]]:
    kind = next((kind for classes, kind in _KINDS.items() if isinstance(layer, classes)), "parameter")
    yield layer, kind
    for inner in layer._layers if kind == "parameter" else ():
        yield from _leaves(inner)


def _units(layer: Any, kind: str) -> Iterator[Unit]:
    if kind == "parameter":
        for variable in layer._trainable_variables:
            yield f".{variable.name}", {"value": Slot(variable, np.squeeze)}, {}
    elif kind in ("lstm", "gru", "rnn"):
        cell = getattr(layer, "cell", layer)
        slots = {"kernel": Slot(cell.kernel), "recurrent_kernel": Slot(cell.recurrent_kernel), "bias": Slot(cell.bias)}
        if cell.use_bias and len(cell.bias.shape) == 2:
            slots |= {
                "bias": Slot(cell.bias, lambda array: array[0]),
                "recurrent_bias": Slot(cell.bias, lambda array: array[1]),
            }
        settings = {"activation": cell.activation.__name__} | (
            {"reset_after": cell.reset_after} if kind == "gru" else {}
        )
        yield "", slots, settings | ({} if kind == "rnn" else {"gate activation": cell.recurrent_activation.__name__})
    elif kind.endswith("convolution"):
        settings = {"stride": list(layer.strides), "dilation": list(layer.dilation_rate), "padding": layer.padding}
        spread = lambda array: array.reshape(*array.shape[:-2], 1, -1)  # noqa: E731
        if isinstance(layer, _SEPARABLE):
            yield ".depthwise", {"kernel": Slot(layer.depthwise_kernel, spread)}, settings
            yield ".pointwise", {"kernel": Slot(layer.pointwise_kernel), "bias": Slot(layer.bias)}, {}
        else:
            kernel = Slot(layer.kernel, spread) if isinstance(layer, _DEPTHWISE) else Slot(layer.kernel)
            yield "", {"kernel": kernel, "bias": Slot(layer.bias)}, settings
    else:
        settings = (
            {"epsilon": layer.epsilon}
            if kind.endswith("norm")
            else {"heads": layer.num_heads}
            if kind == "attention"
            else {}
        )
        settings |= {"momentum": round(1 - layer.momentum, 9)} if kind == "batch norm" else {}
        settings |= {"groups": layer.groups} if kind == "group norm" and layer.groups > 0 else {}
        yield "", layer_map.layer_slots(layer), settings


def _record(layer: Any, own: list[Layer], given: Any, result: Any) -> None:
    if not (hasattr(given, "__array__") and tf.executing_eagerly()):  # TimeDistributed maps in a graph
        return
    inputs, outputs = np.asarray(given), np.asarray(result)
    if getattr(layer, "data_format", None) == "channels_first":
        inputs, outputs = np.moveaxis(inputs, 1, -1), np.moveaxis(outputs, 1, -1)
    for each in own:
        each.count_work(inputs, outputs)
    first, last = own[0], own[-1]
    if first.kind == "convolution" and isinstance(first.settings["padding"], str):
        first.settings["padding"] = list(_padding(layer, inputs.shape[1:-1]))
    if isinstance(layer, stock.RNN):
        first.seen = first.seen or {"inputs": inputs, "outputs": outputs[:, -1] if layer.return_sequences else outputs}
    elif hasattr(layer, "state_size"):
        first.seen = {"outputs": outputs}
    else:
        first.seen.setdefault("inputs", inputs)
        last.seen.setdefault("outputs", outputs)


def _padding(layer: Any, lengths: tuple[int, ...]) -> Iterator[list[int]]:
    """What it adds before and after each axis. With a stride, `same` depends on the length."""
    for length, taps, stride, gap in zip(lengths, layer.kernel_size, layer.strides, layer.dilation_rate, strict=True):
        reach = gap * (taps - 1)
        total = max(0, (length - 1) // stride * stride + reach + 1 - length)
        yield {"valid": [0, 0], "causal": [reach, 0], "same": [total // 2, total - total // 2]}[layer.padding]


def _step_name(layer: Any) -> str:
    details = [
        f"{key}={getattr(layer, key)}" for key in ("pool_size", "padding", "negative_slope") if hasattr(layer, key)
    ]
    name = layer.activation.__name__ if isinstance(layer, stock.Activation) else type(layer).__name__
    return f"{name}({', '.join(details)})" if details else name
