"""The Keras twin of a user's model in a comparison: that model itself, or the one generated from it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from safetensors.numpy import load_file, save_file

from harness.errors import Unavailable
from harness.graph.ir import Graph
from harness.model.factory import Factory
from harness.model.generated_job import TwinWeights
from harness.model.generated_workload import (
    PLACES_FILE,
    WEIGHTS_FILE,
    GeneratedSettings,
    GeneratedWorkload,
    KerasWorkload,
    Variable,
    fixed_targets,
)
from harness.workloads.contract import Slot, Trace, Twin
from models_tf import compat, layer_map
from models_tf.convert.build import Built, build
from models_tf.convert.capture.weights import is_stock, named_variables
from models_tf.convert.exportable import call_flat
from models_tf.convert.generated_model import GeneratedModel
from models_tf.convert.loop_layer import Loop
from models_tf.convert.user_job import STOCK_LOSSES, own_optimiser
from models_tf.convert.user_model import UserModel
from models_tf.loops.scanned_layer import scanned_loop_class
from models_tf.twins.augmentation_layer import AugmentationLayer
from models_tf.twins.landmarks import UnbiasedBatchNormalization

Forward = Callable[[Sequence[tf.Tensor], bool], list[tf.Tensor]]
"""Takes the inputs in order, and whether to train."""


def describe(folder: Path, factory: Factory) -> TwinWeights:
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


class _Parts(NamedTuple):
    """What a twin needs of a model, be it the user's or a generated one."""

    model: keras.Layer
    run: Forward
    slots: dict[str, Slot]
    traced: Callable[..., Trace]
    modules: list[tuple[keras.Operation, str]]


class _BatchModel(keras.Model):
    """Takes a batch's inputs, and gives the one tensor that the loss is taken of."""

    def __init__(self, model: keras.Layer, run: Forward, workload: GeneratedWorkload, first_only: bool) -> None:
        super().__init__(name="batch_model", dtype="float32")
        self.inner = model
        self.run = run
        self.batch_axes = [each.batch_axis for each in workload.inputs]
        self.first_only = first_only
        self.built = True

    def call(self, inputs: list[tf.Tensor], training: bool = False) -> tf.Tensor:
        """Return all float outputs end to end, or the first alone with its last axis kept."""
        outputs = self.run(self.arranged(inputs), training)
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


class _LossModel(keras.Model):
    """Takes a job's batch, and gives its loss."""

    def __init__(self, model: keras.Layer, run: Forward) -> None:
        super().__init__(name="loss_model", autocast=False)
        self.inner = model
        self.run = run
        self.built = True

    def call(self, batch: list[tf.Tensor], training: bool = False) -> tf.Tensor:
        return self.run(batch, training)[-1]


def generated_twin(workload: GeneratedWorkload, settings: GeneratedSettings, mode: str) -> Twin:
    """Return the model that is built from the graph of the user's torch model."""
    graph = Graph.load(workload.folder)
    notes: list[str] = []
    built = build(graph, dropout=settings.dropout, batch_norm=UnbiasedBatchNormalization, loop=_loop_class(mode, notes))
    slots = {name: binding.slot for name, binding in built.bindings.items()}
    return dataclasses.replace(_twin(_as_built(graph, built, slots), workload, settings, mode), notes=notes)


def _loop_class(mode: str, notes: list[str]) -> type[Loop]:
    return scanned_loop_class(notes) if mode == "xla" else Loop


def users_twin(workload: KerasWorkload, settings: GeneratedSettings, mode: str) -> Twin:
    """Return the user's model as it stands. For a tuned arm, one with a loop is built anew from its graph."""
    if (mode == "rolled" and workload.has_python_loop) or (mode == "xla" and workload.has_loop):
        graph = Graph.load(workload.folder)
        notes: list[str] = []
        built = build(graph, dropout=settings.dropout, loop=_loop_class(mode, notes))
        twin = _twin(_as_built(graph, built, _slots_in_rebuilt(built, workload)), workload, settings, mode)
        return dataclasses.replace(twin, notes=notes)
    program, factory_s = workload.users_program("tf")
    return dataclasses.replace(twin_of(program, workload, settings, mode), factory_s=factory_s)


