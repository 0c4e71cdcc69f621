"""The pass that pads with zeros between a ReLU and a max pool. XNNPACK cannot pad with minus infinity."""

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType, Padding

from harness.tflite.editing import Editor, for_each_op
from harness.tflite.ir import Op, Subgraph, options_of

_RECTIFIERS = (ActivationFunctionType.RELU, ActivationFunctionType.RELU6)


def pad_with_zeros(graph: Subgraph) -> None:
    for_each_op(graph, ("MAX_POOL_2D",), _change_padding)


def _change_padding(editor: Editor, pool: Op) -> None:
    pad = editor.private_producer(pool.inputs[0], "PADV2")
    before = pad and editor.producer(pad.inputs[0])
    if pad is None or before is None or not (before.kind in ("RELU", "RELU6") or before.activation in _RECTIFIERS):
        return
    amounts, filling = pad.inputs[1].value, pad.inputs[2].value
    if amounts is None or filling is None or filling.item() > 0 or pool.options.padding != Padding.VALID:
        return
    window = np.array([1, pool.options.filterHeight, pool.options.filterWidth, 1])
    if (amounts.max(1) < window).all():  # then every window holds a value that is not padding
        pad.become("PAD", pad.inputs[:2], options_of("Pad"))
