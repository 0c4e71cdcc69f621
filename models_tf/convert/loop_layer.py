"""A loop over time as a Keras layer. The copy that a port delivers, `model.py`, needs only TensorFlow and Keras.

Importing this file lets `keras.saving.load_model` open a model that has one.
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from models_tf.compat import replace_recorded_calls


def _like(new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
    """Return `new` with the type and shape of `old`, which a graph loop's values must keep."""
    new = tf.cast(new, old.dtype)
    new.set_shape(old.shape)
    return new


@keras.saving.register_keras_serializable("twinbench")
class Loop(keras.layers.Layer):
    """Runs the model `step` once for each frame, in a graph loop.

    The layer takes `sequences` tensors with time first, `carried` first values, and then what every step reads.
    `step` takes the same, with one frame of each sequence, and gives the next carried values and then its results.
    The layer gives the last carried values, and then each result of all steps, with time first.
    """

    def __init__(self, step: keras.Model, sequences: int, carried: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.step = step
        self.sequences = sequences
        self.carried = carried
        self.built = True

    def split(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """Return the layer's inputs as the sequences, the carried values, and what every step reads."""
        inputs = list(inputs)
        end = self.sequences + self.carried
        return inputs[: self.sequences], inputs[self.sequences : end], inputs[end:]

    def advance(self, inputs: list[tf.Tensor], training: bool | None = None) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Take one step, and return the next carried values and the step's results."""
        results = keras.tree.flatten(self.step(inputs, training=training))
        pairs = zip(results, self.split(inputs)[1], strict=False)
        return [_like(new, old) for new, old in pairs], results[self.carried :]

    def call(self, inputs: Sequence[tf.Tensor], training: bool | None = None) -> list[tf.Tensor]:
        sequences, first, shared = self.split(inputs)
        length = sequences[0].shape[0] or tf.shape(sequences[0])[0]  # a fixed length stays a number
        frames = [tf.TensorArray(each.dtype, length).unstack(each) for each in sequences]

        def body(time: tf.Tensor, carried: list[tf.Tensor], arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
            carried, results = self.advance([*(each.read(time) for each in frames), *carried, *shared], training)
            return time + 1, carried, [array.write(time, result) for array, result in zip(arrays, results, strict=True)]

        empty = [tf.TensorArray(output.dtype, length) for output in self.step.outputs[self.carried :]]
        _, last, arrays = tf.while_loop(
            lambda time, *_: time < length, body, (0, first, empty), maximum_iterations=length
        )
        return [*last, *(array.stack() for array in arrays)]

    def compute_output_spec(self, inputs: Sequence[Any], training: bool | None = None) -> list[keras.KerasTensor]:
        length = inputs[0].shape[0]
        last = [keras.KerasTensor(x.shape, x.dtype) for x in self.step.outputs[: self.carried]]
        stacked = [keras.KerasTensor((length, *x.shape), x.dtype) for x in self.step.outputs[self.carried :]]
        return [*last, *stacked]

    def get_config(self) -> dict[str, Any]:
        self._swap_calls()
        try:
            step = keras.saving.serialize_keras_object(self.step)
        finally:
            self._swap_calls()
        for config in step["config"]["layers"]:  # or a layer that is also called outside would be loaded twice
            if any(layer.name == config["name"] and layer.weights for layer in self.step.layers):
                config["shared_object_id"] = id(self.step.get_layer(config["name"]))
        return {**super().get_config(), "step": step, "sequences": self.sequences, "carried": self.carried}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Loop":
        loop = cls(**{**config, "step": keras.saving.deserialize_keras_object(config["step"])})
        # Through `__dict__`, since Keras would track an attribute that is assigned.
        loop.__dict__["hidden_calls"] = {layer.name: [] for layer in loop.step.layers if layer.weights}
        loop._swap_calls()
        return loop

    def _swap_calls(self) -> None:
        """Hide the step's calls of its layers from Keras, or show them again. It does nothing unless this was loaded.

        A saved model numbers each layer's calls from 0, so the model around this loop must not see those of the step.
        """
        hidden = vars(self).get("hidden_calls", {})
        for name, calls in hidden.items():
            hidden[name] = replace_recorded_calls(self.step.get_layer(name), calls)
