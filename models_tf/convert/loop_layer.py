"""A loop over time as a Keras layer. It needs TensorFlow and Keras alone.

Importing this file lets `keras.saving.load_model` open a model that has one.
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf


def _like(new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
    """A graph loop's values must keep their type and shape."""
    new = tf.cast(new, old.dtype)
    new.set_shape(old.shape)
    return new


@keras.saving.register_keras_serializable("twinbench")
class Loop(keras.layers.Layer):
    """Takes `sequences` tensors with time first, `carried` first values, and then what every step reads.

    `step` takes the same, with one frame of each sequence, and gives the next carried values and then its results.
    The layer gives the last carried values, and then each result of all steps, with time first.
    """

    def __init__(self, step: keras.Model, sequences: int, carried: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.step, self.sequences, self.carried = step, sequences, carried
        self.built = True

    def split(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        inputs, shared = list(inputs), self.sequences + self.carried
        return inputs[: self.sequences], inputs[self.sequences : shared], inputs[shared:]

    def advance(self, inputs: list[tf.Tensor], training: bool | None = None) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        results = keras.tree.flatten(self.step(inputs, training=training))
        pairs = zip(results, self.split(inputs)[1], strict=False)
        return [_like(new, old) for new, old in pairs], results[self.carried :]

    def call(self, inputs: Sequence[tf.Tensor], training: bool | None = None) -> list[tf.Tensor]:
        sequences, first, shared = self.split(inputs)
        length = sequences[0].shape[0] or tf.shape(sequences[0])[0]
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
        return [
            keras.KerasTensor(output.shape if at < self.carried else (inputs[0].shape[0], *output.shape), output.dtype)
            for at, output in enumerate(self.step.outputs)
        ]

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
        loop.__dict__["_hidden_calls"] = {layer.name: [] for layer in loop.step.layers if layer.weights}
        loop._swap_calls()
        return loop

    def _swap_calls(self) -> None:
        """A saved model numbers each layer's calls from 0, so the one around this must not see those of the step."""
        hidden = vars(self).get("_hidden_calls", {})
        for name, calls in hidden.items():
            record = vars(self.step.get_layer(name))
            hidden[name], record["_inbound_nodes"] = record["_inbound_nodes"], calls
