"""The FRAE's twin in TensorFlow: the model, its pass for XLA, and what a port writes of it."""

import inspect
from functools import partial
from typing import Any

import tensorflow as tf

from harness.workloads.builtin.frae.settings import FraeSettings
from harness.workloads.contract import EXPORT_MODE, ExportOptions, Twin
from harness.workloads.signatures import NEXT_STATE
from models_tf.loops.scan import scan
from models_tf.twins import frae_model, search_codec
from models_tf.twins.frae_model import Frae, scan_frames
from models_tf.twins.losses import squared_error
from models_tf.twins.search_codec import SearchCodec


def twin(settings: FraeSettings, mode: str) -> Twin:
    """Return the workload's model and loss, for an arm in this mode."""
    if settings.searches:
        return _search_twin(settings, mode)
    model = Frae(**settings.model_arguments(), unroll=mode == "unrolled")
    for layer in model.encoder:
        layer.trainable = settings.train_encoder or mode == EXPORT_MODE
    if mode == "xla":
        return Twin(model, squared_error, partial(scanned_pass, model))
    return Twin(model, squared_error, export=_export_options(model))


class WarmStartedCodec(SearchCodec):
    """In training, all but `cold_starts` windows take their first frames as the past. Only the rest is coded."""

    def __init__(self, cold_starts: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.cold_starts = cold_starts
        self.past_frames = arguments["history"]

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return super().call(x)
        x = tf.cast(x, self.compute_dtype)
        past = tf.reshape(tf.reverse(x[:, : self.past_frames], [1]), [-1, self.state_size // 2])
        is_warm = tf.range(tf.shape(x)[0])[:, None] >= self.cold_starts
        state = tf.concat([past * tf.cast(is_warm, past.dtype), tf.zeros_like(past)], -1)
        return scan_frames(self, self.step, x[:, self.past_frames :], state, {"output": self.channels})["output"]


def _search_twin(settings: FraeSettings, mode: str) -> Twin:
    arguments = {**settings.model_arguments(), "unroll": mode == "unrolled"}
    if mode == EXPORT_MODE or settings.cold_starts is None:
        model = SearchCodec(**arguments)
    else:
        model = WarmStartedCodec(settings.cold_starts, **arguments)

    def loss(outputs: tf.Tensor, batch: dict[str, tf.Tensor]) -> tf.Tensor:
        frames = outputs.shape[1] or tf.shape(outputs)[1]
        return squared_error(outputs, {"x": batch["x"][:, -frames:]})

    notes = ["The search stays a plain graph loop, whose cost under XLA grows with the square of the window."]
    return Twin(model, loss, export=_export_options(model), notes=notes if mode == "xla" else [])


def _layer_source(model: Frae | SearchCodec) -> str:
    """Return Python that defines the model's classes, and needs nothing of twinbench."""
    source = inspect.getsource(frae_model)
    if isinstance(model, SearchCodec):
        own = inspect.getsource(search_codec)
        source += f"\n\n{own[own.index('@keras.saving') :]}"  # its imports are among the others
    return source


def _export_options(model: Frae | SearchCodec) -> ExportOptions:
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
    return ExportOptions(signatures, before_tracing=unroll, layer_source=partial(_layer_source, model))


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
