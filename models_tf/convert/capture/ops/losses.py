"""The translations of the losses that TensorFlow has as one op, or that stay whole."""

import tensorflow as tf

from models_tf.convert.capture import aten
from models_tf.convert.capture.emitter import Emitter, Operand
from models_tf.convert.capture.op_table import translates
from models_tf.convert.tensor import Unsupported


def _log_softmax(e: Emitter, logits: Operand) -> Operand:
    return e.like("log_softmax", logits, dim=logits.ndim - 1)


@translates("SoftmaxCrossEntropyWithLogits")
def cross_entropy(e: Emitter, op: tf.Operation, logits: Operand, targets: Operand) -> Operand:
    weighted = aten.binary(e, "mul", _log_softmax(e, logits), targets)
    return e.like("neg", aten.reduce(e, "sum", weighted, [1], False))


@translates("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(e: Emitter, op: tf.Operation, logits: Operand, labels: Operand) -> Operand:
    places = e.tensor(aten.unsqueeze(e, aten.cast(e, labels, "int64"), 1))
    picked = e.emit("gather", places.shape, "float32", x=_log_softmax(e, logits), dim=1, index=places)
    return e.like("neg", aten.select(e, picked, 1, 0))


@translates("ctc_loss")
def ctc_loss(
    e: Emitter, target: Operand, output: Operand, target_length: Operand, output_length: Operand, mask_index: int
) -> Operand:
    classes = output.shape[-1]
    if not isinstance(classes, int):
        raise Unsupported("a number of classes that is not fixed")
    labels, symbols, frames = (e.tensor(aten.cast(e, each, "int64")) for each in (target, target_length, output_length))
    return e.emit(
        "ctc_loss",
        output.shape[:1],
        "float32",
        x=aten.permute(e, _log_softmax(e, output), [1, 0, 2]),
        targets=labels,
        input_lengths=frames,
        target_lengths=symbols,
        blank=mask_index % classes,
    )
