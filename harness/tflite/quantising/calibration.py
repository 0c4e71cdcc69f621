"""Calibration: finding the range of values that each float tensor of a file must hold."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from harness.tflite.ir import BODY, CONDITION, WEIGHTED, Op, Subgraph, Tensor
from harness.tflite.quantising.kernels import KERNELS, Scales
from harness.tflite.running import Observer

_MOST_STEPS = 256
# Beyond these, the function's result no longer changes in 8 bits, or in 16.
_SATURATION = {"int8": {"LOGISTIC": 6.5, "TANH": 3.5}, "int16": {"LOGISTIC": 11.5, "TANH": 6.0}}
# These mix their values, so a result's range says too little about their input's.
_MIXING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")


class Range(NamedTuple):
    """It always holds 0, which padding needs exactly. Both ends are NaN if a value was."""

    low: float = 0.0
    high: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray) -> "Range":
        return cls(float(values.min(initial=0)), float(values.max(initial=0)))

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def joined(self, other: "Range") -> "Range":
        if math.isnan(other.low):
            return other
        return Range(min(self.low, other.low), max(self.high, other.high))  # these keep a NaN that comes first


Ranges = dict[Tensor, Range]


def calibrate(
    main: Subgraph, calls: Iterable[Sequence[np.ndarray]], states: Sequence[tuple[Tensor, Tensor]], dtype: str
) -> Ranges:
    """Return the ranges for these calls. `states` are the outputs that are fed back, each after its input."""
    ranges: Ranges = {}
    observer = Observer(_MOST_STEPS)
    for inputs in calls:
        for run in observer.runs(main, inputs):
            for x, values in run.values.items():
                if x.is_float:
                    ranges[x] = ranges.get(x, Range()).joined(Range.of(values))
    for op in main.all_ops():
        ranges |= {x: Range.of(x.value) for x in op.inputs if x.is_float and x.value is not None and x not in ranges}
    frames = [[*op.inputs, op.output] for op in main.all_ops() if op.kind == "PACK"]
    for group in [*states, *_loop_variables(main), *frames, *_inputs_of_shared_weights(main), *frames]:
        _give_one_range([x for x in group if x in ranges], ranges)
    for graph in main.walk():
        _fit_to_sole_readers(graph, ranges, dtype)
    return ranges


def _give_one_range(tensors: Sequence[Tensor], ranges: Ranges) -> None:
    whole = Range()
    for x in tensors:
        whole = whole.joined(ranges[x])
    ranges |= {x: whole for x in tensors if x.value is None}


def _loop_variables(main: Subgraph) -> list[Sequence[Tensor]]:
    found: list[Sequence[Tensor]] = []
    for loop in (op for op in main.all_ops() if op.kind == "WHILE"):
        body, condition = loop.subgraphs[BODY], loop.subgraphs[CONDITION]
        found += zip(loop.inputs, loop.outputs, body.inputs, body.outputs, condition.inputs, strict=True)
    return found


def _inputs_of_shared_weights(main: Subgraph) -> list[list[Tensor]]:
    """With one range for all steps of an unrolled loop, the file stores their bias once."""
    by_weights = defaultdict(list)
    for op in main.all_ops():
        if op.kind in WEIGHTED and op.kind != "TRANSPOSE_CONV":
            by_weights[op.inputs[1]].append(op.inputs[0])
    return list(by_weights.values())


def _fit_to_sole_readers(graph: Subgraph, ranges: Ranges, dtype: str) -> None:
    """Give a tensor the range that its only reader needs, which saves a conversion or gains precision."""
    readers = graph.readers()
    fed_back = {*graph.inputs, *(x for op in graph.ops if op.kind == "WHILE" for x in op.outputs)}
    for op in graph.ops:
        if _pads_for_max_pool(op, readers[op.output]) and op.inputs[0] in ranges:
            ranges[op.output] = ranges[op.inputs[0]]  # the lowest number does as well as minus infinity
    for op in reversed(graph.ops):
        own = [x for x in op.inputs if x in ranges and x.value is None and readers[x] == [op]]
        own = [x for x in own if x not in graph.outputs and math.isfinite(ranges[x].magnitude)]
        if limit := _SATURATION[dtype].get(op.kind):
            clipped = {x: Range(max(ranges[x].low, -limit), min(ranges[x].high, limit)) for x in own}
            ranges |= {x: values for x, values in clipped.items() if x not in fed_back}
        elif _passes_values_on(op) and op.output in ranges and math.isfinite(ranges[op.output].magnitude):
            ranges |= {x: ranges[op.output].joined(ranges[x]) if x in fed_back else ranges[op.output] for x in own}


def _pads_for_max_pool(op: Op, readers: Sequence[Op]) -> bool:
    if op.kind != "PADV2" or op.inputs[2].value is None or op.inputs[2].value.item() != -math.inf:
        return False
    return bool(readers) and all(reader.kind == "MAX_POOL_2D" for reader in readers)


def _passes_values_on(op: Op) -> bool:
    """Return whether its one result holds all that matters of its inputs, at every size and for every index."""
    kernel = KERNELS.get(op.kind)
    if kernel is None or kernel.scales is not Scales.SHARED or len(op.outputs) > 1:
        return False
    return op.kind not in (*_MIXING, "GATHER", "GATHER_ND", "SELECT", "SELECT_V2")
