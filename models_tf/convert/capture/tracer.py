"""A user's Keras model, as a capture traces and runs it."""

import functools
from collections import Counter
from typing import Any

import numpy as np
import tensorflow as tf

import models_tf.convert.capture.ops  # noqa: F401  (fills the table)
from harness.errors import InputError, listed
from harness.graph.free_length import LENGTHS, extrapolate
from harness.graph.guards import Assumption
from harness.graph.ir import Graph, Node
from harness.graph.loop_step import NotRollable
from harness.graph.passes import PassManager, Stage
from harness.graph.repeats import MIN_STEPS
from harness.model.inputs import Axes, Places, resized, size_of
from harness.model.loop_check import CallCounter, Change, LoopCheck
from harness.naming import identifier
from harness.workloads.description import Tensors
from models_tf import compat
from models_tf.convert.capture.emitter import graph_dtype
from models_tf.convert.capture.function_stand_ins import functions_kept_whole
from models_tf.convert.capture.layer_stand_ins import layers_kept_whole
from models_tf.convert.capture.sizes import Size
from models_tf.convert.capture.stand_ins import StandIns
from models_tf.convert.capture.translator import UNSUPPORTED, Translator
from models_tf.convert.capture.weights import Handle, named_variables
from models_tf.convert.user_model import UserModel
from models_tf.loops.scan import plain_loops

_TRACING = "Tracing it{}, as tf.function and Keras's fit do,"
# Their whole numbers say which frame a step takes.
_INDEXING = ("StridedSlice", "Slice", "GatherV2", "Pack")


