"""Storing weights in fewer bits, while the tensors between the ops stay float32. That needs no calibration."""

import copy
import dataclasses
from collections.abc import Collection

import numpy as np

from harness.tflite.ir import WEIGHTED, Op, Subgraph, Tensor
from harness.tflite.quantising.numbers import as_integers, weight_quantisation

_LEAST_VALUES = 1024
_FLOAT16_ROUNDING = 2**-10
# By op: which of its operands may be a layer's weights.
_WEIGHT_OPERANDS = {**dict.fromkeys((*WEIGHTED, "CONV_3D", "CONV_3D_TRANSPOSE", "BATCH_MATMUL"), 1), "GATHER": 0}
# From this version on, these ops take int8 weights, and quantise their float input by themselves.
_DYNAMIC_VERSIONS = {"FULLY_CONNECTED": 12, "CONV_2D": 5, "DEPTHWISE_CONV_2D": 6}


def _weights(op: Op) -> Tensor | None:
    if op.kind not in _WEIGHT_OPERANDS:
        return None
    weights = op.inputs[_WEIGHT_OPERANDS[op.kind]]
    return weights if weights.is_float and weights.value is not None else None


def halved_constants(op: Op) -> list[Tensor]:
    """Return what `float16` changes of an op: its weights and large tables. An epsilon would become 0."""
    floats = {x: x.value for x in op.inputs if x.is_float and x.value is not None}
    large = [x for x, values in floats.items() if x is _weights(op) or values.size >= _LEAST_VALUES]
    return [x for x in large if _survives_float16(floats[x])]


def _survives_float16(values: np.ndarray) -> bool:
    """Return whether the values keep float16's usual precision. Whole numbers may be indices, and must stay exact."""
    if not np.isfinite(values).all() or np.abs(values).max(initial=0) > np.finfo(np.float16).max:
        return False
    lost = np.linalg.norm(values.astype(np.float16).astype(np.float32) - values)
    return bool(
        lost == 0 if np.array_equal(values, values.round()) else lost <= _FLOAT16_ROUNDING * np.linalg.norm(values)
    )


def with_float16_weights(graph: Subgraph, chosen: Collection[Op]) -> Subgraph:
    """Return a copy in which the chosen ops' weights are stored in 16 bits."""
    restored: dict[Tensor, Op] = {}
    ops = []
    for op in graph.ops:
        halved = halved_constants(op) if op in chosen else []
        for x in (x for x in halved if x not in restored):
            stored = Tensor.constant(x.value, "float16")
            restored[x] = Op("DEQUANTIZE", [stored], [Tensor("float32", x.shape)], layer=op.layer, version=3)
        inputs = [restored[x].output if x in halved else x for x in op.inputs]
        called = {key: with_float16_weights(each, chosen) for key, each in op.subgraphs.items()}
        ops.append(dataclasses.replace(op, inputs=inputs, subgraphs=called))
    return Subgraph(graph.inputs, graph.outputs, [*restored.values(), *ops])


def has_large_weights(op: Op) -> bool:
    """Return whether `dynamic` changes the op. A table of whole numbers may hold indices."""
    weights = _weights(op)
    if weights is None or weights.value is None or weights.value.size < _LEAST_VALUES:
        return False
    return bool(np.isfinite(weights.value).all()) and not np.array_equal(weights.value, weights.value.round())


class DynamicRange:
    """Rewrites single ops so that their weights are int8. Ops that share weights go on sharing them."""

    def __init__(self) -> None:
        self._stored: dict[tuple[Tensor, int | None], Tensor] = {}

    def with_int8_weights(self, graph: Subgraph, chosen: Collection[Op]) -> Subgraph:
        ops = []
        for op in graph.ops:
            called = {key: self.with_int8_weights(each, chosen) for key, each in op.subgraphs.items()}
            ops += self.rewritten(op) if op in chosen else [dataclasses.replace(op, subgraphs=called)]
        return Subgraph(graph.inputs, graph.outputs, ops)

    def rewritten(self, op: Op) -> list[Op]:
        at = _WEIGHT_OPERANDS[op.kind]
        stored = self._as_int8(op.inputs[at], op.channel_axis if op.kind in _DYNAMIC_VERSIONS else None)
        new = dataclasses.replace(op, inputs=[*op.inputs[:at], stored, *op.inputs[at + 1 :]])
        if op.kind in _DYNAMIC_VERSIONS:
            new.version, new.options = _DYNAMIC_VERSIONS[op.kind], copy.copy(op.options)
            if op.kind == "FULLY_CONNECTED":
                new.options.asymmetricQuantizeInputs = True
            return [new]
        if op.kind == "GATHER":  # only the rows that are looked up become floats again
            new.outputs, new.version = [Tensor("int8", op.output.shape, quantisation=stored.quantisation)], 2
            return [new, Op("DEQUANTIZE", new.outputs, op.outputs, layer=op.layer, version=2)]
        new.inputs[at] = Tensor("float32", stored.shape)
        return [Op("DEQUANTIZE", [stored], [new.inputs[at]], layer=op.layer, version=2), new]

    def _as_int8(self, weights: Tensor, axis: int | None) -> Tensor:
        assert weights.value is not None
        if (weights, axis) not in self._stored:
            self._stored[weights, axis] = as_integers(weights.value, weight_quantisation(weights.value, axis), "int8")
        return self._stored[weights, axis]
