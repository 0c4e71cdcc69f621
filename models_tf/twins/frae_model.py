"""The feedback recurrent autoencoder as a Keras model. It needs TensorFlow and Keras alone.

Importing this file lets `keras.saving.load_model` open a saved one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

# In place of a width, this marks a result that is one integer for each frame.
ONE_INTEGER = 0


@keras.saving.register_keras_serializable("twinbench")
class Quantiser(keras.layers.Layer):
    """Returns each latent's nearest codebook vector and its index. The gradient passes straight through."""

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
    """The feedback recurrent autoencoder. It maps (batch, time, channels) to its reconstruction.

    Each frame is encoded to a small code and decoded again, with no look ahead. Encoder and decoder both also see the
    state, which is the latest reconstructions.

    Args:
        channels: The number of values in a frame.
        hidden: The sizes of the encoder's hidden layers. The decoder has them in reverse.
        activations: One for each hidden layer, or one for all: "tanh", "relu", "sigmoid", "swish", "elu" or "linear".
        latent: The number of values in a frame's code.
        latent_activation: The activation of the code.
        history: How many past reconstructions the state holds.
        feedback_gradient: Whether gradients flow back through the state into earlier frames.
        codebook_size: The number of vectors to which the code is quantised. With 0 it is not quantised.
        unroll: Whether a traced graph repeats the step for each frame, and has no loop. The length must be fixed.
        **kwargs: Passed on to `keras.Model`.
    """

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
        self.channels = channels
        self.hidden = tuple(hidden)
        self.activations = tuple(activations)
        self.latent = latent
        self.latent_activation = latent_activation
        self.state_size = history * channels
        self.feedback_gradient = feedback_gradient
        self.codebook_size = codebook_size
        self.unroll = unroll
        if len(activations) == 1:
            activations = list(activations) * len(hidden)
        units = list(zip(hidden, activations, strict=True))
        self.encoder = dense_layers("encoder", channels + self.state_size, [*units, (latent, latent_activation)])
        self.decoder = dense_layers("decoder", latent + self.state_size, [*units[::-1], (channels, "linear")])
        if codebook_size:
            self.quantiser = Quantiser(codebook_size, name="quantiser")
            self.quantiser.build((None, latent))
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return scan_frames(self, self.step, x, None, {"output": self.channels})["output"]

    def run(self, x: tf.Tensor, state: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        """Return every frame's `output`, `latents` and, with a codebook, `indices`, and the last `state`.

        Pass that state with the next part of the same signal to go on from there.
        """
        widths = {"output": self.channels, "latents": self.latent}
        if self.codebook_size:
            widths["indices"] = ONE_INTEGER
        return scan_frames(self, self.step, x, state, widths)

    def decode(self, indices: tf.Tensor, state: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        """Return the `output` and the last `state` from the (batch, time) codebook indices alone."""
        codes = tf.gather(self.quantiser.codebook, indices)
        return scan_frames(self, self.decode_step, codes, state, {"output": self.channels})

    def step(self, frame: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Return what `run` does, for one frame of shape (batch, channels)."""
        latents = apply_layers(self.encoder, tf.concat([frame, state], -1))
        if not self.codebook_size:
            return {**self.decode_step(latents, state), "latents": latents}
        code, indices = self.quantiser(latents)
        return {**self.decode_step(code, state), "latents": latents, "indices": indices}

    def decode_step(self, code: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Return the `output` and the next `state` for one frame's code, of shape (batch, latent)."""
        output = apply_layers(self.decoder, tf.concat([code, state], -1))
        state = output if self.state_size == self.channels else tf.concat([output, state[:, : -self.channels]], -1)
        return {"output": output, "state": state if self.feedback_gradient else tf.stop_gradient(state)}

    def initial_state(self, batch_size: int | tf.Tensor) -> tf.Tensor:
        """Return the state before the first frame, which is zero."""
        return tf.zeros([batch_size, self.state_size], self.compute_dtype)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> Sequence[int | None]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "history": self.state_size // self.channels,
            "channels": self.channels,
            "hidden": self.hidden,
            "activations": self.activations,
            "latent": self.latent,
            "latent_activation": self.latent_activation,
            "feedback_gradient": self.feedback_gradient,
            "codebook_size": self.codebook_size,
            "unroll": self.unroll,
        }


def scan_frames(
    model: keras.Model,
    step: Callable[..., dict[str, tf.Tensor]],
    x: tf.Tensor,
    state: tf.Tensor | None,
    widths: dict[str, int],
) -> dict[str, tf.Tensor]:
    """Apply one of the model's steps to each frame in turn. Return the results that `widths` names, and the state."""
    frames = tf.transpose(tf.cast(x, model.compute_dtype), [1, 0, 2])
    state = model.initial_state(tf.shape(frames)[1]) if state is None else tf.convert_to_tensor(state)
    state = tf.ensure_shape(state, [frames.shape[1], model.state_size])
    if model.unroll or tf.executing_eagerly():
        return _python_loop(step, frames, state, widths)
    return _graph_loop(step, frames, state, widths)


def _python_loop(
    step: Callable[..., dict[str, tf.Tensor]], frames: tf.Tensor, state: tf.Tensor, widths: dict[str, int]
) -> dict[str, tf.Tensor]:
    """Scan (time, batch, channels) frames with a `for` loop, which tracing unrolls."""
    results = []
    for frame in tf.unstack(frames):
        results.append(step(frame, state))
        state = results[-1]["state"]
    return {name: tf.stack([result[name] for result in results], 1) for name in widths} | {"state": state}


def _graph_loop(
    step: Callable[..., dict[str, tf.Tensor]], frames: tf.Tensor, state: tf.Tensor, widths: dict[str, int]
) -> dict[str, tf.Tensor]:
    """Scan (time, batch, channels) frames with `tf.while_loop`, so that one graph takes any length."""
    batch = frames.shape[1]
    length = frames.shape[0] if frames.shape[0] else tf.shape(frames)[0]
    inputs = tf.TensorArray(frames.dtype, length).unstack(frames)
    arrays = {}
    for name, width in widths.items():
        if width == ONE_INTEGER:
            arrays[name] = tf.TensorArray(tf.int32, length, element_shape=[batch])
        else:
            arrays[name] = tf.TensorArray(frames.dtype, length, element_shape=[batch, width])

    def body(time: tf.Tensor, state: tf.Tensor, arrays: dict[str, tf.TensorArray]) -> tuple[Any, ...]:
        result = step(inputs.read(time), state)
        return time + 1, result["state"], {name: array.write(time, result[name]) for name, array in arrays.items()}

    _, state, arrays = tf.while_loop(
        lambda time, *_: time < length, body, (0, state, arrays), maximum_iterations=length
    )
    stacked = {}
    for name, width in widths.items():
        batch_first = [1, 0] if width == ONE_INTEGER else [1, 0, 2]
        stacked[name] = tf.transpose(arrays[name].stack(), batch_first)
    return stacked | {"state": state}


def dense_layers(prefix: str, width: int, units: list[tuple[int, str]]) -> list[keras.layers.Dense]:
    """Return built layers for inputs of this width, one for each (size, activation) in `units`."""
    layers = [
        keras.layers.Dense(size, activation, name=f"{prefix}_{at}") for at, (size, activation) in enumerate(units)
    ]
    for layer in layers:
        layer.build((None, width))
        width = layer.units
    return layers


def apply_layers(layers: list[keras.layers.Dense], values: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        values = layer(values)
    return values
