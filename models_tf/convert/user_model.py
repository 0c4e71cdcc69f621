"""What a TensorFlow factory returns, as a function with a flat list of named tensors in and out."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.errors import InputError
from harness.model.factory import Factory, model_and_example
from harness.model.factory_source import WeightsFile
from harness.model.inputs import jittered
from harness.workers.tracebacks import first_line
from harness.workloads.signatures import Run, Tensors
from models_tf.convert.layer_places import noting_places

_MODELS: Any = keras.Layer | tf.Module | tf.types.experimental.PolymorphicFunction


class UserModel:
    """The user's `model`, with its `example` as named arrays."""

    def __init__(self, factory: Factory, returned: Any) -> None:
        self.model, example = model_and_example(factory, returned, _MODELS, "Keras model or layer")
        self.factory = factory
        self.notes: list[str] = []
        self.lost_outputs: list[str] = []
        self.structure = example if isinstance(example, Mapping | tuple | list) else (example,)
        self.leaves = tf.nest.flatten(self.structure)
        self.places = [at for at, leaf in enumerate(self.leaves) if isinstance(leaf, np.ndarray) or tf.is_tensor(leaf)]
        if not self.places:
            raise InputError(f"{factory} gives no tensor or array among its example inputs. Return (model, (x,)).")
        arrays = [np.asarray(self.leaves[at]) for at in self.places]
        self.example = {
            f"input_{at}": array.astype(np.float32) if array.dtype.kind == "f" else array
            for at, array in enumerate(arrays)
        }

    @property
    def function(self) -> Any:
        """The Python function that computes the model."""
        if isinstance(self.model, keras.Layer):
            return self.model.call
        return getattr(self.model, "python_function", None) or self.model.__call__

    @tf.autograph.experimental.do_not_convert
    def _arguments(self, inputs: Sequence[Any], training: bool) -> tuple[Sequence[Any], dict[str, Any]]:
        """Return the model's arguments, shaped like the example. One that takes one argument gets all in that."""
        leaves = list(self.leaves)
        for at, tensor in zip(self.places, inputs, strict=True):
            leaves[at] = tensor
        given = tf.nest.pack_sequence_as(self.structure, leaves)
        names = [
            name for name in inspect.signature(self.function).parameters if name not in ("training", "mask", "kwargs")
        ]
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

    def call(self, inputs: Sequence[Any], training: bool = False) -> list[tf.Tensor]:
        args, named = self._arguments(inputs, training)
        return [leaf for leaf in tf.nest.flatten(self.model(*args, **named)) if tf.is_tensor(leaf)]

    def run(self, inputs: Tensors) -> Tensors:
        outputs = self.call([tf.constant(x) for x in inputs.values()])
        if not outputs:
            raise InputError(f"The model of {self.factory} returns no tensor.")
        return {
            f"output_{at}" if len(outputs) > 1 else "output": np.asarray(output) for at, output in enumerate(outputs)
        }

    def rounding_otherwise(self, seed: int) -> Run:
        """Return the model with other last bits in its weights. Keras has no way into each op's result."""

        def run(inputs: Tensors) -> Tensors:
            generator = np.random.default_rng(seed)
            values = [(variable, jittered(variable.numpy(), generator)) for variable in self.model.weights]
            with keras.StatelessScope(values):
                return self.run(inputs)

        return run

    def parameter_sizes(self) -> list[int]:
        return [math.prod(variable.shape) for variable in self.model.trainable_variables]


def load_user_model(factory: Factory, weights: WeightsFile | None = None) -> UserModel:
    """Call the factory, seeded so that every process makes the same model, and load the weights into its model."""
    keras.utils.set_random_seed(0)
    with noting_places(factory):
        program = UserModel(factory, factory.call())
        if not isinstance(program.model, keras.Layer):
            kind = type(program.model).__name__
            raise InputError(f"{factory} returned a {kind}, which has no layers to match. Return a Keras model.")
        with factory.blamed("Running the model on its example"):
            program.run(program.example)  # this builds it
    if weights:
        try:
            program.model.load_weights(weights.path)
        except Exception as error:  # Keras raises many kinds
            raise InputError(
                f"{weights.path} does not load into the model of {factory} ({first_line(error)[:160]}). "
                "Pass a .weights.h5 or .keras file of that model."
            ) from error
        program.notes.append(f"Loaded the weights from {weights.path}.")
    return program
