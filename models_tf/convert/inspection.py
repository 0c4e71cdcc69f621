"""Describes a hand-written Keras model layer by layer, so that it can be matched with another model."""

import contextlib
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers as stock

from harness.model.layer_matching import Layer, Place
from harness.naming import unique_names
from harness.workloads.contract import Slot
from harness.workloads.description import Tensors
from models_tf import compat, layer_map
from models_tf.convert.call_recorder import CallRecorder
from models_tf.convert.capture.weights import named_variables
from models_tf.convert.layer_places import place_of
from models_tf.convert.user_model import UserModel
from models_tf.twins.augmentation_layer import AugmentationLayer

_IDENTITIES = stock.InputLayer | stock.Dropout | stock.Identity


class Inspection:
    """A Keras model behind the `Inspected` protocol. Call `layers` first: it gives the names for `read` and `write`."""

    def __init__(self, program: UserModel) -> None:
        self.program = program
        self.example = program.example
        self.notes = program.notes
        self.run = program.run_eagerly
        self.slots: dict[str, layer_map.Slots] = {}
        self._buffer_slots: dict[str, layer_map.Slots] = {}
        self._normalisations = [each for each in _walk(program.model) if isinstance(each, stock.Normalization)]

    def layers(self, inputs: Tensors) -> list[Layer]:
        """Run the model, and return its layers with weights in the order of their first calls. Uncalled ones follow."""
        found: list[Layer] = []
        recorder = CallRecorder()
        self.slots = {}
        with contextlib.ExitStack() as stack:
            stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
            tf.config.run_functions_eagerly(True)
            for layer in dict.fromkeys(_walk(self.program.model)):
                described = self._describe(layer)
                found += described
                if _is_recorded(layer, described):
                    stack.enter_context(recorder.recording(layer, described))
            self.run(inputs)
        uncalled = [layer for layer in found if layer not in recorder.called]
        return [layer for layer in (*recorder.called, *uncalled) if layer.shapes]

    def _describe(self, layer: keras.Layer) -> list[Layer]:
        """Return the neutral layers that a Keras layer stands for, and keep their slots."""
        kind = layer_map.layer_kind(layer)
        described: list[Layer] = []
        for suffix, slots in layer_map.neutral_layers(layer).items():
            name = unique_names([*self.slots, layer.name + suffix])[-1]
            self.slots[name] = slots
            shapes = {role: _neutral_shape(slot) for role, slot in slots.items()}
            # A separable convolution's settings are those of its first part.
            settings = {} if described else _settings(layer, kind)
            described.append(Layer(name, kind, shapes, settings, place_of(layer)))
        return described

    def operations(self) -> dict[str, keras.Layer]:
        self.slots = {}
        found = {
            each.name: layer for layer in dict.fromkeys(_walk(self.program.model)) for each in self._describe(layer)
        }
        return {name: layer for name, layer in found.items() if layer_map.layer_kind(layer) != layer_map.UNKNOWN_KIND}

    def change(self, name: str, settings: Mapping[str, Any]) -> None:
        layer = self.operations()[name]
        for key, value in settings.items():
            if key == "padding":
                _pad_before(layer, value)
            else:
                setattr(layer, key, 1 - value if key == "momentum" else value)

    def places(self, name: str) -> dict[str, Place]:
        names = {id(variable): own for own, variable in named_variables(self.program.model).items()}
        slots = self.slots[name].items()
        return {role: Place.of(slot, names[id(slot.variable)], slot.variable.trainable) for role, slot in slots}

    def own_tensors(self) -> tuple[Tensors, list[str]]:
        named = named_variables(self.program.model).items()
        slots = {name: Slot(variable) for name, variable in named if "float" in variable.dtype}
        return layer_map.read(slots), [name for name, variable in named if variable.trainable]

    def buffers(self) -> list[Layer]:
        found = []
        self._buffer_slots = {}
        for layer in dict.fromkeys(_walk(self.program.model)):
            for variable in _own_frozen_variables(layer):
                name = unique_names([*self.slots, *self._buffer_slots, f"{layer.name}.{variable.name}"])[-1]
                slot = Slot(variable, np.squeeze)
                self._buffer_slots[name] = {"value": slot}
                found.append(Layer(name, "buffer", {"value": _neutral_shape(slot)}))
        return found

    def dropout_rates(self) -> list[float]:
        """Return the model's distinct dropout rates above zero, lowest first."""
        layers = compat.all_layers(self.program.model)
        rates = [layer.rate if isinstance(layer, stock.Dropout) else getattr(layer, "dropout", 0) for layer in layers]
        return sorted({round(rate, 6) for rate in rates if isinstance(rate, float) and rate})

    def augmentations(self) -> list[str]:
        layers = [layer for layer in compat.all_layers(self.program.model) if isinstance(layer, AugmentationLayer)]
        return [wanted for layer in layers for wanted in layer.augmenter.spec.wanted]

    def read(self, name: str) -> Tensors:
        return layer_map.read(self.slots.get(name) or self._buffer_slots[name])

    def write(self, name: str, tensors: Tensors) -> None:
        layer_map.write(self.slots.get(name) or self._buffer_slots[name], tensors)
        for layer in self._normalisations:  # it computes with copies of its variables
            layer.finalize_state()

    def save(self, folder: Path) -> list[str]:
        """Save the weights, and the whole model if Keras can load it again. Return the names of the files."""
        self.program.model.save_weights(folder / "model.weights.h5")
        try:
            self.program.model.save(folder / "model.keras")
            keras.saving.load_model(folder / "model.keras", compile=False)
        except Exception:  # Keras raises many kinds
            traceback.print_exc()
            return ["model.weights.h5"]
        return ["model.weights.h5", "model.keras"]


