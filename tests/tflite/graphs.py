"""Small TFLite models, written op by op."""

import numpy as np
from ai_edge_litert.schema_py_generated import Padding

from harness.porting.runtimes import open_tflite
from harness.tflite import flatbuffer
from harness.tflite.ir import Model, Op, Subgraph, Tensor, options_of

WINDOW = {"padding": Padding.VALID, "strideW": 1, "strideH": 1}


def ints(*numbers):
    return Tensor.constant(numbers[0] if len(numbers) == 1 else numbers, "int32")


def weights(*shape, seed=0):
    return Tensor.constant(np.random.default_rng([seed, *shape]).standard_normal(shape), "float32")


def number(value):
    return Tensor.constant(value, "float32")


class Writer:
    def __init__(self):
        self.graph = Subgraph([], [], [])
        self.layer = "layer"

    def input(self, *shape, dtype="float32"):
        self.graph.inputs.append(Tensor(dtype, shape))
        return self.graph.inputs[-1]

    def op(self, kind, inputs, shape=None, options=None, dtype="float32", outputs=1, **fields):
        """The result has the first input's shape unless another is given."""
        results = [Tensor(dtype, tuple(inputs[0].shape if shape is None else shape)) for _ in range(outputs)]
        self.graph.ops.append(Op(kind, list(inputs), results, options and options_of(options, **fields), self.layer))
        return results[0]

    def dense(self, x, units, seed=0, **fields):
        operands = [x, weights(units, x.shape[-1], seed=seed), weights(units, seed=seed)]
        return self.op(
            "FULLY_CONNECTED", operands, (*x.shape[:-1], units), "FullyConnected", keepNumDims=True, **fields
        )

    def reshape(self, x, *shape):
        return self.op("RESHAPE", [x, ints(list(shape))], shape, dtype=x.dtype)

    def transpose(self, x, *order):
        return self.op("TRANSPOSE", [x, ints(list(order))], [x.shape[axis] for axis in order])

    def model(self, *outputs):
        self.graph.outputs = list(outputs)
        return Model.of(self.graph)


def inputs_for(model, count=1, seed=0, free=3):
    generator = np.random.default_rng(seed)
    shapes = [[free if size < 0 else size for size in x.shape] for x in model.main.inputs]
    named = list(zip(model.input_names, shapes, strict=True))
    return [{name: generator.standard_normal(shape, np.float32) for name, shape in named} for _ in range(count)]


def opened(model):
    return open_tflite(flatbuffer.write(model))


def kinds(model):
    return [op.kind for op in model.main.all_ops()]
