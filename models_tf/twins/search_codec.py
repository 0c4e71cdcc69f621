"""The codec that chooses each index by a search, as a Keras model.

Importing this file lets `keras.saving.load_model` open a saved one.
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from models_tf.twins.frae_model import ONE_INTEGER, apply_layers, dense_layers, scan_frames


@keras.saving.register_keras_serializable("twinbench")
class Codebook(keras.layers.Layer):
    """The vectors, and the fixed size of their unit in the signal."""

    def __init__(self, size: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.codebook = self.add_weight(name="codebook", shape=(size, width), initializer="random_normal")
        self.scale = self.add_weight(name="scale", shape=(1,), initializer="ones", trainable=False)
        self.built = True


@keras.saving.register_keras_serializable("twinbench")
class SearchCodec(keras.Model):
    """A feedback codec without an encoder network. It maps (batch, time, channels) to its reconstruction.

    For each frame it decodes every vector of the codebook, and keeps the one whose output is nearest:

        output = predictor(past outputs) + scale * (gain * code + skip(past codes) + network(code, past codes))

    The predictor is not trained. As long as it is stable, a decoder with other rounding stays in step.

    Args:
        channels: The number of values in a frame, and in a vector of the codebook.
        codebook_size: The number of vectors.
        hidden: The sizes of the network's hidden layers.
        activations: One for each hidden layer, or one for all, as in `Frae`.
        history: How many past outputs, and past codes, the state holds.
        feedback_gradient: Whether gradients flow back through the state into earlier frames.
        adaptive_gain: Whether the gain is 1 plus a linear function of the past codes' magnitudes. If not, it is 1.
        unroll: Whether a traced graph repeats the step for each frame, and has no loop. The length must be fixed.
        **kwargs: Passed on to `keras.Model`.
    """

    def __init__(
        self,
        channels: int = 8,
        codebook_size: int = 64,
        hidden: Sequence[int] = (20, 20),
        activations: Sequence[str] = ("tanh",),
        history: int = 4,
        feedback_gradient: bool = True,
        adaptive_gain: bool = False,
        unroll: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        past = history * channels
        self.channels = channels
        self.codebook_size = codebook_size
        self.hidden = tuple(hidden)
        self.activations = tuple(activations)
        self.state_size = 2 * past
        self.feedback_gradient = feedback_gradient
        self.unroll = unroll
        if len(activations) == 1:
            activations = list(activations) * len(hidden)
        (width, self.activation), *rest = [*zip(hidden, activations, strict=True), (channels, "linear")]
        self.quantiser = Codebook(codebook_size, channels, name="quantiser")
        self.predictor = keras.layers.Dense(
            channels, use_bias=False, kernel_initializer="zeros", trainable=False, name="predictor"
        )
        self.gain = keras.layers.Dense(channels, name="gain") if adaptive_gain else None
        if self.gain is not None:
            self.gain.build((None, past))
        self.skip = keras.layers.Dense(channels, name="skip")
        # The network's first layer is in two parts, so that all candidates share the past's.
        self.context = keras.layers.Dense(width, name="context")
        self.code = keras.layers.Dense(width, use_bias=False, name="code")
        for layer, inputs in ((self.predictor, past), (self.skip, past), (self.context, past), (self.code, channels)):
            layer.build((None, inputs))
        self.decoder = dense_layers("decoder", width, rest)
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return scan_frames(self, self.step, x, None, {"output": self.channels})["output"]

    def run(self, x: tf.Tensor, state: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        """Return every frame's `output`, `indices` and `latents`, which are the chosen vectors, and the last `state`.

        Pass that state with the next part of the same signal to go on from there.
        """
        widths = {"output": self.channels, "latents": self.channels, "indices": ONE_INTEGER}
        return scan_frames(self, self.step, x, state, widths)

    def decode(self, indices: tf.Tensor, state: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        """Return the `output` and the last `state` from the (batch, time) codebook indices alone."""
        codes = tf.gather(self.quantiser.codebook, indices)
        return scan_frames(self, self.decode_step, codes, state, {"output": self.channels})

    def step(self, frame: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Return what `run` does, for one frame of shape (batch, channels)."""
        codebook = tf.cast(self.quantiser.codebook, self.compute_dtype)
        candidates = tf.stop_gradient(self._output(codebook, tf.expand_dims(state, 1)))
        indices = tf.argmin(tf.reduce_sum(tf.square(candidates - tf.expand_dims(frame, 1)), -1), -1, tf.int32)
        # The choice is decoded again, so that its value is exactly the one that a decoder computes.
        code = tf.gather(codebook, indices)
        return {**self.decode_step(code, state), "latents": code, "indices": indices}

    def decode_step(self, code: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Return the `output` and the next `state` for one frame's code, of shape (batch, channels)."""
        output, past = self._output(code, state), self.state_size // 2
        if past == self.channels:
            state = tf.concat([output, code], -1)
        else:
            state = tf.concat([output, state[:, : past - self.channels], code, state[:, past : -self.channels]], -1)
        return {"output": output, "state": state if self.feedback_gradient else tf.stop_gradient(state)}

    def initial_state(self, batch_size: int | tf.Tensor) -> tf.Tensor:
        """Return the state before the first frame, which is zero."""
        return tf.zeros([batch_size, self.state_size], self.compute_dtype)

    def _output(self, code: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        past_outputs, past_codes = tf.split(state, 2, -1)
        scaled = code if self.gain is None else code * (1 + self.gain(tf.abs(past_codes)))
        prediction, skipped = self.predictor(past_outputs), self.skip(past_codes)
        hidden = keras.activations.get(self.activation)(self.context(past_codes) + self.code(code))
        scale = tf.cast(self.quantiser.scale, self.compute_dtype)
        return prediction + scale * (scaled + skipped + apply_layers(self.decoder, hidden))

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> Sequence[int | None]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "channels": self.channels,
            "codebook_size": self.codebook_size,
            "hidden": self.hidden,
            "activations": self.activations,
            "history": self.state_size // (2 * self.channels),
            "feedback_gradient": self.feedback_gradient,
            "adaptive_gain": self.gain is not None,
            "unroll": self.unroll,
        }
