"""Translating a traced TensorFlow graph into the framework-free graph, op by op."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from harness.workers.tracebacks import first_line
from models_tf import compat
from models_tf.convert.capture.emitter import Emitter, Value, graph_dtype
from models_tf.convert.capture.op_table import TRANSLATIONS
from models_tf.convert.capture.stand_ins import StandIns
from models_tf.convert.capture.static_values import as_array, grouped_inputs, static_results
from models_tf.convert.capture.weights import Handle
from models_tf.convert.tensor import Unsupported

UNSUPPORTED = "unsupported"
"""The op of a node that stands for what could not be translated, so that one pass finds all such places."""
_PASSING_ON = ("Identity", "Snapshot", "EnsureShape", "CheckNumerics", "CheckNumericsV2", "PlaceholderWithDefault")


@dataclass
class Translator(Emitter):
    """An emitter that also reads TensorFlow's graphs. An op that holds functions translates them through this."""

    stand_ins: StandIns

    def __post_init__(self) -> None:
        super().__init__()
        self.has_own_gradient = False

    def function(self, op: tf.Operation, attribute: str) -> Any:
        """Return the graph of the function that an attribute of the op names."""
        return compat.function_graph(op.graph, op.get_attr(attribute).name)

    def translate(self, graph: Any, arguments: Sequence[Any], wanted: Sequence[tf.Tensor] | None = None) -> list[Any]:
        """Add the nodes of a function's graph for these arguments. Return its outputs, or the `wanted` tensors."""
        wanted = graph.outputs if wanted is None else wanted
        values = {x.name: value for x, value in zip(graph.inputs, arguments, strict=True)}
        needed = self._needed_ops(wanted, values)
        outer = self.module, self.source
        for op in graph.get_operations():
            if op.name in needed:
                self.module, self.source = self.stand_ins.origin(op, outer)
                inputs = [values[x.name] for x in self._read(op)]
                values |= {x.name: result for x, result in zip(op.outputs, self._results(op, inputs), strict=False)}
        self.module, self.source = outer
        return [values[x.name] for x in wanted]

    def _read(self, op: tf.Operation) -> list[tf.Tensor]:
        """Return the tensors that the op needs. A stand-in does not need the results of what it stands for."""
        call = self.stand_ins.call_of(op)
        return list(op.inputs)[call.results if call else 0 :]

    def _needed_ops(self, wanted: Sequence[tf.Tensor], given: dict[str, Any]) -> set[str]:
        needed = set()
        waiting = list(wanted)
        while waiting:
            x = waiting.pop()
            if x.name not in given and x.op.name not in needed:
                needed.add(x.op.name)
                waiting += self._read(x.op)
        return needed

    def _results(self, op: tf.Operation, inputs: list[Any]) -> list[Any]:
        call = self.stand_ins.call_of(op)
        try:
            results = TRANSLATIONS[call.kind](self, **call.arguments(inputs)) if call else self._op_results(op, inputs)
        except Exception as error:
            traceback.print_exc()
            reason = str(error) if isinstance(error, Unsupported) else f"{type(error).__name__}: {first_line(error)}"
            return self._unsupported(op, inputs, call.kind if call else op.type, reason)
        return results if isinstance(results, list) else [results]

    def _op_results(self, op: tf.Operation, inputs: list[Any]) -> Any:
        if op.type in _PASSING_ON:
            return inputs[0]
        if op.type == "IdentityN":
            self.has_own_gradient |= compat.has_custom_gradient(op) and not _is_silu(op.inputs[0].op)
            return inputs
        if op.type == "Const":
            return np.asarray(tf.make_ndarray(op.get_attr("value")))
        if op.type in ("Shape", "ShapeN"):
            return [as_array(list(x.shape)) for x in inputs]
        if op.type in ("ResourceGather", "ResourceGatherNd", "ReadVariableOp", "VariableShape"):
            inputs = [inputs[0].read(self) if isinstance(inputs[0], Handle) else inputs[0], *inputs[1:]]
        if (known := static_results(op, inputs)) is not None:
            return known
        if op.type not in TRANSLATIONS:
            raise Unsupported("")
        return TRANSLATIONS[op.type](self, op, *grouped_inputs(op, inputs).values())

    def _unsupported(self, op: tf.Operation, inputs: list[Any], name: str, reason: str) -> list[Value]:
        outputs = []
        for x in op.outputs:
            shape = [self.sizes.unknown() if size is None else size for size in (x.shape if x.shape.rank else ())]
            outputs.append((shape, graph_dtype(x.dtype) if x.dtype.is_numeric or x.dtype.is_bool else "float32"))
        read = [x for x in inputs if isinstance(x, Value)]
        return self.emit_all(UNSUPPORTED, outputs, name=name, reason=reason, inputs=read)


def _is_silu(op: tf.Operation) -> bool:
    """Return whether this is the result of `tf.nn.silu`, whose custom gradient equals the plain one."""
    return op.type == "Mul" and any(x.op.type == "Sigmoid" for x in op.inputs)
