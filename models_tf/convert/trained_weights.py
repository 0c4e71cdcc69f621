"""Reading the weights of a generated model that was trained further, as torch's tensors."""

from pathlib import Path

import keras

from harness.errors import InputError
from harness.workloads.signatures import Tensors
from models_tf import compat
from models_tf.convert.generated_model import GeneratedModel
from models_tf.convert.keras_file import load_keras_file


def torch_weights(twin: GeneratedModel, path: Path) -> Tensors:
    """Return the tensors that the file's layers hold, by their names in torch. `twin` is generated from the source."""
    _fill(twin, load_keras_file(path), path)
    stored = twin.built.builder.state.graph.tensors
    tensors: Tensors = {}
    for binding in twin.built.bindings.values():
        values = binding.slot.read(binding.slot.variable.numpy())
        if second := binding.added:  # torch keeps its second bias, and the first takes the rest of their sum
            values = values - stored[second.parameter].ravel()[second.places]
        weight = binding.weight
        tensors.setdefault(weight.parameter[1:], stored[weight.parameter].copy()).flat[weight.places] = values
    return tensors


def _fill(twin: GeneratedModel, trained: keras.Model, path: Path) -> None:
    """Give each layer that holds a torch weight the values of the trained layer of its name."""
    bound = {id(binding.slot.variable) for binding in twin.built.bindings.values()}
    by_name = {layer.name: layer for layer in compat.all_layers(trained)}
    own_names = set(twin.built.builder.state.variables.names)
    for layer in compat.all_layers(twin.model):
        holds_others = any(
            inner.name in own_names or isinstance(inner, keras.Model) for inner in compat.inner_layers(layer)
        )
        if layer.name not in own_names or holds_others or bound.isdisjoint(map(id, layer.weights)):
            continue
        values = by_name[layer.name].get_weights() if layer.name in by_name else []
        if [value.shape for value in values] != [tuple(variable.shape) for variable in layer.weights]:
            raise InputError(
                f"{path} has no layer {layer.name} like the one that a port of this model has. Name the factory that "
                "it was ported from, and keep its layers unchanged."
            )
        layer.set_weights(values)
