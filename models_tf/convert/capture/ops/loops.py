"""The translation of a graph loop that counts, as Keras's RNN, `scan`, `map_fn` and a `for` over `tf.range` make."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from harness.graph.editing import replace_nodes
from harness.graph.ir import Graph, Node, Ref
from models_tf.convert.capture import aten
from models_tf.convert.capture.emitter import Operand, Value
from models_tf.convert.capture.op_table import translates
from models_tf.convert.capture.ops.control_flow import TensorList
from models_tf.convert.capture.sizes import Length, Size, combined
from models_tf.convert.capture.static_values import as_array
from models_tf.convert.capture.translator import Translator
from models_tf.convert.tensor import Unsupported

_NO_COUNT = "a loop whose end is not a count that is known when it starts"
# By comparison of a counter with its limit: the sign of the steps that end the loop, and whether the limit is taken.
_LIMITS = {"Less": (1, 0), "LessEqual": (1, 1), "Greater": (-1, 0), "GreaterEqual": (-1, 1)}


def _origin(x: tf.Tensor) -> tf.Tensor:
    while x.op.type == "Identity":
        x = x.op.inputs[0]
    return x


@translates("While", "StatelessWhile")
def loop(t: Translator, op: tf.Operation, first: list[Any]) -> list[Any]:
    return _Loop(t, t.function(op, "cond"), t.function(op, "body"), first).results()


@dataclass
class _Loop:
    """Its variables are of four kinds: unchanged ones, counters, lists that collect, and carried values."""

    t: Translator
    condition: Any
    body: Any
    first: list[Any]
    carried: dict[int, Value] = field(default_factory=dict)
    """By variable: its input in the step."""
    collected: dict[int, Operand] = field(default_factory=dict)
    """By variable: what a step writes into that list."""
    backwards: set[int] = field(default_factory=set)
    """The variables whose lists are written from their ends."""

    def __post_init__(self) -> None:
        pairs = enumerate(zip(self.body.inputs, self.body.outputs, strict=True))
        self.unchanged = {at for at, (given, returned) in pairs if _origin(returned) is given}
        strides = {at: self._stride(at) for at in range(len(self.first)) if at not in self.unchanged}
        self.counters = {at: stride for at, stride in strides.items() if stride}
        self.starts = {at: self.t.length(self.first[at]) for at in self.counters}
        self.count = self._count(self.condition.outputs[0])
        self.position = self.t.sizes.position_in(self.count)

    def _invariant(self, graph: Any, x: tf.Tensor) -> Operand | None:
        """Return a value of the condition or the body, or None if it depends on a variable that changes."""
        changing = {each.name for at, each in enumerate(graph.inputs) if at not in self.unchanged}
        waiting = [x]
        while waiting:
            if waiting[-1].name in changing:
                return None
            waiting += waiting.pop().op.inputs
        result: Operand = self.t.translate(graph, self.first[: len(graph.inputs)], [x])[0]
        return result

    def _stride(self, at: int) -> int:
        """Return what each step adds to a variable, or 0 if it is no counter."""
        given, op = self.body.inputs[at], _origin(self.body.outputs[at]).op
        if not given.dtype.is_integer or op.type not in ("AddV2", "Sub") or _origin(op.inputs[0]) is not given:
            return 0
        added = self._invariant(self.body, op.inputs[1])
        if self.first[at].ndim or not isinstance(added, np.ndarray) or added.dtype == object:
            return 0
        return int(added) if op.type == "AddV2" else -int(added)

    def _count(self, condition: tf.Tensor) -> Length:
        op = _origin(condition).op
        if op.type == "LogicalAnd":
            return combined("minimum", *map(self._count, op.inputs))
        counters = {self.condition.inputs[at].name: at for at in self.counters}
        at = counters.get(_origin(op.inputs[0]).name) if op.type in _LIMITS else None
        limit = None if at is None else self._invariant(self.condition, op.inputs[1])
        if at is None or limit is None or self.counters[at] * _LIMITS[op.type][0] < 0:
            raise Unsupported(_NO_COUNT)
        (sign, inclusive), stride = _LIMITS[op.type], abs(self.counters[at])
        return ((self.t.length(limit) - self.starts[at]) * sign + (inclusive + stride - 1)) // stride

    def results(self) -> list[Any]:
        """Add the loop, and return the last value of each variable."""
        t = self.t
        if isinstance(self.count, int) and self.count <= 1:
            return t.translate(self.body, self.first) if self.count == 1 else self.first
        assert isinstance(self.position, Size)
        with t.step() as nodes:
            counter = t.add_size_input(self.position)
            returned = t.translate(self.body, [self._argument(at) for at in range(len(self.first))])
            updated = self._sort_results(returned)
            outputs = [t.tensor(x) for x in (*updated, *self.collected.values())]
        step = Graph(nodes, {str(at): x.ref for at, x in enumerate(outputs)})
        sequences = self._take_frames(step, counter)
        kinds = [(x.shape, x.dtype) for x in self.carried.values()]
        kinds += [((self.count, *x.shape), x.dtype) for x in outputs[len(updated) :]]
        initial = [self._first_value(at) for at in self.carried]
        values = t.emit_all("loop", kinds, step, count=self.count, sequences=sequences, initial=initial)
        last = dict(zip([*self.carried, *self.collected], values, strict=True))
        return [self._last_value(at, last.get(at)) for at in range(len(self.first))]

    def _argument(self, at: int) -> Any:
        """Return what a step gets for a variable."""
        first = self.first[at]
        if at in self.unchanged:
            return first
        if at in self.counters:
            return as_array(self.starts[at] + self.position * self.counters[at])
        if isinstance(first, TensorList) and first.stacked is None and not first.written:
            return first
        value = first if not isinstance(first, TensorList) else self._shape_of_list(first)
        self.carried[at] = self.t.add_input(value.shape, aten.dtype_of(value))
        return self._as_variable(at, self.carried[at])

    def _shape_of_list(self, items: TensorList) -> Value:
        """Return a value with the shape in which a list that has entries is carried. One entry is carried alone."""
        example = items.written[0][1] if items.stacked is None else items.stacked
        entry = example.shape if items.stacked is None else example.shape[1:]
        return Value(Ref(""), entry if items.length == 1 else (items.length, *entry), aten.dtype_of(example))

    def _as_variable(self, at: int, carried: Operand) -> Any:
        first = self.first[at]
        if not isinstance(first, TensorList):
            return carried
        return TensorList(1, None, ((0, carried),)) if first.length == 1 else TensorList(first.length, carried)

    def _as_carried(self, variable: Any) -> Operand:
        if not isinstance(variable, TensorList):
            operand: Operand = variable
            return operand
        return variable.entry(self.t, 0) if variable.length == 1 else variable.as_tensor(self.t)

    def _sort_results(self, returned: list[Any]) -> list[Operand]:
        """Note what the step collects, and return the next carried values."""
        for at, result in enumerate(returned):
            if at in self.unchanged or at in self.counters or at in self.carried or not result.written:
                continue
            index, value = result.written[-1]
            is_whole = len(result.written) == 1 and result.length in (self.count, 0)  # a list that grows starts at 0
            if result.length == 1 and index == 0:  # how Keras keeps only the last output
                self.carried[at] = self.t.add_input(value.shape, aten.dtype_of(value))
            elif is_whole and index in (self.position, self.count - 1 - self.position):
                self.collected[at] = value
                if index is not self.position:
                    self.backwards.add(at)
            else:
                raise Unsupported("a TensorArray that is not written once at each step")
        updated = [self._as_carried(returned[at]) for at in self.carried]
        for new, old in zip(updated, self.carried.values(), strict=True):
            differing = [pair for pair in zip(new.shape, old.shape, strict=False) if pair[0] != pair[1]]
            if new.ndim != old.ndim or any(isinstance(before, int) for _, before in differing):
                raise Unsupported("a tensor that changes its shape from step to step")
        return updated

    def _take_frames(self, step: Graph, counter: Ref) -> list[Operand]:
        """Make an input of each frame that the step selects by its counter. Return the sequences of all its frames."""
        inner = {node.name: node for node in step.nodes}
        from_end = self.count - 1 - self.position
        directions = {self.position: [], from_end: [0]}
        by_name = {size.name: flipped for size, flipped in directions.items() if isinstance(size, Size)}
        frames: dict[tuple[Ref, int, str], tuple[Node, Operand]] = {}

        def frame_of(node: Node) -> list[Ref] | None:
            index = node.args.get("index") if node.op == "select" else None
            if not isinstance(index, Ref) or index.node not in inner or node.args["x"].node in inner:
                return None
            name, x = inner[index.node].outputs[0].size, self.t.value_of(node.args["x"])
            if name not in by_name or x.shape[node.args["dim"]] != self.count:
                return None
            key = (x.ref, node.args["dim"], str(name))
            if key not in frames:
                time_first = aten.flip(self.t, aten.move_axis(self.t, x, node.args["dim"], 0), by_name[name])
                frames[key] = Node(f"{node.name}_frame", "input", {}, node.outputs), time_first
            return [frames[key][0].ref]

        replace_nodes(step, frame_of)
        inputs = list(frames.values())
        live = Graph([node for node in step.nodes if node.op != "input"], step.outputs).live()
        others = [node for node in step.nodes if node.op != "input" and node.name in live]
        if counter.node in live:
            inputs.insert(0, (inner[counter.node], aten.arange(self.t, self.count)))
        step.nodes = [*(node for node, _ in inputs), *(inner[x.ref.node] for x in self.carried.values()), *others]
        return [sequence for _, sequence in inputs]

    def _first_value(self, at: int) -> Operand:
        first, carried = self.first[at], self.carried[at]
        if isinstance(first, TensorList) and first.stacked is None and not first.written:
            return self.t.full(carried.shape, 0, carried.dtype)
        return self._as_carried(first)

    def _last_value(self, at: int, value: Value | None) -> Any:
        if at in self.counters:
            return as_array(self.starts[at] + self.count * self.counters[at])
        if value is None:
            return self.first[at]
        if at in self.collected:
            return TensorList(self.count, aten.flip(self.t, value, [0] if at in self.backwards else []))
        return self._as_variable(at, value)
