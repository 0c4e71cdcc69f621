"""The stock layers that stay whole while a model is traced. Any other is followed op by op."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import keras
import tensorflow as tf
from keras import layers, ops

from models_tf import compat
from models_tf.convert.capture import recurrent_stand_ins
from models_tf.convert.capture.stand_ins import StandIns
from models_tf.convert.capture.weights import is_stock

Original = Callable[..., Any]


@contextlib.contextmanager
def layers_kept_whole(stand_ins: StandIns) -> Iterator[None]:
    """Inside the block, each layer marks its ops, and those in `_CALLS` become stand-ins."""
    with contextlib.ExitStack() as patches:
        for layer in stand_ins.layers:
            patches.enter_context(mock.patch.object(layer, "call", _marked_call(stand_ins, layer)))
            if isinstance(layer, layers.RNN) and is_stock(type(layer).inner_loop):
                loop = functools.partial(recurrent_stand_ins.inner_loop, stand_ins, layer)
                patches.enter_context(mock.patch.object(layer, "inner_loop", loop))
            if type(layer) is layers.MultiHeadAttention:
                patches.enter_context(compat.wrapping_attention(layer, functools.partial(_attend, stand_ins, layer)))
        yield


def _marked_call(stand_ins: StandIns, layer: keras.Layer) -> Callable[..., Any]:
    call = layer.call
    for kind, replacement in _CALLS.items():
        if isinstance(layer, kind) and type(layer).call is kind.call:
            call = functools.partial(replacement, stand_ins, layer, layer.call)

    @functools.wraps(layer.call)
    def marked(*args: Any, **named: Any) -> Any:
        with stand_ins.running(layer):
            return call(*args, **named)

    return marked


def _dropout(stand_ins: StandIns, layer: Any, original: Original, inputs: Any, training: Any = False) -> Any:
    if training is not stand_ins.training:
        return original(inputs, training=training)
    kind = "alpha_dropout" if isinstance(layer, layers.AlphaDropout) else "dropout"
    return stand_ins.whole(kind, lambda: inputs, x=inputs, rate=layer.rate, noise_shape=layer.noise_shape)


def _batch_norm(
    stand_ins: StandIns, layer: Any, original: Original, inputs: Any, training: Any = None, mask: Any = None
) -> Any:
    trains = training is stand_ins.training and layer.trainable
    if training is not stand_ins.training and training:
        return original(inputs, training=training, mask=mask)
    if trains and getattr(layer, "renorm", False):
        stand_ins.not_ported[f"the renormalisation of {stand_ins.names[layer]}"] = None
    inputs = ops.cast(inputs, "float32")
    return stand_ins.whole(
        "batch_norm",
        lambda: inputs,
        x=inputs,
        axis=layer.axis,
        weight=layer.gamma if layer.scale else None,
        bias=layer.beta if layer.center else None,
        mean=layer.moving_mean,
        variance=layer.moving_variance,
        momentum=layer.momentum,
        epsilon=layer.epsilon,
        frozen=not trains,
        present=ops.cast(mask, "bool") if trains and mask is not None else None,
    )


def _layer_norm(stand_ins: StandIns, layer: Any, original: Original, inputs: Any) -> Any:
    if layer.rms_scaling:
        return original(inputs)
    weights = {"weight": layer.gamma, "bias": layer.beta}
    inputs = ops.cast(inputs, "float32")
    return stand_ins.whole("layer_norm", lambda: inputs, x=inputs, axis=layer.axis, epsilon=layer.epsilon, **weights)


def _group_norm(stand_ins: StandIns, layer: Any, original: Original, inputs: Any, **named: Any) -> Any:
    if named.get("mask") is not None:
        return original(inputs, **named)
    settings = {"axis": layer.axis, "groups": layer.groups, "epsilon": layer.epsilon}
    return stand_ins.whole("group_norm", lambda: inputs, x=inputs, weight=layer.gamma, bias=layer.beta, **settings)


def _upsample(stand_ins: StandIns, layer: Any, original: Original, inputs: Any) -> Any:
    if layer.interpolation not in ("nearest", "bilinear"):
        return original(inputs)
    settings = {"factors": layer.size, "mode": layer.interpolation, "data_format": layer.data_format}
    return stand_ins.whole("upsample", lambda: original(inputs), x=inputs, **settings)


def _time_distributed(
    stand_ins: StandIns, layer: Any, original: Original, inputs: Any, training: Any = None, mask: Any = None
) -> Any:
    """Run the inner layer once, on all frames as one batch. Keras runs it once for each frame."""
    named = {"training": training} if compat.call_takes(layer.layer, "training") else {}
    if type(layer.layer) is layers.Dense:
        return layer.layer.call(inputs, **named)
    if any(isinstance(each, layers.BatchNormalization) for each in compat.all_layers(layer.layer)):
        stand_ins.not_ported[f"the batch statistics for each frame in {stand_ins.names[layer]}"] = None
    batch, length, *frame = ops.shape(inputs)
    if mask is not None and compat.call_takes(layer.layer, "mask"):
        named["mask"] = tf.reshape(mask, [batch * length, *ops.shape(mask)[2:]])
    outputs = layer.layer.call(tf.reshape(inputs, [batch * length, *frame]), **named)
    return tf.reshape(outputs, [batch, length, *ops.shape(outputs)[1:]])


def _attend(stand_ins: StandIns, layer: Any, original: Callable[[], Any], call: compat.AttentionCall) -> Any:
    """Keep attention with dropout whole. Without dropout, Keras calls `dot_product_attention`, which is too."""
    if not layer.dropout or call.return_attention_scores or call.query.shape.rank != 4:
        return original()
    mask = call.attention_mask
    while mask is not None and mask.shape.rank < 4:
        mask = tf.expand_dims(mask, -3)
    output = stand_ins.whole(
        "dot_product_attention",
        lambda: original()[0],
        query=call.query,
        key=call.key,
        value=call.value,
        mask=mask,
        is_causal=call.use_causal_mask,
        rate=layer.dropout if call.training is stand_ins.training else 0.0,
        zero_if_blind=True,
    )
    return output, None


_CALLS: dict[Any, Callable[..., Any]] = {
    layers.Dropout: _dropout,
    layers.SpatialDropout1D: _dropout,
    layers.SpatialDropout2D: _dropout,
    layers.SpatialDropout3D: _dropout,
    layers.AlphaDropout: _dropout,
    layers.BatchNormalization: _batch_norm,
    layers.LayerNormalization: _layer_norm,
    layers.GroupNormalization: _group_norm,
    layers.UpSampling2D: _upsample,
    layers.TimeDistributed: _time_distributed,
    layers.Bidirectional: recurrent_stand_ins.bidirectional,
    layers.LSTMCell: recurrent_stand_ins.cell_step,
    layers.GRUCell: recurrent_stand_ins.cell_step,
}
