"""The translations of resizing an image, and of Fourier transforms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from models_tf.convert.capture import aten
from models_tf.convert.capture.emitter import Emitter, Operand
from models_tf.convert.capture.op_table import translates
from models_tf.convert.capture.ops.convolution import channels_first, in_format
from models_tf.convert.capture.ops.shapes import fixed, fixed_list
from models_tf.convert.capture.sizes import Length
from models_tf.convert.capture.static_values import as_array, run_eagerly

_MODES = {"ResizeBilinear": "bilinear", "ResizeNearestNeighbor": "nearest"}


@translates("upsample")
def upsample(e: Emitter, x: Operand, factors: Sequence[int], mode: str, data_format: str) -> Operand:
    x = channels_first(e, aten.cast(e, x, "float32"), data_format)
    lengths = [length * factor for length, factor in zip(x.shape[2:], factors, strict=True)]
    y = e.emit("resize", (*x.shape[:2], *lengths), "float32", x=x, size=None, factors=list(factors), mode=mode)
    return in_format(e, y, data_format)


@translates(*_MODES, "ResizeBicubic", "ResizeArea", "ScaleAndTranslate")
def resize(e: Emitter, op: tf.Operation, x: Operand, size: Operand, *more: Operand) -> Operand:
    lengths = e.lengths(size)
    x = aten.cast(e, x, "float32")
    if op.type in _MODES and op.get_attr("half_pixel_centers"):
        factors = [new // old for new, old in zip(lengths, x.shape[1:3], strict=True)]
        is_multiple = [old * factor for old, factor in zip(x.shape[1:3], factors, strict=True)] == lengths
        if is_multiple and all(isinstance(factor, int) for factor in factors):
            return upsample(e, x, fixed(as_array(factors), "a factor"), _MODES[op.type], "channels_last")
        if op.type == "ResizeBilinear":
            x = channels_first(e, x, "channels_last")
            settings = {"size": fixed(size, "a size"), "factors": None, "mode": "bilinear"}
            return in_format(e, e.emit("resize", (*x.shape[:2], *lengths), "float32", x=x, **settings), "channels_last")
    return _as_two_products(e, op, x, [np.array(fixed(each, "a size or scale")) for each in (size, *more)])


def _as_two_products(e: Emitter, op: tf.Operation, x: Operand, settings: list[np.ndarray]) -> Operand:
    """Resize in any way, by a matrix for each axis. The op's result for single rows and columns gives those."""
    height, width = fixed(as_array(x.shape[1:3]), "an image size")
    (from_rows,) = run_eagerly(op, [np.tile(np.eye(height)[None, :, None], (1, 1, width, 1)), *settings])
    (from_columns,) = run_eagerly(op, [np.tile(np.eye(width)[None, None], (1, height, 1, 1)), *settings])
    rows, columns = from_rows[0, :, from_rows.shape[2] // 2], from_columns[0, from_columns.shape[1] // 2]
    resized = aten.matmul(e, aten.matmul(e, rows, channels_first(e, x, "channels_last")), columns.T)
    return in_format(e, resized, "channels_last")


def _fitted(e: Emitter, x: Operand, length: Length) -> Operand:
    """Cut or pad the last axis to this length."""
    x = aten.narrow(e, x, -1, 0, length)
    return aten.pad(e, x, [*[(0, 0)] * (x.ndim - 1), (0, length - x.shape[-1])])


@translates("RFFT")
def real_fourier(e: Emitter, op: tf.Operation, x: Operand, size: Operand) -> Operand:
    (length,) = e.lengths(size)
    settings = {"dim": [x.ndim - 1], "normalization": 0, "onesided": True}
    return e.emit("_fft_r2c", (*x.shape[:-1], length // 2 + 1), "complex64", x=_fitted(e, x, length), **settings)


@translates("IRFFT")
def inverse_real_fourier(e: Emitter, op: tf.Operation, x: Operand, size: Operand) -> Operand:
    (length,) = fixed_list(size, "a length")
    settings = {"dim": [x.ndim - 1], "normalization": 2, "last_dim_size": length}
    return e.emit("_fft_c2r", (*x.shape[:-1], length), "float32", x=_fitted(e, x, length // 2 + 1), **settings)


@translates("FFT", "IFFT", "FFT2D", "IFFT2D")
def fourier(e: Emitter, op: tf.Operation, x: Operand) -> Any:
    is_forward = not op.type.startswith("I")
    axes = list(range(x.ndim - (2 if op.type.endswith("2D") else 1), x.ndim))
    return e.like("_fft_c2c", x, dim=axes, normalization=0 if is_forward else 2, forward=is_forward)
