"""Making a TFLite file fail on an input that differs along a fixed axis. The interpreter would resize any axis."""

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from harness.tflite.ir import FREE, Model, Op, Tensor, options_of
from harness.workloads.signatures import INPUT_GUARD


def add_shape_checks(model: Model) -> None:
    for x in model.main.inputs:
        sizes = np.array(x.shape or (), np.int32)
        if (sizes == FREE).all():
            continue
        shape, difference, wrong = (Tensor("int32", sizes.shape) for _ in range(3))
        table, looked_up = Tensor.constant([0], "int8"), Tensor("int8", sizes.shape)
        model.main.ops[:0] = [
            Op("SHAPE", [x], [shape], options_of("Shape", outType=TensorType.INT32), INPUT_GUARD),
            Op("ADD", [shape, Tensor.constant(-sizes)], [difference], options_of("Add"), INPUT_GUARD),
            Op("MUL", [difference, Tensor.constant(sizes != FREE, "int32")], [wrong], options_of("Mul"), INPUT_GUARD),
            # The lookup fails unless all differences are 0.
            Op("GATHER", [table, wrong], [looked_up], options_of("Gather"), INPUT_GUARD, version=2),
        ]
