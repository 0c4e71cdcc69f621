"""Recording the step of a `scan`, by going through its traced graph op by op."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from harness.loops.recorder import Operand, Recorder, Recording, batch_size
from harness.loops.step import NotCovered
from models_tf.loops.step_ops import MOVES, RULES
from models_tf.loops.traced_step import ASSIGNMENTS, TracedStep, replayed

# It stands for a batch size that is not known yet.
_SOME_BATCH = 61
_DRAWS = ("RandomUniform", "RandomStandardNormal", "StatelessRandomUniformV2", "StatelessRandomNormalV2")
_SEED_STATE = "seed_generator_state"


class StepReader:
    """Follows each op of a traced step. The rules in `step_ops` call its methods."""

    def __init__(self, traced: TracedStep) -> None:
        self.traced = traced
        leading = [x.shape[0] for x in traced.arguments if x.shape.rank and x.shape.rank > 1]
        self._unknown_size = next(filter(None, leading), _SOME_BATCH)
        states, frames = traced.arguments[: len(traced.states)], traced.arguments[len(traced.states) :]
        self.batch = batch_size([*map(self._shape, states)], [*map(self._shape, frames)])
        self.recorder = Recorder(self.batch)
        self.product_dtype: tf.DType | None = None
        """The type in which the step multiplies by its matrices."""
        self._operands: dict[Any, Operand] = {}
        self._seeded: set[Any] = set()
        """The tensors that come from a Keras seed generator, and so are new in each frame."""
        for state in states:
            if not state.dtype.is_floating or state.shape.as_list().count(None) > 1:
                raise NotCovered("a state that is not a float, or that has two free axes")
            self._operands[state.ref()] = self.recorder.state(self._shape(state))
        for frame, sequence in zip(frames, traced.sequences, strict=True):
            is_plain = frame.dtype.is_floating and frame.shape[1:].is_fully_defined()
            self._operands[frame.ref()] = self.recorder.frame(self._shape(frame), _giving(sequence), is_plain)

    def record(self) -> Recording:
        for op in self.traced.graph.get_operations():
            try:
                results = self._read(op)
            except NotCovered as problem:
                raise NotCovered(f"{op.type} {problem.reason}".strip(), op.name) from None
            self._operands |= {x.ref(): result for x, result in zip(op.outputs, results, strict=False)}
        results = [self.operand(x) for x in self.traced.graph.outputs]
        return self.recorder.finish(results[: len(self.traced.states)], results[len(self.traced.states) :])

    def operand(self, x: tf.Tensor) -> Operand:
        return self._operands[x.ref()]

    def real_batch(self) -> Any:
        """Return the batch size: a number, or else a tensor."""
        state, axis = self.traced.states[0], self.recorder.states[0].axis
        return state.shape[axis] or tf.shape(state)[axis]

    def _shape(self, x: tf.Tensor) -> tuple[int, ...]:
        if x.shape.rank is None:
            raise NotCovered("has a result of unknown rank")
        return tuple(self._unknown_size if size is None else size for size in x.shape)

    def setting(self, x: tf.Tensor) -> np.ndarray:
        """Return the value of a tensor that depends on nothing but sizes."""
        value = tf.get_static_value(self.traced.captured.get(x.ref(), x))
        if value is not None:
            return np.asarray(value)
        if x.op.type == "Shape":
            return np.array(self.operand(x.op.inputs[0]).shape, x.dtype.as_numpy_dtype)
        if not x.op.inputs or x.op.op_def.is_stateful:
            raise NotCovered("takes its setting from a tensor")
        inputs = [self.setting(each) for each in x.op.inputs]
        with tf.init_scope():
            return np.asarray(replayed(x.op, inputs)[x.value_index])

    def _read(self, op: tf.Operation) -> list[Operand]:
        """Return what is known of each result of an op."""
        if op.type == "NoOp" or (op.type == "Placeholder" and op.outputs[0].ref() not in self.traced.captured):
            return []
        if op.type == "Placeholder":
            return [self._outside(op.outputs[0], _giving(self.traced.captured[op.outputs[0].ref()]))]
        if op.type == "ReadVariableOp" or op.type in ASSIGNMENTS:
            return self._on_a_variable(op)
        is_seeded = any(x.ref() in self._seeded for x in op.inputs)
        if op.type in _DRAWS and (is_seeded or op.op_def.is_stateful):
            return [self._drawn(op)]
        if op.op_def.is_stateful or (
            is_seeded and op.type.startswith("StatelessRandom") and op.outputs[0].dtype.is_floating
        ):
            raise NotCovered("has a side effect, or draws random numbers")
        if is_seeded:
            self._seeded.update(x.ref() for x in op.outputs)
        operands = [self.operand(x) for x in op.inputs]
        if op.type == "IdentityN":
            return self._custom_gradient(op, operands)
        if not any(operand.varies for operand in operands):
            results = functools.cache(lambda: replayed(op, [_computed(operand) for operand in operands]))
            return [self._outside(x, _one_of(results, at)) for at, x in enumerate(op.outputs)]
        if op.type in ("Shape", "ZerosLike", "OnesLike"):
            return [self._outside(op.outputs[0], lambda: replayed(op, [self._zeros_like(op.inputs[0])])[0])]
        return self._varying(op, operands)

    def _outside(self, x: tf.Tensor, compute: Callable[[], tf.Tensor]) -> Operand:
        return Operand(self._shape(x) if x.dtype != tf.resource else (), outside=functools.cache(compute))

    def _zeros_like(self, x: tf.Tensor) -> tf.Tensor:
        operand = self.operand(x)
        if operand.value is None:
            return tf.zeros_like(_computed(operand)[0])
        shape = [self.real_batch() if axis == operand.axis else size for axis, size in enumerate(operand.shape)]
        return tf.zeros(shape, x.dtype)

    def _on_a_variable(self, op: tf.Operation) -> list[Operand]:
        """Read a variable now, or advance a seed generator. That happens once for the whole loop."""
        variable = self.traced.variable(op.inputs[0])
        is_seed = variable is not None and _SEED_STATE in variable.name
        if variable is None or (op.type in ASSIGNMENTS and not is_seed):
            raise NotCovered("changes a variable")
        if op.type in ASSIGNMENTS:
            replayed(op, [variable.handle, _computed(self.operand(op.inputs[1]))])
            return []
        if is_seed:
            self._seeded.add(op.outputs[0].ref())
        return [self._outside(op.outputs[0], _giving(variable.read_value()))]

    def _drawn(self, op: tf.Operation) -> Operand:
        """Return random numbers that are new in each frame. All are drawn before the loop."""
        if any(self.operand(x).varies for x in op.inputs):
            raise NotCovered("takes its seed from the state or the frame")

        def draw() -> tf.Tensor:
            shape, *others = (_computed(self.operand(x)) for x in op.inputs)
            return replayed(op, [tf.concat([[tf.cast(self.traced.length, shape.dtype)], shape], 0), *others])[0]

        return self.recorder.frame(tuple(self.setting(op.inputs[0]).tolist()), functools.cache(draw), is_float=True)

    def _custom_gradient(self, op: tf.Operation, operands: list[Operand]) -> list[Operand]:
        """Pass on the result of `tf.nn.silu`, whose custom gradient is the plain one. Refuse any other."""
        product = op.inputs[0].op
        product = product.inputs[0].op if product.type == "Identity" else product
        is_silu = product.type == "Mul" and product.inputs[1].op.type == "Sigmoid" and len(op.inputs) == 3
        if not (is_silu and product.inputs[0] is op.inputs[1]):
            raise NotCovered("has a custom gradient")
        return operands

    def _varying(self, op: tf.Operation, operands: list[Operand]) -> list[Operand]:
        can_hoist = all(operand.outside for operand in operands)
        try:
            results = self._recorded(op)
            _check_sizes(op, results)
        except NotCovered:
            if not can_hoist:
                raise
            results = [Operand(self._shape(x)) for x in op.outputs]
        if not can_hoist:
            return [Operand(each.shape, each.value, each.axis) for each in results]
        whole = functools.cache(functools.partial(_for_all_frames, op, operands))
        return [Operand(each.shape, each.value, each.axis, _one_of(whole, at), True) for at, each in enumerate(results)]

    def _recorded(self, op: tf.Operation) -> list[Operand]:
        if op.type in MOVES:
            return self._moved(op)
        if op.type not in RULES:
            raise NotCovered("")
        if any(x.dtype.is_complex or x.dtype.is_integer for x in op.outputs):
            raise NotCovered("on whole or complex numbers")
        return [RULES[op.type](self, op, *op.inputs)]

    def _moved(self, op: tf.Operation) -> list[Operand]:
        """Record an op that only moves values about."""
        moved = range(len(op.inputs))[MOVES[op.type]]
        settings = {at: self.setting(x) for at, x in enumerate(op.inputs) if at not in moved}

        def move(*arrays: np.ndarray) -> Sequence[np.ndarray]:
            inputs = settings | dict(zip(moved, arrays, strict=True))
            with tf.init_scope():
                return [x.numpy() for x in replayed(op, [inputs[at] for at in sorted(inputs)])]

        return self.recorder.rearranged(move, *(self.operand(op.inputs[at]) for at in moved))


def _check_sizes(op: tf.Operation, results: list[Operand]) -> None:
    """Raise unless the sizes that were worked out are the graph's own, which may leave only the batch open."""
    for x, result in zip(op.outputs, results, strict=True):
        sizes = x.shape.as_list() if x.shape.rank == len(result.shape) else []
        if any(sizes[axis : axis + 1] != [size] for axis, size in enumerate(result.shape) if axis != result.axis):
            raise NotCovered("has a result whose width is not known")


