"""Changes to a converted TFLite file that the converter has no option for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from models_tf import compat

# By op: which of its operands may be a layer's weights.
_WEIGHT_OPERANDS = {
    **dict.fromkeys(("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "BATCH_MATMUL"), 1),
    **{"TRANSPOSE_CONV": 1, "CONV_3D_TRANSPOSE": 1, "EMBEDDING_LOOKUP": 1, "GATHER": 0},
}
_LEAST_TABLE_VALUES = 1024
_FLOAT16_ROUNDING = 2**-10


def with_short_names(model: bytes) -> bytes:
    """Number the inner tensors. The converter names each after all ops that made it, which is most of a small file."""
    parsed = compat.parse_tflite(model)
    for graph in parsed.subgraphs:
        for number, tensor in enumerate(graph.tensors):
            if number not in (*graph.inputs, *graph.outputs):
                tensor.name = str(number).encode()
    return compat.serialise_tflite(parsed)


def with_float16_weights(model: bytes) -> bytes:
    """Store the weights of layers, and large tables, in 16 bits. The converter would also turn an epsilon into 0."""
    parsed = compat.parse_tflite(model)
    halved: dict[int, int] = {}  # by buffer: its new one. Loops share their weights
    for graph in parsed.subgraphs:
        editor = _Editor(parsed, graph)
        weights = editor.weights()
        for number, tensor in enumerate(list(graph.tensors)):
            content = parsed.buffers[tensor.buffer].data
            if tensor.type != editor.schema.TensorType.FLOAT32 or content is None:
                continue
            values = np.frombuffer(bytes(content), np.float32)
            if (number in weights or values.size >= _LEAST_TABLE_VALUES) and _survives_float16(values):
                if tensor.buffer not in halved:
                    halved[tensor.buffer] = editor.add_buffer(values.astype(np.float16))
                stored = editor.add_tensor("FLOAT16", tensor.shape, halved[tensor.buffer])
                editor.add_first("DEQUANTIZE", [stored], number, version=3)
                tensor.buffer = 0
    used = {tensor.buffer for graph in parsed.subgraphs for tensor in graph.tensors}
    for number in halved.keys() - used:
        parsed.buffers[number].data = None
    return compat.serialise_tflite(parsed)


def _survives_float16(values: np.ndarray) -> bool:
    """Return whether the values keep float16's usual precision. Whole numbers may be indices, and must stay exact."""
    if not np.isfinite(values).all() or np.abs(values).max(initial=0) > np.finfo(np.float16).max:
        return False
    lost = np.linalg.norm(values.astype(np.float16).astype(np.float32) - values)
    return bool(
        lost == 0 if np.array_equal(values, values.round()) else lost <= _FLOAT16_ROUNDING * np.linalg.norm(values)
    )


def with_shape_checks(model: bytes) -> bytes:
    """Make the file fail on an input that differs along a fixed axis. The interpreter would resize any axis."""
    parsed = compat.parse_tflite(model)
    editor = _Editor(parsed, parsed.subgraphs[0])
    for number in editor.graph.inputs:
        tensor = editor.graph.tensors[number]
        sizes = np.array(tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature, np.int32)
        if not (sizes > 0).any():
            continue
        shape, difference, wrong, looked_up = (editor.add_tensor("INT32", sizes.shape) for _ in range(4))
        options = editor.schema.ShapeOptionsT()
        options.outType = editor.schema.TensorType.INT32
        # Each op goes before the one above it. The lookup fails unless all differences are 0.
        editor.add_first("GATHER", [editor.add_constant([0]), wrong], looked_up, editor.schema.GatherOptionsT())
        editor.add_first("MUL", [difference, editor.add_constant(sizes > 0)], wrong, editor.schema.MulOptionsT())
        editor.add_first("SUB", [shape, editor.add_constant(sizes)], difference, editor.schema.SubOptionsT())
        editor.add_first("SHAPE", [number], shape, options)
    return compat.serialise_tflite(parsed)


class _Editor:
    """Adds to one graph of a parsed file. Tensors and buffers are known by their numbers."""

    def __init__(self, parsed: Any, graph: Any) -> None:
        self.parsed = parsed
        self.graph = graph
        self.schema = compat.tflite_schema()

    def weights(self) -> set[int]:
        operands = {getattr(self.schema.BuiltinOperator, name): at for name, at in _WEIGHT_OPERANDS.items()}
        found = set()
        for operator in self.graph.operators:
            code = self.parsed.operatorCodes[operator.opcodeIndex].builtinCode
            if code in operands:
                found.add(operator.inputs[operands[code]])
        return found

    def add_buffer(self, values: np.ndarray) -> int:
        buffer = self.schema.BufferT()
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        self.parsed.buffers.append(buffer)
        return len(self.parsed.buffers) - 1

    def add_tensor(self, kind: str, shape: Any, buffer: int = 0) -> int:
        tensor = self.schema.TensorT()
        tensor.type, tensor.shape, tensor.buffer = getattr(self.schema.TensorType, kind), shape, buffer
        tensor.name, tensor.hasRank = str(len(self.graph.tensors)).encode(), True
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_constant(self, numbers: Any) -> int:
        values = np.array(numbers, np.int32)
        return self.add_tensor("INT32", values.shape, self.add_buffer(values))

    def add_first(self, op: str, inputs: Sequence[int], output: int, options: Any = None, version: int = 1) -> None:
        """Add an op that runs before all others."""
        operator = self.schema.OperatorT()
        operator.opcodeIndex, operator.inputs, operator.outputs = self._code(op, version), list(inputs), [output]
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(self.schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.graph.operators.insert(0, operator)

    def _code(self, op: str, version: int) -> int:
        builtin = getattr(self.schema.BuiltinOperator, op)
        for number, code in enumerate(self.parsed.operatorCodes):
            if code.builtinCode == builtin and code.version >= version:
                return number
        code = self.schema.OperatorCodeT()
        code.builtinCode, code.deprecatedBuiltinCode, code.version = builtin, builtin, version
        self.parsed.operatorCodes.append(code)
        return len(self.parsed.operatorCodes) - 1