def twin_of(program: UserModel, workload: GeneratedWorkload, settings: GeneratedSettings, mode: str) -> Twin:
    """Return the user's model with their optimiser and pipeline, set to train the workload's weights."""
    if not settings.dropout:
        _turn_noise_off(program.model)
    slots = workload.slots_in(named_variables(program.model))
    twin = _twin(
        _Parts(program.model, program.call, slots, program.traced, program.modules()), workload, settings, mode
    )
    own = own_optimiser(program) if workload.keeps_own_optimiser(settings) else None
    return dataclasses.replace(twin, own_optimiser=own, pipeline=program.parts.data)


def _turn_noise_off(model: keras.Layer) -> None:
    for layer in filter(is_stock, compat.all_layers(model)):
        for setting in vars(layer).keys() & {"rate", "stddev", "dropout", "recurrent_dropout"}:
            setattr(layer, setting, 0.0)
    for layer in compat.all_layers(model):
        if isinstance(layer, AugmentationLayer):
            layer.is_enabled = False


def _slots_in_rebuilt(built: Built, workload: GeneratedWorkload) -> dict[str, Slot]:
    """Return where each weight lies in a model that was built from the graph of the user's Keras model."""
    places = load_file(workload.folder / PLACES_FILE)
    slots = {}
    for name, variable in workload.variables.items():
        for binding in built.bindings.values():
            held = binding.weight.places.ravel()
            if binding.weight.parameter[1:] == variable.tensor and np.isin(places[name], held).all():
                order = np.argsort(held)
                indices = order[np.searchsorted(held, places[name], sorter=order)]
                slots[name] = Slot(binding.slot.variable, functools.partial(_taken, binding.slot, indices))
        if name not in slots and variable.trained:
            raise Unavailable(f"The rolled model holds {variable.tensor} in pieces, so it cannot start from its value.")
    return slots


def _taken(slot: Slot, indices: np.ndarray, stored: np.ndarray) -> np.ndarray:
    return np.take(slot.layout(stored), indices)


def _as_built(graph: Graph, built: Built, slots: dict[str, Slot]) -> _Parts:
    run, traced = functools.partial(call_flat, built.model), GeneratedModel(graph, built).traced
    return _Parts(built.model, run, slots, traced, list(built.builder.state.modules.values()))


def _twin(parts: _Parts, workload: GeneratedWorkload, settings: GeneratedSettings, mode: str) -> Twin:
    trained = {id(slot.variable) for name, slot in parts.slots.items() if workload.variables[name].trained}
    for variable in parts.model.weights:
        variable.trainable = id(variable) in trained
    for layer in compat.all_layers(parts.model):
        if mode == "xla" and hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False  # XLA cannot compile that kernel
    if workload.training:
        return _twin_of_a_job(parts, workload)
    whole = _BatchModel(parts.model, parts.run, workload, first_only=settings.loss == "cross-entropy")

    @functools.cache
    def targets_of(shape: tuple[int, ...]) -> tf.Tensor:
        with tf.init_scope():  # as a constant of the graph, they would make its start grow with their size
            return tf.constant(fixed_targets(settings.loss, shape))

    def loss(outputs: tf.Tensor, batch: dict[str, tf.Tensor]) -> tf.Tensor:
        if outputs.shape.is_fully_defined():
            targets = targets_of(tuple(outputs.shape))
        else:  # a loop has hidden the size
            with tf.init_scope():
                shape = whole([tf.zeros(x.shape, x.dtype) for x in workload.model_input(batch)]).shape
            targets = tf.reshape(targets_of(tuple(shape)), tf.shape(outputs))
        return tf.reduce_mean(STOCK_LOSSES[settings.loss](targets, outputs))

    def trace(inputs: list[tf.Tensor]) -> Trace:
        return layer_map.as_arrays(parts.traced(*whole.arranged(inputs)))

    return Twin(
        whole,
        loss,
        model_input=workload.model_input,
        slots=lambda: parts.slots,
        trace=trace,
        modules=lambda: parts.modules,
    )


def _twin_of_a_job(parts: _Parts, workload: GeneratedWorkload) -> Twin:
    def outputs(batch: list[tf.Tensor]) -> np.ndarray:
        return workload.joined_outputs([tf.cast(x, tf.float64).numpy() for x in parts.run(batch, False)[:-1]])

    return Twin(
        _LossModel(parts.model, parts.run),
        lambda loss, batch: loss,
        model_input=workload.model_input,
        slots=lambda: parts.slots,
        trace=lambda batch: layer_map.as_arrays(parts.traced(*batch)),
        modules=lambda: parts.modules,
        outputs=outputs,
    )
