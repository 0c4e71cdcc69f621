"""The Keras twin of a user's torch model, fed with flat examples."""

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from safetensors.numpy import save_file

from harness.graph.ir import Graph
from harness.model.generated_workload import (
    PLACES_FILE,
    WEIGHTS_FILE,
    Packed,
    UserSettings,
    Variable,
    layout_of,
    targets,
)
from harness.workers.task_loop import Context
from harness.workloads.contract import Twin
from models_tf import layer_map
from models_tf.convert.build import build
from models_tf.convert.tasks import awaited
from models_tf.twins.landmarks import UnbiasedBatchNormalization


def describe(context: Context, work: str) -> dict[str, Any]:
    awaited(context)
    return describe_twin(Path(work))


def describe_twin(folder: Path) -> dict[str, Any]:
    """Write the twin's first weights, and where they lie in torch's tensors."""
    graph = Graph.load(folder)
    built, trained = (
        build(graph),
        {node.name for node in graph.nodes if node.op == "parameter" and node.args["trained"]},
    )
    weights = layer_map.read({name: binding.slot for name, binding in built.bindings.items()})
    save_file(weights, folder / WEIGHTS_FILE)
    save_file(
        {name: np.array(each.weight.places, order="C") for name, each in built.bindings.items()}, folder / PLACES_FILE
    )
    variables = {
        name: Variable(
            list(each.weight.shape),
            each.weight.parameter[1:],
            each.weight.parameter in trained,
            each.added.parameter[1:] if each.added else None,
        )
        for name, each in built.bindings.items()
    }
    drops = any(
        isinstance(layer, layers.Dropout | layers.AlphaDropout) and layer.rate
        for layer in built.model._flatten_layers()
    )
    return {"variables": variables, "dropout": drops}


class _Fed(keras.Model):
    def __init__(self, model: keras.Model, inputs: list[Packed], first_only: bool) -> None:
        super().__init__(name="fed", dtype="float32")
        self.inner, self.first_only = model, first_only
        self.unpack = lambda flat: [_unpacked(flat, packed) for packed in inputs]
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        """All float outputs end to end; or the first alone, with its last axis kept."""
        inputs = self.unpack(tf.reshape(x, [x.shape[0], -1]))
        outputs = keras.tree.flatten(self.inner(inputs[0] if len(inputs) == 1 else inputs, training=training))
        outputs = [tf.cast(output, tf.float32) for output in outputs if output.dtype.is_floating]
        if self.first_only:
            return tf.reshape(outputs[0], [-1, outputs[0].shape[-1]])
        return tf.concat([tf.reshape(output, [-1]) for output in outputs], 0)


def _unpacked(flat: tf.Tensor, packed: Packed) -> tf.Tensor:
    x = tf.cast(
        tf.reshape(flat[:, packed.start : packed.start + math.prod(packed.shape)], [-1, *packed.shape]), packed.dtype
    )
    return (
        x[0] if packed.batch_axis is None else keras.ops.moveaxis(x, 0, packed.batch_axis) if packed.batch_axis else x
    )


def twin(settings: UserSettings, mode: str) -> Twin:
    layout = layout_of(settings)
    built = build(Graph.load(Path(settings.folder)), dropout=settings.dropout, batch_norm=UnbiasedBatchNormalization)
    for name, binding in built.bindings.items():
        binding.slot.variable.trainable = layout.variables[name].trained
    for layer in built.model._flatten_layers():
        if mode == "xla" and hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False  # XLA cannot compile that kernel

    def loss(outputs: tf.Tensor, batch: dict[str, tf.Tensor]) -> tf.Tensor:
        if outputs.shape.is_fully_defined():
            wanted = tf.constant(targets(settings.loss, tuple(outputs.shape)))
        else:  # a loop has hidden the size
            wanted = tf.reshape(tf.constant(targets(settings.loss, shape_for(batch["x"]))), tf.shape(outputs))
        return tf.reduce_mean(_LOSSES[settings.loss](wanted, outputs))

    def shape_for(x: tf.Tensor) -> tuple[int, ...]:
        with tf.init_scope():
            return tuple(fed(tf.zeros(x.shape)).shape)

    fed = _Fed(built.model, layout.inputs, settings.loss == "cross-entropy")
    return Twin(fed, loss, slots=lambda: {name: binding.slot for name, binding in built.bindings.items()})


_LOSSES = {
    "mse": lambda wanted, outputs: tf.square(outputs - wanted),
    "l1": lambda wanted, outputs: tf.abs(outputs - wanted),
    "cross-entropy": tf.nn.softmax_cross_entropy_with_logits,
    "bce": tf.nn.sigmoid_cross_entropy_with_logits,
}
