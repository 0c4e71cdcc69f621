"""The sign recogniser in Keras, from stock layers."""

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
    """Return the workload's model and loss, for an arm in this mode."""
    # An exported model must open without our code.
    batch_norm = layers.BatchNormalization if mode == "export" else UnbiasedBatchNormalization
    model = sign_recogniser(**settings.model_arguments(), batch_norm=batch_norm)
    if settings.loss == "ctc":
        return Twin(model, partial(losses.ctc, native=mode != "xla"), supports_xla=mode == "xla")
    return Twin(model, losses.cross_entropy)


class UnbiasedBatchNormalization(layers.BatchNormalization):
    """Batch normalisation whose moving variance is unbiased, as torch's is.

    Keras averages each batch's biased variance. This adds the difference after each update.
    """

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
    """Return a new sign recogniser.

    The model maps (batch, time, 162) to logits. Its input is x, y and z of 54 landmarks, NaN where undetected.

    Args:
        classes: The number of labels.
        width: The number of features of each frame.
        blocks: The number of causal convolution blocks before the transformer block.
        kernel: How many frames a convolution sees.
        heads: The number of attention heads. It must divide `width`.
        dropout: The dropout rate before the head.
        per_frame: Give (batch, time, classes + 1) logits for CTC, with the blank last, and not (batch, classes).
        batch_norm: The class of the batch normalisation layers.
    """
    x = keras.Input((None, CHANNELS))
    features, present = _normalised(x)
    h = layers.Dense(width, name="stem")(features)
    for number in range(blocks):
        block = f"blocks_{number}"
        wide = layers.Dense(EXPANSION * width, "swish", name=f"{block}_expand")(h)
        wide = layers.ZeroPadding1D((kernel - 1, 0))(wide)
        wide = layers.DepthwiseConv1D(kernel, use_bias=False, name=f"{block}_depthwise")(wide)
        wide = batch_norm(momentum=NORM_MOMENTUM, epsilon=NORM_EPSILON, name=f"{block}_norm")(wide)
        h = h + layers.Dense(width, name=f"{block}_project")(ops.swish(wide))
    normed = layers.LayerNormalization(epsilon=NORM_EPSILON, name="attention_norm")(h)
    attention = layers.MultiHeadAttention(heads, width // heads, name="attention")
    h = h + attention(normed, normed, attention_mask=ops.expand_dims(present, 1))
    normed = layers.LayerNormalization(epsilon=NORM_EPSILON, name="mixer_norm")(h)
    project = layers.Dense(width, name="mixer_project")
    expand = layers.Dense(EXPANSION * width, "swish", name="mixer_expand")
    h = h + project(expand(normed))
    if not per_frame:
        counted = ops.expand_dims(ops.cast(present, "float32"), -1)
        h = ops.sum(h * counted, 1) / ops.sum(counted, 1)
    head = layers.Dense(classes + 1 if per_frame else classes, name="head")
    logits = head(layers.Dropout(dropout)(h))
    return keras.Model(x, logits, name="sign_recogniser")


def _normalised(x: KerasTensor) -> tuple[KerasTensor, KerasTensor]:
    """Return the features, and a mask of the frames with a detected point (all frames, if none has one).

    The features are x, y and z, each standardised over the clip's detected points, and 0 where undetected.
    """
    points = layers.Reshape((-1, CHANNELS // 3, 3), dtype="float32")(x)
    undetected = ops.isnan(points)
    seen = 1 - ops.cast(undetected, "float32")

    def clip_sum(values: KerasTensor) -> KerasTensor:
        return ops.sum(ops.sum(values, 1, keepdims=True), 2, keepdims=True)

    count = ops.maximum(clip_sum(seen), 1.0)
    filled = ops.where(undetected, 0.0, points)
    centred = (filled - clip_sum(filled) / count) * seen
    features = centred * ops.rsqrt(clip_sum(centred * centred) / count + NORM_EPSILON)
    detected = ops.sum(layers.Reshape((-1, CHANNELS))(seen), -1)
    present = ops.logical_or(ops.greater(detected, 0.0), ops.less(ops.sum(detected, 1, keepdims=True), 0.5))
    return layers.Reshape((-1, CHANNELS))(features), present
