"""The FRAE's twin in TensorFlow: the model, its pass for XLA, and what a port writes of it."""

import inspect
from functools import partial

import tensorflow as tf

from harness.workloads.builtin.frae.description import FraeSettings
from harness.workloads.contract import EXPORT_MODE, ExportOptions, Twin
from harness.workloads.signatures import NEXT_STATE
from models_tf.loops.scan import scan
from models_tf.twins import frae_model
from models_tf.twins.frae_model import Frae
from models_tf.twins.losses import squared_error


def twin(settings: FraeSettings, mode: str) -> Twin:
    """Return the workload's model and loss, for an arm in this mode."""
    model = Frae(**settings.model_arguments(), unroll=mode == "unrolled")
    for layer in model.encoder:
        layer.trainable = settings.train_encoder or mode == EXPORT_MODE
    if mode == "xla":
        return Twin(model, squared_error, partial(scanned_pass, model))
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


@tf.function
def nearest_row(latents: tf.Tensor, codebook: tf.Tensor) -> tf.Tensor:
    """Return the codebook's nearest row for each latent. `scan` records this as one op."""
    return tf.gather(codebook, tf.argmin(tf.reduce_sum(tf.square(latents[:, None] - codebook), -1), -1))


def scanned_pass(model: Frae, x: tf.Tensor) -> tf.Tensor:
    """Return what calling the model does, by way of `scan`."""

    def step(state: tf.Tensor, frame: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        code = tf.concat([frame, state], -1)
        for layer in model.encoder:
            code = layer(code)
        if model.codebook_size:
            codebook = tf.cast(model.quantiser.codebook.value, code.dtype)
            code = nearest_row(tf.stop_gradient(code), codebook) + (code - tf.stop_gradient(code))
        result = model.decode_step(code, state)
        return result["state"], result["output"]

    state = model.initial_state(x.shape[0] or tf.shape(x)[0])
    return scan(step, state, tf.cast(x, model.compute_dtype), axis=1)[1]
