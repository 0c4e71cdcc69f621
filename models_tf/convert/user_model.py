"""What a TensorFlow factory returns, as a function with a flat list of named tensors in and out."""

import contextlib
import inspect
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from harness.errors import InputError
from harness.model.factory import Factory
from harness.model.factory_source import WeightsFile
from harness.model.inputs import Places, jittered
from harness.model.job_parts import JobParts
from harness.naming import identifier, unique_names
from harness.workers import start_folder
from harness.workers.tracebacks import first_line
from harness.workloads.contract import LayerCall, Served, Trace
from harness.workloads.signatures import Run, Tensors
from models_tf import compat, layer_map
from models_tf.convert.capture.weights import is_stock, is_whole_layer, layer_names
from models_tf.convert.layer_places import noting_places
from models_tf.convert.repeated_layers import RepeatedLayers
from models_tf.twins.example_dataset import as_dataset

_SLOW_S = 1.0
_NOT_INPUTS = ("training", "mask", "kwargs")
_MODELS: Any = keras.Layer | tf.Module | tf.types.experimental.PolymorphicFunction


class UserModel:
    """The user's `model`, with its `example` as named arrays."""

    def __init__(self, factory: Factory, returned: Any) -> None:
        self.parts = job_parts(factory, returned)
        self.model, example = self.parts.model, self.parts.example_inputs(factory, "tf")
        self.factory = factory
        self.notes: list[str] = []
        self.lost_outputs: list[str] = []
        self.structure = example if isinstance(example, Mapping | tuple | list) else (example,)
        self.leaves = keras.tree.flatten(self.structure)
        self.places = [at for at, leaf in enumerate(self.leaves) if isinstance(leaf, np.ndarray) or tf.is_tensor(leaf)]
        if not self.places:
            raise InputError(f"{factory} gives no tensor or array among its example inputs. Return (model, (x,)).")
        arrays = [np.asarray(self.leaves[at]) for at in self.places]
        self.example = {
            name: array.astype(np.float32) if array.dtype.kind == "f" else array
            for name, array in zip(self._input_names(), arrays, strict=True)
        }
        if any(array.dtype.kind not in "fiub" for array in arrays):
            raise InputError(
                f"{factory} gives an input that is no array of real numbers. Text and the like have no place in the "
                "ported files: turn them into numbers before the model."
            )
        self.output_names: list[str] = []
        self.is_slow = False
        self.has_own_losses = False
        self.repeated = RepeatedLayers()

    def _input_names(self) -> list[str]:
        """Name each input after its key, else its `keras.Input` if the user has named that, else its argument."""
        paths = [path for path, _ in keras.tree.flatten_with_path(self.structure)]
        declared = [x.name for x in self._declared_inputs()]
        arguments = [] if is_stock(self.model) else self._argument_names()
        names = []
        for number, at in enumerate(self.places):
            if isinstance(paths[at][-1], str):
                names.append(paths[at][-1])
            elif declared and not declared[number].startswith(("keras_tensor", "input_layer")):
                names.append(declared[number])
            elif len(arguments) >= len(self.leaves):
                names.append(arguments[at])
            else:
                names.append("x" if len(self.places) == 1 else f"input_{number}")
        return unique_names(map(identifier, names))

    def _declared_inputs(self) -> list[keras.KerasTensor]:
        """Return the `keras.Input` of each of the example's arrays, or nothing for a subclassed model."""
        inputs = list(getattr(self.model, "inputs", ()))
        return inputs if len(inputs) == len(self.places) else []

    def declared_free(self) -> Places:
        """Return the axes, besides the batch, for which the model's inputs give no size."""
        pairs = zip(self.example, self._declared_inputs(), strict=False)
        return [(name, axis) for name, x in pairs for axis, size in enumerate(x.shape) if axis and size is None]

    @property
    def has_own_code(self) -> bool:
        layers = compat.all_layers(self.model)
        return not all(is_stock(layer) and not isinstance(layer, keras.layers.Lambda) for layer in layers)

    def _argument_names(self) -> list[str]:
        return [name for name in inspect.signature(self.function).parameters if name not in _NOT_INPUTS]

    @property
    def function(self) -> Any:
        """The Python function that computes the model."""
        if isinstance(self.model, keras.Layer):
            return self.model.call
        return getattr(self.model, "python_function", None) or self.model.__call__

    def example_with(self, inputs: Tensors) -> Any:
        """Return the example as a factory gives it, with these arrays in it."""
        return self._packed(list(inputs.values()))

    def _packed(self, inputs: Sequence[Any]) -> Any:
        leaves = list(self.leaves)
        for at, tensor in zip(self.places, inputs, strict=True):
            leaves[at] = tensor
        return keras.tree.pack_sequence_as(self.structure, leaves)

    @tf.autograph.experimental.do_not_convert
    def _arguments(self, inputs: Sequence[Any], training: bool) -> tuple[Sequence[Any], dict[str, Any]]:
        """Return the model's arguments, shaped like the example. One that takes one argument gets all in that."""
        given = self._packed(inputs)
        names = self._argument_names()
        together = len(names) == 1 and (len(given) > 1 or (isinstance(given, Mapping) and names[0] not in given))
        args: Sequence[Any] = []
        named = {}
        if together:
            args = [given]
        elif isinstance(given, Mapping):
            named = dict(given)
        else:
            args = given
        if isinstance(self.model, keras.Layer):
            named["training"] = training
        return args, named

    def result_of(self, inputs: Sequence[Any], training: Any = False) -> Any:
        args, named = self._arguments(inputs, training)
        return self.model(*args, **named)

    def call(self, inputs: Sequence[Any], training: Any = False) -> list[tf.Tensor]:
        result = self.result_of(inputs, training)
        if not self.output_names:
            self._name_outputs(result)
        return [leaf for leaf in keras.tree.flatten(result) if tf.is_tensor(leaf)]

    @tf.autograph.experimental.do_not_convert
    def _name_outputs(self, result: Any) -> None:
        leaves = keras.tree.flatten_with_path(result)
        self.lost_outputs = ["a NumPy array" for _, leaf in leaves if isinstance(leaf, np.ndarray)]
        self.lost_outputs += [f"a {x.dtype.name} tensor" for _, x in leaves if tf.is_tensor(x) and not _is_real(x)]
        paths = [path for path, leaf in leaves if tf.is_tensor(leaf)]
        names = ["output" if len(paths) == 1 else f"output_{at}" for at in range(len(paths))]
        for at, path in enumerate(paths):
            if path and isinstance(path[0], str):
                names[at] = identifier("_".join(map(str, path)))
        self.output_names = unique_names([*self.example, *names])[len(self.example) :]

    def run(self, inputs: Tensors) -> Tensors:
        with self.repeated.traced():
            return self.run_eagerly(inputs)

    def run_eagerly(self, inputs: Tensors) -> Tensors:
        outputs = self.call([tf.constant(x) for x in inputs.values()])
        if not outputs:
            raise InputError(f"The model of {self.factory} returns no tensor.")
        arrays = [np.asarray(output) for output in outputs]
        plain = [array.astype(np.float32) if array.dtype.kind == "f" else array for array in arrays]
        return dict(zip(self.output_names, plain, strict=True))

    def served(self) -> Served:
        return Served(self.model, lambda *inputs: self.call(inputs), self.output_names, self.modules())

    def modules(self) -> list[tuple[keras.Layer, str]]:
        """Return the layers for which the torch twin has a module. For any other, it calls functions."""
        whole = [(layer, name) for layer, name in layer_names(self.model).items() if is_whole_layer(layer)]
        return [(layer, name) for layer, name in whole if layer.weights or isinstance(layer, keras.layers.Dropout)]

    def trace(self, inputs: Tensors) -> Trace:
        return layer_map.as_arrays(self.traced(*map(tf.constant, inputs.values())))

    def traced(self, *inputs: tf.Tensor) -> Trace:
        """Run the model, and return the float output of each layer that holds no other, at its first call."""
        calls: dict[str, LayerCall] = {}

        def recording(name: str, call: Any) -> Any:
            def recorded(*args: Any, **named: Any) -> Any:
                output = call(*args, **named)
                if tf.is_tensor(output) and output.dtype.is_floating and tf.executing_eagerly():
                    calls.setdefault(name, LayerCall(name, outputs=output))
                return output

            return recorded

        with contextlib.ExitStack() as patches:
            for layer, name in layer_names(self.model).items():
                if is_whole_layer(layer):
                    patches.enter_context(mock.patch.object(layer, "call", recording(name, layer.call)))
            self.call(inputs)
        return list(calls.values())

    def rounding_otherwise(self, seed: int) -> Run:
        """Return the model with other last bits in its weights. Keras has no way into each op's result."""

        def run(inputs: Tensors) -> Tensors:
            generator = np.random.default_rng(seed)
            weights = self.model.get_weights()
            self.model.set_weights([jittered(np.asarray(weight), generator) for weight in weights])
            try:
                return self.run(inputs)
            finally:
                self.model.set_weights(weights)

        return run

    def parameter_sizes(self) -> list[int]:
        return [math.prod(variable.shape) for variable in self.model.trainable_variables]


