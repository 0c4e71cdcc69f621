"""Reading and writing a TFLite file, through LiteRT's schema."""

import copy
import hashlib
import itertools
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from harness.tflite.ir import ABSENT, FREE, Model, Op, Quantisation, Subgraph, Tensor

_KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_SIGNATURE = "serving_default"
_ALIGNMENT = 16
_LARGEST_OLD_CODE = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES


def read(content: bytes) -> Model:
    """Return the model of a file that has one signature. An op's layer is the name of its first result."""
    stored = flatbuffer_utils.read_model_from_bytearray(content)
    (signature,) = stored.signatureDefs
    main = stored.subgraphs[signature.subgraphIndex]
    input_names = {each.tensorIndex: each.name.decode() for each in signature.inputs}
    # The outputs come from the signature, since one tensor may be two of them.
    outputs = sorted(signature.outputs, key=lambda each: main.outputs.index(each.tensorIndex))
    main.outputs = [each.tensorIndex for each in outputs]
    names = [input_names[number] for number in main.inputs], [each.name.decode() for each in outputs]
    return Model(_read_subgraph(stored, main), *names)


def _read_subgraph(stored: Any, graph: Any) -> Subgraph:
    computed = {*(graph.inputs or ()), *(number for op in graph.operators or () for number in op.outputs)}
    tensors = [_read_tensor(stored, each, number not in computed) for number, each in enumerate(graph.tensors)]
    tensors.append(ABSENT)  # its number is -1
    ops = []
    for each in graph.operators or ():
        code = stored.operatorCodes[each.opcodeIndex]
        kind = _KINDS[flatbuffer_utils.get_builtin_code_from_operator_code(code)]
        inputs, outputs = [tensors[at] for at in each.inputs], [tensors[at] for at in each.outputs]
        op = Op(kind, inputs, outputs, each.builtinOptions or each.builtinOptions2, outputs[0].name, code.version)
        for key, number in vars(op.options).items() if op.options else ():
            if key.endswith("SubgraphIndex"):
                op.subgraphs[key] = _read_subgraph(stored, stored.subgraphs[number])
        ops.append(op)
    return Subgraph([tensors[at] for at in graph.inputs or ()], [tensors[at] for at in graph.outputs], ops)


def _read_tensor(stored: Any, tensor: Any, is_constant: bool) -> Tensor:
    dtype = flatbuffer_utils.type_to_name(tensor.type).lower()
    shape = tuple(tensor.shapeSignature or tensor.shape or ())
    name = tensor.name.decode().rsplit("#", 1)[0]
    found = Tensor(dtype, shape if shape or tensor.hasRank or is_constant else None, name=name)
    if is_constant:
        content = stored.buffers[tensor.buffer].data
        found.value = np.zeros(shape, dtype) if content is None else np.frombuffer(content, dtype).reshape(shape)
    if (given := tensor.quantization) and given.scale is not None:
        found.quantisation = Quantisation(
            tuple(given.scale.tolist()), int(given.zeroPoint[0]), given.quantizedDimension
        )
    return found


class _Builder(flatbuffers.Builder):
    """Aligns weights as a microcontroller needs. The schema's Python does not."""

    def CreateNumpyVector(self, values: np.ndarray) -> int:
        if values.dtype == np.uint8:
            self.Prep(_ALIGNMENT, values.nbytes)
        return int(super().CreateNumpyVector(values))


