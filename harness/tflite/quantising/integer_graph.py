"""Rewriting a float subgraph so that the chosen ops compute in integers."""

import copy
import dataclasses
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.tflite.ir import BODY, CONDITION, Op, Quantisation, Subgraph, Tensor, options_of
from harness.tflite.quantising.calibration import Range, Ranges
from harness.tflite.quantising.choice import carries_integers, weights_and_bias
from harness.tflite.quantising.kernels import COMPARISONS, FIXED_RESULTS, KERNELS, Scales
from harness.tflite.quantising.numbers import (
    as_integers,
    quantisation_for,
    weight_quantisation,
    with_room_for_bias,
)
from harness.tflite.quantising.stored_weights import DynamicRange

Form = Quantisation | None
"""How a tensor that was float is held: as integers with this quantisation, or still as floats."""
# Kernels refuse a result whose scale is much finer than that of their products or terms.
_FINEST_RESULT = 1 / 128
_FACTORS = {"NEG": -1, "ZEROS_LIKE": 0}


@dataclass
class Plan:
    """What the subgraphs of one file share."""

    dtype: str
    ranges: Ranges
    integer_ops: Collection[Op]
    dynamic_ops: Collection[Op] = ()
    """Those that take and give floats, but have int8 weights."""
    dropped_ops: Collection[Op] = ()
    dynamic_range: DynamicRange = field(default_factory=DynamicRange)
    _constants: dict[tuple[Tensor, Quantisation, str], Tensor] = field(default_factory=dict)

    def quantisation_of(self, x: Tensor, least_scale: float = 0.0) -> Quantisation:
        return quantisation_for(self.ranges.get(x, Range()), self.dtype, least_scale)

    def constant(self, x: Tensor, quantisation: Quantisation, dtype: str) -> Tensor:
        assert x.value is not None
        if (x, quantisation, dtype) not in self._constants:
            self._constants[x, quantisation, dtype] = as_integers(x.value, quantisation, dtype)
        return self._constants[x, quantisation, dtype]


