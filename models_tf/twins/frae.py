"""The FRAE's twin in TensorFlow: the model, its pass for XLA, and what a port writes of it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from harness.workloads.builtin.frae.chunks import Chunks, Ops
from harness.workloads.builtin.frae.description import FraeSettings
from harness.workloads.contract import EXPORT_MODE, ExportOptions, Twin
from harness.workloads.signatures import NEXT_STATE
from models_tf.twins import frae_model
from models_tf.twins.frae_model import Frae
from models_tf.twins.losses import squared_error

# Longer chunks were no faster, and take longer to compile.
CHUNK_FRAMES = 2


def twin(settings: FraeSettings, mode: str) -> Twin:
    """Return the workload's model and loss, for an arm in this mode."""
    model = Frae(**settings.model_arguments(), unroll=mode == "unrolled")
    for layer in model.encoder:
        layer.trainable = settings.train_encoder or mode == EXPORT_MODE
    if mode == "xla":
        return Twin(model, squared_error, partial(chunked_pass, model, Chunks(settings, _OPS, CHUNK_FRAMES)))
    return Twin(model, squared_error, export=_export_options(model))


def _export_options(model: Frae) -> ExportOptions:
    def stream(frame: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        result = model.step(frame, state)
        return {"output": result["output"], NEXT_STATE: result["state"]}

    def encoder(frame: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        result = model.step(frame, state)
        return {"index": result["indices"], NEXT_STATE: result["state"]}

    def decoder(index: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        result = model.decode_step(tf.gather(model.quantiser.codebook, index), state)
        return {"output": result["output"], NEXT_STATE: result["state"]}

    def unroll() -> None:
        model.unroll = True  # what is inside a graph loop cannot be an output

    signatures = {"stream": stream, "encoder": encoder, "decoder": decoder}
    return ExportOptions(signatures, before_tracing=unroll, layer_source=lambda: inspect.getsource(frae_model))


def _nearest(latents: tf.Tensor, codebook: tf.Tensor) -> tf.Tensor:
    distances = tf.reduce_sum(tf.square(tf.cast(latents, tf.float32) - codebook[:, :, None]), 1)
    return tf.cast(tf.transpose(tf.gather(codebook, tf.argmin(distances, 0))), latents.dtype)


_OPS = Ops(
    affine=lambda offset, matrix, inputs: matrix @ inputs + offset,
    concat=tf.concat,
    columns=lambda values, count: tf.split(values, count, 1),
    transpose=tf.transpose,
    row_sums=lambda values: tf.reduce_sum(values, 1, keepdims=True),
    positive=lambda values: tf.cast(values > 0, values.dtype),
    nearest=_nearest,
    activations={
        "tanh": tf.tanh,
        "relu": tf.nn.relu,
        "sigmoid": tf.sigmoid,
        "swish": lambda values: values * tf.sigmoid(values),
        "elu": tf.nn.elu,
        "linear": lambda values: values,
    },
)


@tf.autograph.experimental.do_not_convert
def chunked_pass(model: Frae, chunks: Chunks, x: tf.Tensor) -> tf.Tensor:
    """Return the model's output, with a backward loop of our own.

    Autodiff through a while loop stacks every intermediate value, and XLA copies those stacks in each iteration,
    so a step would be quadratic in the length.
    """
    (batch, length, channels), dtype = x.shape, model.compute_dtype
    # The model is causal, so frames added at the end change nothing before them.
    padded = tf.pad(tf.cast(x, dtype), [[0, 0], [0, -length % chunks.frames], [0, 0]])
    blocks = tf.transpose(tf.reshape(padded, [batch, -1, chunks.frames, channels]), [1, 3, 2, 0])
    count, columns = blocks.shape[0], chunks.frames * batch
    frames, zero = tf.reshape(blocks, [count, channels, columns]), tf.zeros([model.state_size, batch], dtype)
    codebook = tf.convert_to_tensor(model.quantiser.codebook.value) if model.codebook_size else None

    @tf.custom_gradient
    def outputs_of(*exact: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        weights = [tf.cast(weight, dtype) for weight in exact]

        def forward(at: tf.Tensor, state: tf.Tensor, kept: list[tf.TensorArray]) -> tuple[Any, ...]:
            state, *results = chunks.forward(weights, codebook, frames[at], state)
            return at + 1, state, [array.write(at, result) for array, result in zip(kept, results, strict=True)]

        widths = (channels, model.latent, model.state_size)
        empty = [tf.TensorArray(dtype, count, element_shape=[width, columns]) for width in widths]
        kept = tf.while_loop(lambda at, *_: at < count, forward, (0, zero, empty))[2]
        outputs, codes, states = (array.stack() for array in kept)

        def gradient(d_outputs: tf.Tensor) -> list[tf.Tensor]:
            def backward(at: tf.Tensor, d_state: tf.Tensor, sums: list[tf.Tensor]) -> tuple[Any, ...]:
                d_state, parts = chunks.backward(weights, frames[at], codes[at], states[at], d_outputs[at], d_state)
                return at - 1, d_state, [a + tf.cast(b, tf.float32) for a, b in zip(sums, parts, strict=True)]

            start = (count - 1, zero, [tf.zeros(weight.shape) for weight in weights])
            return list(tf.while_loop(lambda at, *_: at >= 0, backward, start)[2])

        return outputs, gradient

    pairs = [(tf.transpose(layer.kernel.value), layer.bias.value[:, None]) for layer in model.encoder + model.decoder]
    outputs = tf.reshape(outputs_of(*(weight for pair in pairs for weight in pair)), blocks.shape)
    return tf.reshape(tf.transpose(outputs, [3, 0, 2, 1]), padded.shape)[:, :length]