def _pad_before(layer: keras.Layer, sides: Sequence[Sequence[int]]) -> None:
    """Have a convolution pad its input by these numbers, in the place of its own `same`."""
    call = layer.call
    widths = [(0, 0), (0, 0), *sides] if layer.data_format == "channels_first" else [(0, 0), *sides, (0, 0)]
    layer.padding = "valid"
    layer.call = lambda inputs: call(keras.ops.pad(inputs, widths))


def _walk(layer: keras.Layer) -> Iterator[keras.Layer]:
    """Yield the layer and those inside it, without looking into a layer of a known kind."""
    yield layer
    if layer_map.layer_kind(layer) == layer_map.UNKNOWN_KIND:
        for inner in compat.inner_layers(layer):
            yield from _walk(inner)


def _own_frozen_variables(layer: keras.Layer) -> list[keras.Variable]:
    """Return the variables that a layer of no known kind has made itself, and does not train."""
    if layer_map.layer_kind(layer) != layer_map.UNKNOWN_KIND or isinstance(layer, AugmentationLayer):
        return []
    if isinstance(layer, stock.Normalization):  # its count serves only `adapt`
        return [variable for variable in layer.weights if variable.name != "count"]
    others = [
        *compat.own_trainable_variables(layer),
        *(w for inner in compat.inner_layers(layer) for w in inner.weights),
    ]
    return [variable for variable in layer.weights if not any(variable is other for other in others)]


def _is_recorded(layer: keras.Layer, described: list[Layer]) -> bool:
    """Return whether the layer's calls matter: it is of a known kind, or is one step without weights."""
    if layer_map.layer_kind(layer) != layer_map.UNKNOWN_KIND:
        return True
    return not (described or compat.inner_layers(layer) or isinstance(layer, _IDENTITIES))


def _neutral_shape(slot: Slot) -> tuple[int, ...]:
    return slot.layout(np.broadcast_to(np.int8(0), slot.variable.shape)).shape


def _settings(layer: keras.Layer, kind: str) -> dict[str, Any]:
    """Return what decides a layer's result besides its weights, in torch's terms."""
    settings: dict[str, Any] = {}
    if kind in ("lstm", "gru", "rnn"):
        cell = getattr(layer, "cell", layer)
        settings["activation"] = cell.activation.__name__
        if kind == "gru":
            settings["reset_after"] = cell.reset_after
        if kind != "rnn":
            settings["gate activation"] = cell.recurrent_activation.__name__
    elif kind in ("convolution", "transposed convolution"):
        settings = {"stride": list(layer.strides), "dilation": list(layer.dilation_rate), "padding": layer.padding}
    elif kind in ("batch norm", "layer norm", "group norm"):
        settings["epsilon"] = layer.epsilon
        if kind == "batch norm":
            settings["momentum"] = round(1 - layer.momentum, 9)
        if kind == "group norm" and layer.groups > 0:
            settings["groups"] = layer.groups
    elif kind == "attention":
        settings["heads"] = layer.num_heads
    return settings
