"""Finding out which ops a TFLite file has, which of them XNNPACK takes, and where its time goes."""

import dataclasses
import math
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from harness.results.port_report import OpProfile, SlowOps
from harness.tflite import compat
from harness.tflite.ir import ABSENT, Model, Op, Subgraph, Tensor
from harness.tflite.running import Observer, Values, feed, interpreter_of

_MOST_TIMED = 100
_TIMING_S, _LEAST_CALLS = 0.001, 2
_SLOWEST = 3


def profile(model: Model, inputs: Sequence[np.ndarray]) -> OpProfile:
    """Return the profile of one call on these inputs."""
    ops = model.main.all_ops()
    delegated: set[Op] = set()
    calls: list[_Call] = []
    for graph, values, times in Observer(most_steps=1).runs(model.main, inputs):
        delegated |= _delegated_ops(graph, values)
        free = _pads_of_convolutions(graph) & delegated  # XNNPACK fuses these
        calls += [_Call.of(op, values, times) for op in graph.ops if not op.subgraphs and op not in free]
    tensors = [x for op in ops for x in (*op.inputs, *op.outputs)]
    return OpProfile(
        counts=_counts(ops),
        outside_xnnpack=_counts([op for op in ops if op not in delegated]),
        highest_rank=max((len(x.shape or ()) for x in tensors), default=0),
        float_tensors=len({x for x in tensors if x.dtype.startswith("float")}),
        slowest=_slowest(calls),
    )


def _counts(ops: Sequence[Op]) -> dict[str, int]:
    return dict(Counter(op.kind for op in ops).most_common())


def _pads_of_convolutions(graph: Subgraph) -> set[Op]:
    readers = graph.readers()
    pads = (op for op in graph.ops if op.kind == "PAD" and len(readers[op.output]) == 1)
    return {op for op in pads if readers[op.output][0].kind in ("CONV_2D", "DEPTHWISE_CONV_2D")}


def _delegated_ops(graph: Subgraph, values: Values) -> set[Op]:
    interpreter = interpreter_of(graph)
    feed(interpreter, [values[x] for x in graph.inputs])
    tensors = graph.tensors()
    found: set[Op] = set()
    for inputs, outputs in compat.delegated_parts(interpreter):
        found.update(graph.ops_behind([tensors[at] for at in outputs], until=[tensors[at] for at in inputs]))
    return found


class _Call(NamedTuple):
    """An op with the inputs that it has met."""

    op: Op
    inputs: Values
    results: int
    times: float

    @classmethod
    def of(cls, op: Op, values: Values, times: float) -> "_Call":
        inputs = {x: values[x] for x in op.inputs if x.value is None and x is not ABSENT}
        return cls(op, inputs, sum(values[x].size for x in op.outputs), times)

    @property
    def likeness(self) -> Hashable:
        """It is equal for calls that take the same time."""
        operands = tuple((x.dtype, self.inputs[x].shape if x in self.inputs else x.shape) for x in self.op.inputs)
        return self.op.kind, operands, self.results

    @property
    def rough_work(self) -> float:
        largest = max((x.value.size for x in self.op.inputs if x.value is not None), default=1)
        return self.times * (self.results + sum(x.size for x in self.inputs.values())) * math.sqrt(largest)

    def seconds_alone(self) -> float:
        op = self.op
        given = {x: dataclasses.replace(x, shape=array.shape) for x, array in self.inputs.items()}
        alone = dataclasses.replace(op, inputs=[given.get(x, x) for x in op.inputs])
        return _call_s(Subgraph(list(given.values()), op.outputs, [alone]), list(self.inputs.values()))


def _call_s(graph: Subgraph, inputs: Sequence[np.ndarray]) -> float:
    """Return the shortest of some calls."""
    interpreter = interpreter_of(graph)
    feed(interpreter, inputs)
    times: list[float] = []
    while len(times) < _LEAST_CALLS or sum(times) < _TIMING_S:
        started = time.perf_counter()
        interpreter.invoke()
        times.append(time.perf_counter() - started)
    return min(times)


def _slowest(calls: Sequence[_Call]) -> list[SlowOps]:
    """Time each op in a file of its own, since LiteRT's Python has no profiler. A call's own cost is taken off."""
    nothing = Tensor("float32", (1,))
    overhead_s = _call_s(Subgraph([nothing], [nothing], []), [np.zeros(1, np.float32)])
    work: defaultdict[Hashable, float] = defaultdict(float)
    for call in calls:
        work[call.likeness] += call.rough_work
    examples = {call.likeness: call for call in calls}
    timed = sorted(work, key=work.__getitem__, reverse=True)[:_MOST_TIMED]
    seconds = {likeness: max(0.0, examples[likeness].seconds_alone() - overhead_s) for likeness in timed}
    by_layer: defaultdict[tuple[str, str], float] = defaultdict(float)
    for call in calls:
        by_layer[call.op.kind, call.op.layer] += call.times * seconds.get(call.likeness, 0.0)
    total = sum(by_layer.values()) or 1.0
    slowest = sorted(by_layer, key=by_layer.__getitem__, reverse=True)[:_SLOWEST]
    return [SlowOps(op=kind, layer=layer, share=by_layer[kind, layer] / total) for kind, layer in slowest]