def _is_real(x: tf.Tensor) -> bool:
    return bool(x.dtype.is_floating or x.dtype.is_integer or x.dtype.is_bool)


def job_parts(factory: Factory, returned: Any) -> JobParts:
    return JobParts.of(factory, returned, _MODELS, "Keras model or layer").with_pipelines(as_dataset)


def call_factory(factory: Factory) -> Any:
    """Return what the factory makes. It is seeded, so that every process gets the same, and sets no precision."""
    keras.utils.set_random_seed(0)
    policy = keras.config.dtype_policy()
    with noting_places(factory):
        returned = factory.call()
    keras.config.set_dtype_policy(policy)
    return returned


def build_on_example(program: UserModel, doing: str) -> None:
    factory = program.factory
    if not isinstance(program.model, keras.Layer):
        kind = type(program.model).__name__
        raise InputError(f"{factory} returned a {kind}, which has no layers to match. Return a Keras model.")
    if keras.config.dtype_policy().name == "float32":
        _compute_in_float32(program)
    started = time.process_time()
    with noting_places(factory), factory.blamed(doing), compat.building_eagerly():
        program.run(program.example)
    program.has_own_losses = bool(program.model.losses)
    program.is_slow = time.process_time() - started > _SLOW_S and program.has_own_code


def load_user_model(factory: Factory, weights: WeightsFile | None = None, returned: Any = None) -> UserModel:
    """Build the model that the factory has `returned`, or else makes now, and load the weights into it."""
    program = UserModel(factory, call_factory(factory) if returned is None else returned)
    build_on_example(program, "Running the model on its example")
    if weights:
        try:
            program.model.load_weights(start_folder.path() / weights.path)
        except Exception as error:  # Keras raises many kinds
            raise InputError(
                f"{weights.path} does not load into the model of {factory} ({first_line(error)[:160]}). "
                "Pass a .weights.h5 or .keras file of that model."
            ) from error
        program.repeated = RepeatedLayers()  # a traced layer may hold constants that it has made of its weights
        program.notes.append(f"Loaded the weights from {weights.path}.")
    return program


def _compute_in_float32(program: UserModel) -> None:
    mixed = [layer for layer in compat.all_layers(program.model) if layer.dtype_policy.name.startswith("mixed")]
    for layer in mixed:
        layer.dtype_policy = "float32"
    if mixed:
        program.notes.append("The model's mixed precision was turned off: the port computes in float32.")
