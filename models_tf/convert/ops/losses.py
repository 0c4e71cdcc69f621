"""The Keras forms of the losses that are one node of a graph."""

from keras import ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.tensor import Tensor


@op("ctc_loss")
def ctc_loss(
    b: Builder, x: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    labels, frames, symbols = (
        b.tensor(each).cast("int32").to_keras() for each in (targets, input_lengths, target_lengths)
    )
    labels = ops.maximum(labels, 0)  # torch never reads the padding, which is often negative
    return Tensor.plain(ops.ctc_loss(labels, x.to_keras((1, 0, 2)), symbols, frames, blank))
