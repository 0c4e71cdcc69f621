"""The sign recogniser twin, from stock layers."""

from functools import partial
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from harness.workloads.builtin.landmarks.description import (
    CHANNELS,
    EXPANSION,
    NORM_EPSILON,
    NORM_MOMENTUM,
    LandmarksSettings,
)
from harness.workloads.contract import Twin
from models_tf.twins import losses


def twin(settings: LandmarksSettings, mode: str) -> Twin:
    sizes = settings.classes, settings.width, settings.blocks, settings.kernel, settings.heads
    norm = layers.BatchNormalization if mode == "export" else UnbiasedBatchNormalization
    model = sign_recogniser(*sizes, settings.dropout, settings.loss == "ctc", batch_norm=norm)
    return Twin(model, partial(losses.ctc, native=mode != "xla") if settings.loss == "ctc" else losses.cross_entropy)


class UnbiasedBatchNormalization(layers.BatchNormalization):
    """Keras averages each batch's biased variance, and torch its unbiased one. This adds the difference."""

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        kept = self.momentum * self.moving_variance.value
        outputs = super().call(inputs, training=training)
        if training:
            count = ops.cast(ops.size(inputs) // inputs.shape[-1], "float32")
            self.moving_variance.assign_add((self.moving_variance.value - kept) / (count - 1))
        return outputs


def sign_recogniser(
    classes: int = 10,
    width: int = 64,
    blocks: int = 2,
    kernel: int = 5,
    heads: int = 4,
    dropout: float = 0.1,
    per_frame: bool = False,
    batch_norm: type = layers.BatchNormalization,
) -> keras.Model:
    """Maps (batch, time, 162) landmarks, NaN where undetected, to logits: of the clip, or of each frame and a blank."""
    x = keras.Input((None, CHANNELS))
    features, present = _normalised(x)
    h = layers.Dense(width, name="stem")(features)
    for block in (f"blocks_{number}" for number in range(blocks)):
        wide = layers.Dense(EXPANSION * width, "swish", name=f"{block}_expand")(h)
        wide = layers.DepthwiseConv1D(kernel, use_bias=False, name=f"{block}_depthwise")(
            layers.ZeroPadding1D((kernel - 1, 0))(wide)
        )
        wide = batch_norm(momentum=NORM_MOMENTUM, epsilon=NORM_EPSILON, name=f"{block}_norm")(wide)
        h = h + layers.Dense(width, name=f"{block}_project")(ops.swish(wide))
    normed = layers.LayerNormalization(epsilon=NORM_EPSILON, name="attention_norm")(h)
    attention = layers.MultiHeadAttention(heads, width // heads, name="attention")
    h = h + attention(normed, normed, attention_mask=ops.expand_dims(present, 1))
    normed = layers.LayerNormalization(epsilon=NORM_EPSILON, name="mixer_norm")(h)
    h = h + layers.Dense(width, name="mixer_project")(
        layers.Dense(EXPANSION * width, "swish", name="mixer_expand")(normed)
    )
    if not per_frame:
        counted = ops.expand_dims(ops.cast(present, "float32"), -1)
        h = ops.sum(h * counted, 1) / ops.sum(counted, 1)
    logits = layers.Dense(classes + per_frame, name="head")(layers.Dropout(dropout)(h))
    return keras.Model(x, logits, name="sign_recogniser")


def _normalised(x: KerasTensor) -> tuple[KerasTensor, KerasTensor]:
    """Each axis standardised over a clip's detected points, and the frames that have any (all, if none has)."""
    points = layers.Reshape((-1, CHANNELS // 3, 3), dtype="float32")(x)
    undetected = ops.isnan(points)
    seen = 1 - ops.cast(undetected, "float32")

    def clip_sum(values: KerasTensor) -> KerasTensor:
        return ops.sum(ops.sum(values, 1, keepdims=True), 2, keepdims=True)

    count, filled = ops.maximum(clip_sum(seen), 1.0), ops.where(undetected, 0.0, points)
    centred = (filled - clip_sum(filled) / count) * seen
    features = centred * ops.rsqrt(clip_sum(centred * centred) / count + NORM_EPSILON)
    detected = ops.sum(layers.Reshape((-1, CHANNELS))(seen), -1)
    present = ops.logical_or(ops.greater(detected, 0.0), ops.less(ops.sum(detected, 1, keepdims=True), 0.5))
    return layers.Reshape((-1, CHANNELS))(features), present
