"""Avoiding and rewriting the ops that tf2onnx leaves in a file although ONNX does not have them."""

import contextlib
import functools
from typing import Any
from unittest import mock

import tensorflow as tf

from models_tf import compat

# In ONNX's text form, from X to Y. Near 0, the plain formulas of the last two would lose all digits.
_FORMS = {
    "Erfc": "one = Constant <value_float = 1.0> () erf = Erf (X) Y = Sub (one, erf)",
    "Expm1": """
        one = Constant <value_float = 1.0> () half = Constant <value_float = 0.5> ()
        halved = Mul (X, half) tanh = Tanh (halved) exp = Exp (X) sum = Add (exp, one) Y = Mul (tanh, sum)""",
    "Log1p": """
        one = Constant <value_float = 1.0> () two = Constant <value_float = 2.0> ()
        size = Abs (X) is_near = Less (size, one) sum = Add (X, one) far = Log (sum)
        below = Add (X, two) ratio = Div (X, below) atanh = Atanh (ratio) near = Mul (atanh, two)
        Y = Where (is_near, near, far)""",
}


def plain_convolutions() -> contextlib.AbstractContextManager[Any]:
    """Return a context in which each convolution of a twin needs only plain ops. For groups, Keras would call XLA."""

    def convolve(inputs: Any, kernel: Any, strides: Any, padding: str, data_format: Any, dilation_rate: Any) -> Any:
        plain = functools.partial(tf.nn.convolution, strides=strides, padding=padding.upper(), dilations=dilation_rate)
        groups = inputs.shape[-1] // kernel.shape[-2]
        if groups == 1 or len(kernel.shape) < 5:  # tf2onnx knows groups only up to 2-D
            return plain(inputs, kernel)
        return tf.concat(list(map(plain, tf.split(inputs, groups, -1), tf.split(kernel, groups, -1))), -1)

    return mock.patch.object(compat.backend_module("nn"), "conv", convolve)


def replace_missing_ops(graph: Any) -> None:
    """Replace them in an ONNX graph, and in the bodies of its loops."""
    from onnx import parser

    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                replace_missing_ops(attribute.g)
        if node.op_type == "ConvTranspose":
            _move_negative_pads(node)
        if node.op_type not in _FORMS:
            nodes.append(node)
            continue
        names = {"X": node.input[0], "Y": node.output[0]}
        for step in parser.parse_graph(f"form (float X) => (float Y) {{ {_FORMS[node.op_type]} }}").node:
            for tensors in (step.input, step.output):
                tensors[:] = [names.get(name, f"{node.output[0]}/{name}") for name in tensors]
            nodes.append(step)
    del graph.node[:]
    graph.node.extend(nodes)


def _move_negative_pads(node: Any) -> None:
    """Make `output_padding` of what a stride beyond the kernel adds at the end. tf2onnx writes it as negative pads."""
    from onnx import helper

    for pads in [attribute.ints for attribute in node.attribute if attribute.name == "pads"]:
        if min(pads) < 0:
            ends = pads[len(pads) // 2 :]
            node.attribute.append(helper.make_attribute("output_padding", [max(-end, 0) for end in ends]))
            pads[len(pads) // 2 :] = [max(end, 0) for end in ends]
