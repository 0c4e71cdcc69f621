"""A Keras model with named inputs and outputs: what any source loads in TensorFlow, and what `export.py` writes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.graph.layer_names import NumberedLayers, SourceLayer
from harness.workloads.contract import Served, Trace
from harness.workloads.signatures import Signature, Tensors
from models_tf import compat, layer_map

Function = Callable[..., dict[str, tf.Tensor]]
"""Takes a signature's inputs in order, and returns its outputs by name."""


def call_flat(model: keras.Model, inputs: Sequence[Any], training: bool = False) -> list[tf.Tensor]:
    """Call a functional model on its inputs in order, and return its outputs in order."""
    return list(keras.tree.flatten(model(inputs[0] if len(inputs) == 1 else list(inputs), training=training)))


def named_outputs(model: keras.Model, names: Sequence[str]) -> Function:
    """Return the model in inference mode, with these names for its outputs."""
    return lambda *inputs: dict(zip(names, call_flat(model, inputs), strict=True))


def run_on_arrays(function: Function, inputs: Tensors) -> Tensors:
    return {name: np.asarray(output) for name, output in function(*inputs.values()).items()}


@dataclass
class Exportable(ABC):
    model: keras.Model
    output_names: Sequence[str]
    layer_source: str | None
    """The Python that defines its custom layers, if it has any."""

    def function(self, signature: Signature) -> Function:
        return named_outputs(self.model, self.output_names)

    def named_operations(self) -> list[tuple[keras.Operation, SourceLayer]]:
        """Return the model's layers and operations, each with the name that it gets in a converted file."""
        return [(layer, SourceLayer(layer.name)) for layer in compat.all_layers(self.model)[1:]]

    def numbered_layers(self) -> NumberedLayers:
        named = self.named_operations()
        numbers = {id(operation): number for number, (operation, _) in enumerate(named)}
        makers = (id(compat.origin_of(y).operation) for y in self.model.outputs)
        of_outputs = {name: numbers[key] for name, key in zip(self.output_names, makers, strict=True) if key in numbers}
        return NumberedLayers([layer for _, layer in named], of_outputs)

    @abstractmethod
    def traced(self, *inputs: tf.Tensor) -> Trace:
        """Run the whole model, and return a trace that holds tensors."""

    def run(self, inputs: Tensors) -> Tensors:
        return run_on_arrays(named_outputs(self.model, self.output_names), inputs)

    def trace(self, inputs: Tensors) -> Trace:
        return layer_map.as_arrays(self.traced(*map(tf.constant, inputs.values())))

    def served(self) -> Served:
        return Served(
            self.model, lambda *inputs: call_flat(self.model, inputs), self.output_names, twin_model=self.model
        )

    def load_weights(self, path: Path) -> None:
        self.model.load_weights(path)
