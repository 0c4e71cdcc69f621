"""The Keras twin of a user's torch model, as it is trained in a comparison."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from safetensors.numpy import save_file

from harness.graph.ir import Graph
from harness.model.generated_job import TwinWeights
from harness.model.generated_workload import (
    PLACES_FILE,
    WEIGHTS_FILE,
    GeneratedSettings,
    GeneratedWorkload,
    Variable,
    fixed_targets,
)
from harness.workloads.contract import Trace, Twin
from models_tf import compat, layer_map
from models_tf.convert.build import build
from models_tf.convert.exportable import call_flat
from models_tf.convert.generated_model import GeneratedModel
from models_tf.twins.landmarks import UnbiasedBatchNormalization

_LOSSES = {
    "mse": lambda targets, outputs: tf.square(outputs - targets),
    "l1": lambda targets, outputs: tf.abs(outputs - targets),
    "cross-entropy": tf.nn.softmax_cross_entropy_with_logits,
    "bce": tf.nn.sigmoid_cross_entropy_with_logits,
}


def describe(folder: Path) -> TwinWeights:
    """Build the twin of the graph in the folder, and save its first weights there, with their places in torch's."""
    graph = Graph.load(folder)
    built = build(graph)
    trained = {node.name for node in graph.nodes if node.op == "parameter" and node.args["trained"]}
    slots, places, variables = {}, {}, {}
    for name, binding in built.bindings.items():
        slots[name] = binding.slot
        places[name] = np.array(binding.weight.places, order="C")
        variables[name] = Variable(
            shape=tuple(binding.weight.shape),
            tensor=binding.weight.parameter[1:],
            trained=binding.weight.parameter in trained,
            folded=binding.added.parameter[1:] if binding.added else None,
        )
    save_file(layer_map.read(slots), folder / WEIGHTS_FILE)
    save_file(places, folder / PLACES_FILE)
    dropouts = [
        each for each in compat.all_layers(built.model) if isinstance(each, layers.Dropout | layers.AlphaDropout)
    ]
    return TwinWeights(variables, has_dropout=any(layer.rate for layer in dropouts))


class _BatchModel(keras.Model):
    """Takes a batch's inputs, and gives the one tensor that the loss is taken of."""

    def __init__(self, model: keras.Model, workload: GeneratedWorkload, first_only: bool) -> None:
        super().__init__(name="batch_model", dtype="float32")
        self.inner = model
        self.batch_axes = [each.batch_axis for each in workload.inputs]
        self.first_only = first_only
        self.built = True

    def call(self, inputs: list[tf.Tensor], training: bool = False) -> tf.Tensor:
        """Return all float outputs end to end, or the first alone with its last axis kept."""
        outputs = call_flat(self.inner, self.arranged(inputs), training)
        outputs = [tf.cast(output, tf.float32) for output in outputs if output.dtype.is_floating]
        if self.first_only:
            return tf.reshape(outputs[0], [-1, outputs[0].shape[-1]])
        return tf.concat([tf.reshape(output, [-1]) for output in outputs], 0)

    def arranged(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        """Return the inputs with their batch where the model wants it."""
        arranged = []
        for x, axis in zip(inputs, self.batch_axes, strict=True):
            if axis is None:
                x = x[0]
            elif axis != 0:
                x = keras.ops.moveaxis(x, 0, axis)
            arranged.append(x)
        return arranged


def twin(workload: GeneratedWorkload, settings: GeneratedSettings, mode: str) -> Twin:
    """Return the model that is built from the workload's graph, and its loss."""
    graph = Graph.load(workload.folder)
    built = build(graph, dropout=settings.dropout, batch_norm=UnbiasedBatchNormalization)
    slots = {name: binding.slot for name, binding in built.bindings.items()}
    for name, slot in slots.items():
        slot.variable.trainable = workload.variables[name].trained
    for layer in compat.all_layers(built.model):
        if mode == "xla" and hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False  # XLA cannot compile that kernel
    whole = _BatchModel(built.model, workload, first_only=settings.loss == "cross-entropy")

    def loss(outputs: tf.Tensor, batch: dict[str, tf.Tensor]) -> tf.Tensor:
        if outputs.shape.is_fully_defined():
            targets = tf.constant(fixed_targets(settings.loss, tuple(outputs.shape)))
        else:  # a loop has hidden the size
            with tf.init_scope():
                shape = whole([tf.zeros(x.shape, x.dtype) for x in workload.model_input(batch)]).shape
            targets = tf.reshape(tf.constant(fixed_targets(settings.loss, tuple(shape))), tf.shape(outputs))
        return tf.reduce_mean(_LOSSES[settings.loss](targets, outputs))

    def trace(inputs: list[tf.Tensor]) -> Trace:
        return layer_map.as_arrays(GeneratedModel(graph, built).traced(*whole.arranged(inputs)))

    def modules() -> list[tuple[keras.Operation, str]]:
        return list(built.builder.state.modules.values())

    return Twin(whole, loss, model_input=workload.model_input, slots=lambda: slots, trace=trace, modules=modules)
