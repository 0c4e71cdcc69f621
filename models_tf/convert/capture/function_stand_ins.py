"""The functions of `keras.ops` that stay whole while a model is traced. TensorFlow would take each apart."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import tensorflow as tf

from models_tf import compat
from models_tf.convert.capture.stand_ins import StandIns

# By their module in Keras's backend. Each has a translation of the same name, which takes the same arguments.
_WHOLE = {
    "nn": (
        *("conv", "depthwise_conv", "separable_conv", "conv_transpose", "max_pool", "average_pool"),
        *("adaptive_average_pool", "adaptive_max_pool", "softmax", "log_softmax", "dot_product_attention"),
        *("gelu", "silu", "hard_sigmoid", "hard_silu", "log_sigmoid", "ctc_loss"),
    ),
    "numpy": ("take", "repeat", "matmul", "argmax", "argmin"),
}


@contextlib.contextmanager
def functions_kept_whole(stand_ins: StandIns) -> Iterator[None]:
    with contextlib.ExitStack() as patches:
        for module_name, names in _WHOLE.items():
            module = compat.backend_module(module_name)
            for name in filter(functools.partial(hasattr, module), names):
                patches.enter_context(mock.patch.object(module, name, _whole(stand_ins, name, getattr(module, name))))
        numpy = compat.backend_module("numpy")
        patches.enter_context(mock.patch.object(numpy, "einsum", functools.partial(_einsum, numpy.einsum)))
        yield


def _whole(stand_ins: StandIns, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)

    def marked(*args: Any, **named: Any) -> Any:
        bound = signature.bind(*args, **named)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        for key in arguments.keys() & {"x", "x1", "x2", "indices"}:  # these may be lists
            arguments[key] = compat.backend_module("core").convert_to_tensor(arguments[key])
        return stand_ins.whole(name, lambda: function(*args, **named), **arguments)

    return marked


def _einsum(original: Callable[..., Any], subscripts: str, *operands: Any, **named: Any) -> Any:
    """Keep the equation. Keras would write the common ones as reshapes and products, in which no layer shows."""
    if all(getattr(x, "dtype", None) == "float32" for x in operands):
        return tf.einsum(subscripts, *map(tf.convert_to_tensor, operands))
    return original(subscripts, *operands, **named)