def write(model: Model) -> bytes:
    """Return the file. Equal constants are stored once."""
    writer = _Writer()
    names = {x: f"{_SIGNATURE}_{name}:0" for x, name in zip(model.main.inputs, model.input_names, strict=True)}
    numbers = writer.add_subgraph(model.main, names)
    signature = schema.SignatureDefT()
    signature.signatureKey = _SIGNATURE
    signature.inputs = _tensor_maps(model.input_names, [numbers[x] for x in model.main.inputs])
    signature.outputs = _tensor_maps(model.output_names, [numbers[x] for x in model.main.outputs])
    writer.stored.signatureDefs = [signature]
    weights = sum(buffer.data.nbytes for buffer in writer.stored.buffers[1:])
    builder = _Builder(min(weights + 2**16, flatbuffers.Builder.MAX_BUFFER_SIZE))
    builder.Finish(writer.stored.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _tensor_maps(names: list[str], numbers: list[int]) -> list[Any]:
    maps = [schema.TensorMapT() for _ in names]
    for each, name, number in zip(maps, names, numbers, strict=True):
        each.name, each.tensorIndex = name, number
    return maps


class _Writer:
    def __init__(self) -> None:
        self.stored = schema.ModelT()
        self.stored.version, self.stored.description = 3, "twinbench"
        self.stored.subgraphs, self.stored.operatorCodes, self.stored.buffers = [], [], [schema.BufferT()]
        self._numbers = itertools.count()
        self._codes: dict[str, int] = {}
        self._buffers: dict[bytes, int] = {}

    def add_subgraph(self, graph: Subgraph, input_names: dict[Tensor, str]) -> dict[Tensor, int]:
        """Add it and all that it calls. Return the numbers of its tensors."""
        stored = schema.SubGraphT()
        self.stored.subgraphs.append(stored)
        tensors = graph.tensors()
        numbers = {x: number for number, x in enumerate(tensors)} | {ABSENT: -1}
        layers = {output: op.layer for op in graph.ops for output in op.outputs}
        # Other tools, such as LiteRT's quantiser, need names that are unique in the whole file.
        names = [input_names.get(x) or f"{layers.get(x, '')}#{next(self._numbers)}" for x in tensors]
        stored.tensors = list(map(self._tensor, tensors, names))
        stored.inputs, stored.outputs = [numbers[x] for x in graph.inputs], [numbers[x] for x in graph.outputs]
        stored.operators = [self._operator(op, numbers) for op in graph.ops]
        return numbers

    def _tensor(self, tensor: Tensor, name: str) -> Any:
        stored = schema.TensorT()
        stored.name, stored.type = name, getattr(schema.TensorType, tensor.dtype.upper())
        stored.hasRank = tensor.shape is not None
        stored.shape = [1 if size == FREE else int(size) for size in tensor.shape or ()]
        if FREE in (tensor.shape or ()):
            stored.shapeSignature = list(tensor.shape or ())
        if tensor.value is not None and tensor.value.size:
            stored.buffer = self._buffer(np.ascontiguousarray(tensor.value).reshape(-1).view(np.uint8))
        if given := tensor.quantisation:
            stored.quantization = schema.QuantizationParametersT()
            stored.quantization.scale = np.array(given.scales, np.float32)
            stored.quantization.zeroPoint = np.full(len(given.scales), given.zero_point, np.int64)
            stored.quantization.quantizedDimension = given.axis
        return stored

    def _buffer(self, content: np.ndarray) -> int:
        key = hashlib.sha1(content.data, usedforsecurity=False).digest()
        if key not in self._buffers:
            self._buffers[key] = len(self.stored.buffers)
            self.stored.buffers.append(schema.BufferT())
            self.stored.buffers[-1].data = content
        return self._buffers[key]

    def _operator(self, op: Op, numbers: dict[Tensor, int]) -> Any:
        stored = schema.OperatorT()
        stored.opcodeIndex = self._code(op)
        stored.inputs, stored.outputs = [numbers[x] for x in op.inputs], [numbers[x] for x in op.outputs]
        if op.options is None:
            return stored
        options = copy.copy(op.options)
        for key, called in op.subgraphs.items():
            setattr(options, key, len(self.stored.subgraphs))
            self.add_subgraph(called, {})
        name = type(options).__name__.removesuffix("T")
        if hasattr(schema.BuiltinOptions, name):
            stored.builtinOptions, stored.builtinOptionsType = options, getattr(schema.BuiltinOptions, name)
        else:
            stored.builtinOptions2, stored.builtinOptions2Type = options, getattr(schema.BuiltinOptions2, name)
        return stored

    def _code(self, op: Op) -> int:
        """Return the number of the op's code, whose version is the highest that any op of its kind needs."""
        if op.kind not in self._codes:
            code = schema.OperatorCodeT()
            code.builtinCode = getattr(schema.BuiltinOperator, op.kind)
            code.deprecatedBuiltinCode = min(code.builtinCode, _LARGEST_OLD_CODE)
            self._codes[op.kind] = len(self.stored.operatorCodes)
            self.stored.operatorCodes.append(code)
        code = self.stored.operatorCodes[self._codes[op.kind]]
        code.version = max(code.version, op.version)
        return self._codes[op.kind]