def _giving(x: tf.Tensor) -> Callable[[], tf.Tensor]:
    return lambda: x


def _one_of(results: Callable[[], list[tf.Tensor]], at: int) -> Callable[[], tf.Tensor]:
    return lambda: results()[at]


def _computed(operand: Operand) -> Any:
    assert operand.outside
    return operand.outside()


def _for_all_frames(op: tf.Operation, operands: list[Operand]) -> list[tf.Tensor]:
    """Return the results of an op that does not depend on the state, for every frame at once."""
    tensors = [_computed(operand) for operand in operands]
    sequences = {at: x for at, x in enumerate(tensors) if operands[at].per_frame}
    # A setting, such as an axis, must be a constant inside the mapped function too.
    constants = {at: tf.get_static_value(x) for at, x in enumerate(tensors) if x.dtype.is_integer}

    def call(frames: dict[int, tf.Tensor]) -> list[tf.Tensor]:
        shared = [
            x if constants.get(at) is None else tf.constant(constants[at], x.dtype) for at, x in enumerate(tensors)
        ]
        return replayed(op, [frames.get(at, x) for at, x in enumerate(shared)])

    try:
        return list(tf.vectorized_map(call, sequences, fallback_to_while_loop=False))
    except (ValueError, TypeError) as error:
        raise NotCovered(f"{op.type} cannot be computed for all frames at once", op.name) from error