class KerasTracer:
    evaluator = None

    def __init__(self, program: UserModel) -> None:
        self.program = program
        self.example = program.example
        self.run = program.run
        self.stand_ins = StandIns(program.model, program.factory)
        self.has_own_gradient = False
        self._step_counts: dict[Any, int] = {}

    def step_count(self, inputs: Tensors) -> int:
        """Return the number of traced ops that the user's own code has made. A graph loop's are there only once."""
        shapes = tuple(x.shape for x in inputs.values())
        if shapes not in self._step_counts:
            traced = self._traced(inputs, {}).get_operations() if self.program.has_own_code else []
            self._step_counts[shapes] = len(traced)
        return self._step_counts[shapes]

    def trace(self, inputs: Tensors, free: Axes) -> tuple[Graph, list[Assumption]]:
        try:
            traced = self._traced(inputs, free)
        except InputError as error:
            if "batch" not in free:
                raise
            try:
                return self._graph_from_two_batches(inputs, free), []
            except (InputError, NotRollable):
                raise error from None
        return self._translated(traced, inputs, free), []

    def _graph_from_two_batches(self, inputs: Tensors, free: Axes) -> Graph:
        """Return the graph of a model that reads its batch size as a number, from its graphs for two sizes."""
        others = {axis: places for axis, places in free.items() if axis != "batch"}
        sized = [resized(inputs, free, {"batch": size}) for size in LENGTHS]
        small, large = (self._translated(self._traced(each, others), each, others) for each in sized)
        return extrapolate(small, large, free["batch"][0], "batch")

    def _translated(self, traced: Any, inputs: Tensors, free: Axes) -> Graph:
        t = Translator(self.stand_ins)
        t.source = self.program.factory.definition()
        t.has_python_loop = self.program.has_own_code and self._repeats_an_op(traced)
        sizes: dict[tuple[str, int], Size] = {}
        for axis, places in free.items():
            sizes |= dict.fromkeys(places, t.sizes.new(axis, size_of(inputs, places)))
        arguments: list[Any] = []
        for name, x in inputs.items():
            shape = [sizes.get((name, axis), length) for axis, length in enumerate(x.shape)]
            arguments.append(t.add_input(shape, graph_dtype(x.dtype), name))
        results = t.translate(traced, [*arguments, *self._captured(traced)])
        for name, result, x in zip(self.program.output_names, results, traced.outputs, strict=True):
            t.graph.outputs[name] = t.tensor(result, graph_dtype(x.dtype)).ref
        self.has_own_gradient |= t.has_own_gradient
        _refuse_unsupported(t.graph)
        PassManager().run(t.graph, Stage.SIMPLIFY)
        return t.graph

    def _traced(self, inputs: Tensors, free: Axes, again: bool = True) -> Any:
        """Return TensorFlow's graph of the model, with stand-ins."""
        places = {place for each in free.values() for place in each}
        specs = []
        for name, x in inputs.items():
            shape = [None if (name, axis) in places else length for axis, length in enumerate(x.shape)]
            specs.append(tf.TensorSpec(shape, x.dtype))
        function = tf.function(lambda *tensors: self.program.call(tensors, self.stand_ins.training), autograph=False)
        with (
            self.program.factory.blamed(_TRACING.format(f" with {listed(free)} free" if free else "")),
            functions_kept_whole(self.stand_ins),
            layers_kept_whole(self.stand_ins),
            plain_loops(),
        ):
            self.stand_ins.whole_cells.clear()
            traced = function.get_concrete_function(*specs).graph
        is_cell_shared = not self.stand_ins.whole_cells.isdisjoint(self.stand_ins.called)  # that shows only afterwards
        return self._traced(inputs, free, again=False) if is_cell_shared and again else traced

    def _repeats_an_op(self, traced: Any) -> bool:
        computing = [op for op in traced.get_operations() if op.inputs and op.outputs and op.outputs[0].shape.rank]
        counts = Counter(
            (op.type, self.stand_ins.origin(op, ("", ""))) for op in computing if op.outputs[0].dtype.is_floating
        )
        return max(counts.values(), default=0) >= 2 * MIN_STEPS

    def _captured(self, traced: Any) -> list[Handle | np.ndarray]:
        """Return the variables and constants that a traced function takes after its inputs."""
        variables = named_variables(self.program.model)
        handles = {
            id(variable.value.handle): Handle(name, variable, variable.trainable)
            for name, variable in variables.items()
        }
        for number, variable in enumerate(traced.variables):  # Keras neither lists nor trains a plain tf.Variable
            handles.setdefault(id(variable.handle), Handle(f"{identifier(variable.name)}_{number}", variable, False))
        return [
            handles[id(x)] if x.dtype == tf.resource and id(x) in handles else _known(x)
            for x in traced.external_captures
        ]

    def first_change(self, time: Places, length: int, is_free: bool) -> Change | None:
        """Look for a change only if the length is free. A long eager run is slow, and the verification makes some."""
        if not is_free:
            return None
        return LoopCheck(functools.partial(self._count_calls, time), self.stand_ins.layers).first_change(length)

    def _count_calls(self, time: Places, length: int) -> CallCounter:
        counter = CallCounter(self.program.factory)

        def count(op: str, inputs: Any, outputs: Any) -> None:
            kinds = (float,) if op in _INDEXING else (float, int)
            keeps_shape = outputs[0].shape == inputs[0].shape if op == "StridedSlice" else None
            tensors = [x for x in inputs if tf.is_tensor(x) and x.dtype.is_floating and x.shape.rank]
            counter.add(op, [x for x in inputs if isinstance(x, kinds)], tensors, outputs, keeps_shape)

        tensors = list(map(tf.constant, resized(self.example, {"time": time}, {"time": length}).values()))
        with compat.watching_ops(count):
            self.program.call(tensors)
        return counter


def _known(x: tf.Tensor) -> Any:
    """Return a captured tensor's value. A resource that is no variable, such as a lookup table, has none."""
    return None if x.dtype in (tf.resource, tf.variant) else np.asarray(x)


def _refuse_unsupported(graph: Graph) -> None:
    """List all that an output depends on and that could not be translated."""
    live = graph.live()
    failed = [each for node in graph.nodes if node.name in live for each in Graph([node], {}).walk()]
    lines = dict.fromkeys(f"  {_problem(node)}" for node in failed if node.op == UNSUPPORTED)
    if lines:
        heading = f"{len(lines)} op(s) of the model cannot be captured, so nothing was written:"
        advice = "Write these parts with other ops, or do them before or after the model."
        raise InputError("\n".join([heading, *lines, advice]))


def _problem(node: Node) -> str:
    reason = f" ({node.args['reason']})" if node.args["reason"] else ""
    return f"{node.args['name']}{reason} in {node.module or 'the model itself'}, at {node.source}"