class IntegerGraph:
    """Builds the new subgraph op by op, and converts a tensor wherever a reader needs it in another form."""

    def __init__(self, graph: Subgraph, plan: Plan, input_forms: Sequence[Form]) -> None:
        self._plan = plan
        self._old = graph
        self._ops: list[Op] = []
        self._made: dict[Tensor, Tensor] = {}
        self._converted: dict[tuple[Tensor, Form], Tensor] = {}
        self._inputs = [self._make(x, form) for x, form in zip(graph.inputs, input_forms, strict=True)]
        for op in graph.ops:
            if op not in plan.dropped_ops:
                self._add(op)

    def form_of(self, x: Tensor) -> Form:
        """Return the form in which a tensor of the old subgraph is made."""
        return self._made.get(x, x).quantisation

    def with_outputs(self, forms: Sequence[Form]) -> Subgraph:
        layers = {x: op.layer for x, op in self._old.producers().items()}
        outputs = [self._in_form(x, form, layers.get(x, "")) for x, form in zip(self._old.outputs, forms, strict=True)]
        graph = Subgraph(self._inputs, outputs, self._ops)
        graph.prune()
        return graph

    def _add(self, op: Op) -> None:
        if op.kind == "WHILE":
            self._add_loop(op)
        elif op.kind == "SHAPE":
            self._emit(op, [self._made.get(x, x) for x in op.inputs], None)
        elif op not in self._plan.integer_ops:
            self._emit(op, [self._in_form(x, None, op.layer) for x in op.inputs], None)
            if op in self._plan.dynamic_ops:
                self._ops[-1:] = self._plan.dynamic_range.rewritten(self._ops[-1])
        elif KERNELS[op.kind].scales is Scales.WEIGHTED:
            self._add_weighted(op)
        elif KERNELS[op.kind].scales is Scales.SHARED:
            self._add_with_shared_scale(op)
        else:
            self._add_with_free_scales(op)

    def _add_weighted(self, op: Op) -> None:
        weights, *bias = (x for x in weights_and_bias(op) if x.is_float)
        x = next(each for each in op.inputs if each.is_float and each not in (weights, *bias))
        assert weights.value is not None
        given = self._as_integers(x, op.layer)
        input_scale = _scale(given)
        quantisation = weight_quantisation(weights.value, op.channel_axis)
        operands = {x: given}
        for each in bias:
            quantisation = with_room_for_bias(quantisation, np.asarray(each.value), input_scale)
            products = Quantisation(tuple((input_scale * np.array(quantisation.scales, np.float32)).tolist()))
            operands[each] = self._plan.constant(each, products, "int32" if self._plan.dtype == "int8" else "int64")
        operands[weights] = self._plan.constant(weights, quantisation, "int8")
        result = self._plan.quantisation_of(op.output, _FINEST_RESULT * input_scale * max(quantisation.scales))
        self._emit(op, [operands.get(each) or self._made.get(each, each) for each in op.inputs], result)

    def _add_with_shared_scale(self, op: Op) -> None:
        floats = [x for x in dict.fromkeys(op.inputs) if x.is_float]
        computed = {self.form_of(x) for x in floats if x.value is None}
        if len(floats) == 1:
            shared = self.form_of(floats[0]) or self._plan.quantisation_of(floats[0])
        elif len(computed) == 1 and (only := computed.pop()) and self._holds(only, self._plan.ranges[op.output]):
            shared = only
        else:
            shared = self._plan.quantisation_of(op.output)
        self._emit(op, [self._in_form(x, shared, op.layer) for x in op.inputs], shared)

    def _holds(self, form: Quantisation, values: Range) -> bool:
        limits = np.iinfo(self._plan.dtype)
        low, high = ((end - form.zero_point) * form.scale for end in (limits.min - 1, limits.max + 1))
        return low <= values.low and values.high <= high

    def _add_with_free_scales(self, op: Op) -> None:
        inputs = [self._as_integers(x, op.layer) for x in op.inputs]
        new = dataclasses.replace(op, options=copy.copy(op.options))
        if op.kind == "SQUARE" or op.kind in _FACTORS:
            factor = as_integers(np.array(_FACTORS.get(op.kind, 0)), Quantisation((1.0,)), self._plan.dtype)
            inputs.append(inputs[0] if op.kind == "SQUARE" else factor)
            new.become("MUL", op.inputs, options_of("Mul"))
        elif op.kind in COMPARISONS and any(_scale(x) >= 1 for x in inputs):  # their kernels abort on such a scale
            inputs = [self._in_form(x, self._plan.quantisation_of(x), op.layer) for x in op.inputs]
        elif op.kind == "CAST":
            new.options = None  # they would name the old type
        elif op.kind in ("ADD", "SUB"):
            new.options.potScaleInt16 = False
        scales = [_scale(x) for x in inputs if x.quantisation]
        finest = math.prod(scales) if new.kind in ("MUL", "BATCH_MATMUL") else max(scales, default=0.0)
        if op.kind not in ("ADD", "SUB", "MUL", "BATCH_MATMUL", "SQUARE", "MEAN"):
            finest = 0.0
        fixed = FIXED_RESULTS[self._plan.dtype].get(op.kind)
        self._emit(new, inputs, fixed or self._plan.quantisation_of(op.output, _FINEST_RESULT * finest))

    def _add_loop(self, loop: Op) -> None:
        body = loop.subgraphs[BODY]
        forms: list[Form] = []
        for at, x in enumerate(loop.inputs):
            is_only_read = body.outputs[at] is body.inputs[at]
            if not carries_integers(loop, at, self._plan.integer_ops):
                forms.append(None)
            elif is_only_read and self.form_of(x):
                forms.append(self.form_of(x))
            else:
                forms.append(self._plan.quantisation_of(loop.outputs[at]))
        called = {
            BODY: IntegerGraph(body, self._plan, forms).with_outputs(forms),
            CONDITION: IntegerGraph(loop.subgraphs[CONDITION], self._plan, forms).with_outputs([None]),
        }
        inputs = [self._in_form(x, form, loop.layer) for x, form in zip(loop.inputs, forms, strict=True)]
        outputs = [self._make(x, form) for x, form in zip(loop.outputs, forms, strict=True)]
        self._ops.append(dataclasses.replace(loop, inputs=inputs, outputs=outputs, subgraphs=called))

    def _emit(self, op: Op, inputs: list[Tensor], result: Form) -> None:
        version = max(op.version, KERNELS[op.kind].versions[self._plan.dtype]) if result else op.version
        outputs = [self._make(x, result) for x in op.outputs]
        self._ops.append(dataclasses.replace(op, inputs=inputs, outputs=outputs, version=version))

    def _make(self, x: Tensor, form: Form) -> Tensor:
        self._made[x] = self._like(x, form)
        return self._made[x]

    def _like(self, x: Tensor, form: Form) -> Tensor:
        if form is None or not x.is_float:
            return Tensor(x.dtype, x.shape)
        return Tensor(self._plan.dtype, x.shape, quantisation=form)

    def _as_integers(self, x: Tensor, layer: str) -> Tensor:
        return self._in_form(x, self.form_of(x) or self._plan.quantisation_of(x), layer)

    def _in_form(self, x: Tensor, form: Form, layer: str) -> Tensor:
        made = self._made.get(x, x)
        if not x.is_float or made.quantisation == form:
            return made
        if form and x.value is not None:
            return self._plan.constant(x, form, self._plan.dtype)
        if (x, form) not in self._converted:
            self._converted[x, form] = self._like(x, form)
            kind, version = ("QUANTIZE", 2) if form else ("DEQUANTIZE", 2 if self._plan.dtype == "int8" else 3)
            self._ops.append(Op(kind, [made], [self._converted[x, form]], layer=layer, version=version))
        return self._converted[x, form]


def _scale(x: Tensor) -> float:
    assert x.quantisation is not None
    return x.quantisation.scale
