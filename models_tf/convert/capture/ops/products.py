"""The translations of matrix products, einsum and attention. A product with a weight becomes a dense layer."""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from models_tf.convert.capture import aten
from models_tf.convert.capture.emitter import Emitter, Operand, Value
from models_tf.convert.capture.op_table import translates
from models_tf.convert.capture.sizes import Length, Shape, product
from models_tf.convert.tensor import Unsupported


def with_optional_bias(e: Emitter, make: Callable[[Operand | None], Operand], bias_shape: Sequence[Length]) -> Value:
    """Return a layer's result without a bias. If a weight that broadcasts like `bias_shape` is added, it gets one."""
    layer = e.module

    def add_bias(bias: Value) -> Value | None:
        wanted = (1,) * (bias.ndim - len(bias_shape)) + tuple(bias_shape)
        if bias.ndim > result.ndim or (1,) * (len(wanted) - bias.ndim) + bias.shape != wanted or e.module != layer:
            return None
        forget_sizes()
        return e.tensor(make(aten.reshape(e, bias, [product(bias.shape)])))

    with e.replaceable() as forget_sizes:
        result = e.tensor(make(None))
    result.add_bias = add_bias
    return result


def _linear(e: Emitter, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    return e.emit("linear", (*x.shape[:-1], weight.shape[0]), "float32", x=x, weight=weight, bias=bias)


@translates("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def raw_matmul(e: Emitter, op: tf.Operation, x: Operand, other: Operand) -> Operand:
    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    x, other = (
        aten.move_axis(e, each, -1, -2) if op.get_attr(flag) else each
        for each, flag in zip((x, other), flags, strict=True)
    )
    return matmul(e, x, other)


@translates("matmul")
def matmul(e: Emitter, x1: Operand, x2: Operand) -> Operand:
    dtype = "float32" if "float32" in (aten.dtype_of(x1), aten.dtype_of(x2)) else aten.dtype_of(x1)
    x, other = aten.cast(e, x1, dtype), aten.cast(e, x2, dtype)
    if other.ndim == 1:
        return aten.select(e, matmul(e, x, aten.unsqueeze(e, other, 1)), -1, 0)
    if x.ndim == 1:
        return aten.select(e, matmul(e, aten.unsqueeze(e, x, 0), other), -2, 0)
    if e.is_weight(other) and other.ndim == 2 and not e.is_weight(x):
        weight = aten.permute(e, other, [1, 0])
        return with_optional_bias(e, lambda bias: _linear(e, x, weight, bias), weight.shape[:1])
    return aten.matmul(e, x, other)


def _subscripts(equation: str, operands: Sequence[Operand]) -> tuple[list[str], str]:
    """Return the letters of the operands and of the result, with unused letters for an ellipsis."""
    given, result = equation.split("->")
    terms = given.split(",")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    hidden = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    most = max(hidden)
    terms = [term.replace("...", spare[most - count : most]) for term, count in zip(terms, hidden, strict=True)]
    if any(len(set(term)) < len(term) for term in terms):
        raise Unsupported("a letter that occurs twice in one operand")
    return terms, result.replace("...", spare[:most])


def _arranged(e: Emitter, x: Operand, letters: str, groups: Sequence[str]) -> Operand:
    """Return `x` with one axis for each group of its letters. An empty group gives an axis of size 1."""
    lengths = dict(zip(letters, x.shape, strict=True))
    moved = aten.permute(e, x, [letters.index(letter) for letter in "".join(groups)])
    return aten.reshape(e, moved, [product(lengths[letter] for letter in group) for group in groups])


def _among(letters: str, inside: str, outside: str = "") -> str:
    return "".join(letter for letter in letters if letter in inside and letter not in outside)


@translates("Einsum")
def einsum(e: Emitter, op: tf.Operation, operands: list[Operand]) -> Operand:
    terms, result = _subscripts(op.get_attr("equation").decode(), operands)
    for at, term in enumerate(terms):  # what only one operand has, and the result lacks, is summed first
        kept = _among(term, result + "".join(terms[:at] + terms[at + 1 :]))
        summed = [axis for axis, letter in enumerate(term) if letter not in kept]
        operands[at], terms[at] = aten.reduce(e, "sum", operands[at], summed, False), kept
    if len(operands) == 1:
        return _arranged(e, operands[0], terms[0], result)
    (x, other), (left, right) = operands, terms
    if e.is_weight(x):
        return _contracted(e, other, x, right, left, result)
    return _contracted(e, x, other, left, right, result)


def _contracted(e: Emitter, x: Operand, other: Operand, left: str, right: str, result: str) -> Operand:
    shared, summed = _among(_among(result, left), right), _among(left, right, result)
    rows, columns = _among(result, left, right), _among(result, right, left)
    column_shape: Shape = tuple(other.shape[right.index(letter)] for letter in columns)

    def in_order(y: Operand) -> Operand:
        leading = y.shape[: len(shared + rows)]
        return _arranged(e, aten.reshape(e, y, (*leading, *column_shape)), shared + rows + columns, result)

    if e.is_weight(other) and not shared and not e.is_weight(x):
        weight, x = _arranged(e, other, right, [columns, summed]), _arranged(e, x, left, [*rows, summed])
        bias_shape = [column_shape[columns.index(letter)] if letter in columns else 1 for letter in result]
        return with_optional_bias(e, lambda bias: in_order(_linear(e, x, weight, bias)), bias_shape)
    x = _arranged(e, x, left, [*shared, *(rows or [""]), summed])
    other = _arranged(e, other, right, [*shared, *[""] * (len(rows) - 1), summed, columns])
    return in_order(aten.matmul(e, x, other))


@translates("dot_product_attention")
def attention(
    e: Emitter,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None,
    is_causal: bool,
    bias: Operand | None = None,
    scale: Any = None,
    rate: float = 0.0,
    zero_if_blind: bool = False,
    **ignored_by_keras: Any,
) -> Operand:
    """Attend. A query that may see nothing gets the mean of the values, or with `zero_if_blind`, as in torch, zeros."""
    query, key, value = (aten.permute(e, each, [0, 2, 1, 3]) for each in (query, key, value))
    if key.shape[1] != query.shape[1]:
        repeats = query.shape[1] // key.shape[1]
        key, value = (
            e.emit("repeat_interleave", (*query.shape[:2], *x.shape[2:]), "float32", x=x, repeats=repeats, dim=1)
            for x in (key, value)
        )
    if isinstance(scale, Value):
        query, scale = aten.binary(e, "mul", query, scale), 1.0
    elif scale is not None:
        is_default = isinstance(key.shape[-1], int) and math.isclose(scale, key.shape[-1] ** -0.5, rel_tol=1e-7)
        scale = None if is_default else float(scale)
    visible = None if mask is None else aten.cast(e, mask, "bool")
    if is_causal and (visible is not None or bias is not None):
        earlier = e.like("tril", e.full((query.shape[2], key.shape[2]), True, "bool"), diagonal=0)
        visible, is_causal = earlier if visible is None else aten.binary(e, "logical_and", visible, earlier), False
    combined = visible
    if bias is not None:
        combined = bias if visible is None else aten.where(e, visible, bias, -np.inf, "float32")
    settings = {"attn_mask": combined, "dropout_p": rate, "is_causal": is_causal, "scale": scale}
    shape = (*query.shape[:3], value.shape[3])
    y: Operand = e.emit("scaled_dot_product_attention", shape, "float32", query=query, key=key, value=value, **settings)
    if mask is not None and visible is not None and not zero_if_blind:
        y = aten.where(e, aten.reduce(e, "any", visible, [-1], True), y, aten.reduce(e, "mean", value, [2], True))
    return aten.permute(e, y, [0, 2, 1, 3])
