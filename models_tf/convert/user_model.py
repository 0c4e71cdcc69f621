"""What a factory returns, as a function with a flat list of named tensors in and out."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.errors import InputError
from harness.model.factory import Factory, model_and_example
from harness.model.factory_source import UserSource
from harness.workers.task_loop import first_line
from harness.workloads.description import Tensors

_MODELS: Any = keras.Layer | tf.Module | tf.types.experimental.PolymorphicFunction


class UserModel:
    def __init__(self, factory: Factory, returned: Any) -> None:
        self.model, example = model_and_example(factory, returned, _MODELS, "Keras model or layer")
        self.factory, self.notes = factory, list[str]()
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
        return (
            self.model.call
            if isinstance(self.model, keras.Layer)
            else getattr(self.model, "python_function", None) or self.model.__call__
        )

    @tf.autograph.experimental.do_not_convert
    def _arguments(self, inputs: Sequence[Any], training: bool) -> tuple[Sequence[Any], dict[str, Any]]:
        """Several inputs are one list where the model takes one argument."""
        leaves = list(self.leaves)
        for at, tensor in zip(self.places, inputs, strict=True):
            leaves[at] = tensor
        given = tf.nest.pack_sequence_as(self.structure, leaves)
        names = [
            name for name in inspect.signature(self.function).parameters if name not in ("training", "mask", "kwargs")
        ]
        together = len(names) == 1 and (len(given) > 1 or (isinstance(given, Mapping) and names[0] not in given))
        args, named = ([given], {}) if together else ([], dict(given)) if isinstance(given, Mapping) else (given, {})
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


def load_user_model(source: UserSource, returned: Any = None) -> UserModel:
    """It has run once, which builds it."""
    if returned is None:
        keras.utils.set_random_seed(0)
    program = UserModel(source.parsed, source.parsed.call() if returned is None else returned)
    if not isinstance(program.model, keras.Layer):
        raise InputError(
            f"{source.factory} returned a {type(program.model).__name__}, which has no layers to match. "
            "Return a Keras model."
        )
    with program.factory.blamed("Running the model on its example"):
        program.run(program.example)
    if source.weights:
        try:
            program.model.load_weights(source.weights)
        except Exception as error:  # Keras raises many kinds
            raise InputError(
                f"{source.weights} does not load into the model of {source.factory} ({first_line(error)[:160]}). "
                "Pass a .weights.h5 or .keras file of that model."
            ) from error
        program.notes.append(f"Loaded the weights from {source.weights}.")
    return program
