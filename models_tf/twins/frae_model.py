"""The feedback recurrent autoencoder as a Keras model. It needs TensorFlow and Keras alone.

Importing this file lets `keras.saving.load_model` open a saved one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("twinbench")
class Quantiser(keras.layers.Layer):
    """The nearest codebook vector and its index, with a straight-through gradient."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size

    def build(self, input_shape: Sequence[int | None]) -> None:
        self.codebook = self.add_weight(name="codebook", shape=(self.size, input_shape[-1]), trainable=False)

    def call(self, latent: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        distances = tf.reduce_sum(tf.square(tf.stop_gradient(latent)[:, None] - self.codebook), -1)
        indices = tf.argmin(distances, -1, tf.int32)
        # In this order the value is exactly the codebook's, so that a decoder stays in step with its encoder.
        return tf.gather(self.codebook, indices) + (latent - tf.stop_gradient(latent)), indices

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": self.size}


@keras.saving.register_keras_serializable("twinbench")
class Frae(keras.Model):
    """Maps (batch, time, channels) to its reconstruction, each frame from the past alone."""

    def __init__(
        self,
        channels: int = 8,
        hidden: Sequence[int] = (20, 20),
        activations: Sequence[str] = ("tanh",),
        latent: int = 6,
        latent_activation: str = "swish",
        history: int = 1,
        feedback_gradient: bool = True,
        codebook_size: int = 0,
        unroll: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.channels, self.hidden, self.activations = channels, tuple(hidden), tuple(activations)
        self.latent, self.latent_activation, self.state_size = latent, latent_activation, history * channels
        self.feedback_gradient, self.codebook_size, self.unroll = feedback_gradient, codebook_size, unroll
        each = list(activations) * len(hidden) if len(activations) == 1 else activations
        units = list(zip(hidden, each, strict=True))
        self.encoder = _stack("encoder", channels + self.state_size, [*units, (latent, latent_activation)])
        self.decoder = _stack("decoder", latent + self.state_size, [*units[::-1], (channels, "linear")])
        if codebook_size:
            self.quantiser = Quantiser(codebook_size, name="quantiser")
            self.quantiser.build((None, latent))
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self._scan(self.step, x, None, {"output": self.channels})["output"]

    def run(self, x: tf.Tensor, state: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        """`output`, `latents` and, with a codebook, `indices` of every frame, and the `state` to go on from."""
        widths = {"output": self.channels, "latents": self.latent} | ({"indices": 0} if self.codebook_size else {})
        return self._scan(self.step, x, state, widths)

    def decode(self, indices: tf.Tensor, state: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        """`output` and `state` from the (batch, time) indices alone."""
        codes = tf.gather(self.quantiser.codebook, indices)
        return self._scan(self.decode_step, codes, state, {"output": self.channels})

    def step(self, frame: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """`run` for one (batch, channels) frame."""
        latents = _through(self.encoder, tf.concat([frame, state], -1))
        if not self.codebook_size:
            return {**self.decode_step(latents, state), "latents": latents}
        code, indices = self.quantiser(latents)
        return {**self.decode_step(code, state), "latents": latents, "indices": indices}

    def decode_step(self, code: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        output = _through(self.decoder, tf.concat([code, state], -1))
        state = output if self.state_size == self.channels else tf.concat([output, state[:, : -self.channels]], -1)
        return {"output": output, "state": state if self.feedback_gradient else tf.stop_gradient(state)}

    def initial_state(self, batch_size: int | tf.Tensor) -> tf.Tensor:
        return tf.zeros([batch_size, self.state_size], self.compute_dtype)

    def _scan(
        self, step: Callable[..., dict[str, tf.Tensor]], x: tf.Tensor, state: tf.Tensor | None, widths: dict[str, int]
    ) -> dict[str, tf.Tensor]:
        """Collects the results named in `widths`; a width of 0 marks one integer for each frame."""
        frames = tf.transpose(tf.cast(x, self.compute_dtype), [1, 0, 2])
        batch = frames.shape[1]
        state = self.initial_state(tf.shape(frames)[1]) if state is None else tf.convert_to_tensor(state)
        state = tf.ensure_shape(state, [batch, self.state_size])
        if self.unroll or tf.executing_eagerly():
            results = []
            for frame in tf.unstack(frames):
                results.append(step(frame, state))
                state = results[-1]["state"]
            return {name: tf.stack([result[name] for result in results], 1) for name in widths} | {"state": state}

        def body(time: tf.Tensor, state: tf.Tensor, arrays: dict[str, tf.TensorArray]) -> tuple[Any, ...]:
            result = step(inputs.read(time), state)
            return time + 1, result["state"], {name: array.write(time, result[name]) for name, array in arrays.items()}

        length = frames.shape[0] or tf.shape(frames)[0]
        inputs = tf.TensorArray(frames.dtype, length).unstack(frames)
        arrays = {
            name: tf.TensorArray(
                frames.dtype if width else tf.int32, length, element_shape=[batch, width][: 1 + bool(width)]
            )
            for name, width in widths.items()
        }
        _, state, arrays = tf.while_loop(
            lambda time, *_: time < length, body, (0, state, arrays), maximum_iterations=length
        )
        stacked = {
            name: tf.transpose(arrays[name].stack(), [1, 0, 2] if width else [1, 0]) for name, width in widths.items()
        }
        return stacked | {"state": state}

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> Sequence[int | None]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        names = (
            "channels",
            "hidden",
            "activations",
            "latent",
            "latent_activation",
            "feedback_gradient",
            "codebook_size",
            "unroll",
        )
        return {
            "name": self.name,
            "history": self.state_size // self.channels,
            **{name: getattr(self, name) for name in names},
        }


def _stack(prefix: str, width: int, units: list[tuple[int, str]]) -> list[keras.layers.Dense]:
    layers = [
        keras.layers.Dense(size, activation, name=f"{prefix}_{at}") for at, (size, activation) in enumerate(units)
    ]
    for layer in layers:
        layer.build((None, width))
        width = layer.units
    return layers


def _through(layers: list[keras.layers.Dense], values: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        values = layer(values)
    return values
