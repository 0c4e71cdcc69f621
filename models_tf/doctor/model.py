"""Experiments on a user's Keras model, traced as `fit` would trace it."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from harness.doctor.findings import Examination
from harness.doctor.gradients import check_gradients
from harness.doctor.growth import Step, check_step_growth, check_unrolling
from harness.doctor.trial_sizes import Sizes
from harness.errors import InputError
from harness.workloads.description import Tensors
from models_tf.convert.user_model import UserModel
from models_tf.doctor.trace_recorder import Watch, map_fn_places, operations

_RETRACES, _MOST_CALLS, _ODD_LENGTH = 4, 60, 11
_LOOPS = ("While", "StatelessWhile")
_USE_A_GRAPH_LOOP = (
    "Loop with tf.while_loop, tf.scan, `for t in tf.range(...)` under @tf.function, "
    "or a cell in keras.layers.RNN without "
    "unroll=True. The graph then has one step, whatever the length."
)


class _TooManyCalls(BaseException):
    """Keras and autograph would wrap an ordinary exception."""


class _Patient:
    def __init__(self, program: UserModel) -> None:
        self.program, self.model, self.factory = program, program.model, program.factory
        for layer in self.model._flatten_layers() if isinstance(self.model, keras.Layer) else ():
            functional = getattr(layer, "_functional", None) or layer
            if isinstance(functional, keras.Function):  # its layers mostly take other lengths than its Input names
                functional.input_spec = None
        self.first: list[tuple[Any, np.ndarray]] = []

    def remember(self) -> None:
        owners = self.model._flatten_layers() if isinstance(self.model, keras.Layer) else [self.model]
        loose = [value for owner in owners for value in vars(owner).values() if isinstance(value, tf.Variable)]
        self.first = [(variable, variable.numpy()) for variable in (*getattr(self.model, "variables", ()), *loose)]

    def restore(self) -> None:
        for variable, value in self.first:
            variable.assign(value)

    @property
    def weights(self) -> dict[str, Any]:
        trained = getattr(self.model, "trainable_variables", ())
        return {
            f"{getattr(each, 'path', each.name)}": getattr(each, "value", each) if hasattr(each, "path") else each
            for each in trained
        }

    def fresh_run(self, inputs: Tensors) -> Tensors:
        self.restore()
        return self.program.run(inputs)

    def weight_gradients(self, inputs: Tensors) -> dict[str, np.ndarray | None]:
        generator, weights = np.random.default_rng(0), self.weights
        for weight in weights.values():
            weight.assign_add(generator.normal(0, 0.02, weight.shape).astype(weight.dtype.as_numpy_dtype))
        with tf.GradientTape() as tape:
            outputs = _floats(self.program.call(_tensors(inputs), True))
            loss = sum(
                [
                    *(tf.reduce_sum(y * generator.normal(size=y.shape)) for y in outputs),
                    *getattr(self.model, "losses", ()),
                ],
                tf.zeros(()),
            )
        gradients = tape.gradient(loss, weights)
        self.restore()
        return {name: None if each is None else tf.convert_to_tensor(each).numpy() for name, each in gradients.items()}

    def input_gradient(self, inputs: Tensors, name: str, weighting: Tensors) -> np.ndarray | None:
        self.restore()
        tensors = dict(zip(inputs, _tensors(inputs), strict=True))
        with tf.GradientTape() as tape:
            tape.watch(tensors[name])
            outputs = _floats(self.program.call(list(tensors.values())))
            loss = tf.add_n([tf.reduce_sum(y * each) for y, each in zip(outputs, weighting.values(), strict=True)])
        gradient = tape.gradient(loss, tensors[name])
        return None if gradient is None else np.asarray(tf.convert_to_tensor(gradient))

    def traced(self, inputs: Tensors) -> list[tf.Operation]:
        function = tf.function(lambda *tensors: self.program.call(tensors, True))
        return list(operations(function.get_concrete_function(*_tensors(inputs)).graph))

    def training_step(self, inputs: Tensors) -> Step:
        weights, tensors = list(self.weights.values()), _tensors(inputs)

        @tf.function(jit_compile=getattr(self.model, "compiled", False) and self.model.jit_compile)
        def step(*tensors: tf.Tensor) -> Any:
            with tf.GradientTape() as tape:
                loss = tf.add_n([tf.reduce_mean(tf.square(y)) for y in _floats(self.program.call(tensors, True))])
            return loss, [each for each in tape.gradient(loss, weights) if each is not None]

        return lambda: step(*tensors)[0].numpy()

    def busiest(self, ops: list[tf.Operation]) -> str:
        """The user's line that made most of these ops."""
        places = Counter(filter(None, (self.factory.place(op.traceback) for op in ops[:5000])))
        return places.most_common(1)[0][0] if places else self.factory.place_of(self.program.function)


def examine_model(examination: Examination, program: UserModel, watch: Watch) -> None:
    patient = _Patient(program)
    sizes = Sizes.of(program.run, program.example, examination)
    patient.remember()
    ops: list[tf.Operation] = []
    with examination.checking("unrolled-loop", "frozen-random", "per-example-map"):
        try:
            with _limited_calls("time" not in sizes.axes):
                ops = patient.traced(sizes.at(time=_ODD_LENGTH))
        except _TooManyCalls as stopped:
            examination.find(
                "unrolled-loop",
                f"The layer {stopped} is traced more than {_MOST_CALLS} times, once for each frame. The model takes no "
                "other length, so its start-up time cannot be predicted.",
                patient.factory.place_of(program.function),
                _USE_A_GRAPH_LOOP,
            )
        if "time" in sizes.axes:
            start = lambda inputs: patient.training_step(inputs)()  # noqa: E731
            check_unrolling(
                examination,
                sizes,
                lambda inputs: len(patient.traced(inputs)),
                start,
                lambda: patient.busiest(ops),
                _USE_A_GRAPH_LOOP,
            )
        watch.report_frozen(examination, "training step")
        for place in map_fn_places(ops, patient.factory):
            examination.find(
                "per-example-map",
                "The traced model holds a tf.map_fn, which runs its function once for each entry, one after another.",
                place,
                "Write it for the whole batch, with broadcasting, tf.gather and tf.where; or use tf.vectorized_map.",
            )
    with examination.checking("no-gradient"):
        cuts = [op for op in ops if op.type in ("AssignVariableOp", "StopGradient", "ArgMax", "ArgMin", "Round")]
        check_gradients(examination, sizes, patient, lambda: patient.busiest(cuts))
    with examination.checking("retracing"):
        _check_retracing(examination, patient, sizes, watch, any(op.type in _LOOPS for op in ops))
    with examination.checking("superlinear-step"):
        if "time" not in sizes.axes or examination.found("unrolled-loop"):
            raise InputError("Roll the loop first." if "time" in sizes.axes else "The model takes only one length.")
        attends = any(y.shape.rank and y.shape.as_list().count(_ODD_LENGTH) > 1 for op in ops for y in op.outputs)
        check_step_growth(
            examination, sizes, patient.training_step, attends, functools.partial(_blame, patient, ops, attends)
        )


def _blame(patient: _Patient, ops: list[tf.Operation], attends: bool) -> tuple[str, str]:
    loops = [op for op in ops if op.type in _LOOPS]
    growing = [
        op
        for op in ops
        if op.type in ("ConcatV2", "TensorScatterUpdate", "StridedSlice") and not op.outputs[0].shape.is_fully_defined()
    ]
    compiled = getattr(patient.model, "jit_compile", False) or any("_XlaMustCompile" in op.node_def.attr for op in ops)
    if loops and compiled:
        return patient.busiest(loops), (
            "XLA copies what a loop keeps for its backward pass in every iteration. Train with jit_compile=False, or "
            "give the loop a backward pass of its own with tf.custom_gradient."
        )
    if attends and not loops:
        return patient.busiest(
            ops
        ), "Attention compares every frame with every other. Attend within windows, or to fewer frames."
    return patient.busiest(growing or loops), (
        "Each step of the loop works on the whole sequence so far. Write results into a TensorArray and stack it "
        "once, and read frames from one too."
    )


def _check_retracing(examination: Examination, patient: _Patient, sizes: Sizes, watch: Watch, loops: bool) -> None:
    """A Keras model needs @tf.function for a `for` over tf.range. Inside fit that is traced for any shape at once."""
    axis = next((axis for axis in ("time", "batch") if axis in sizes.axes), None)
    trials = {"with the same shapes": [sizes.at(seed) for seed in range(_RETRACES + 1)]}
    if axis and not examination.found("unrolled-loop") and not (loops and isinstance(patient.model, keras.Layer)):
        trials[f"that differ in their {axis}"] = [sizes.at(**{axis: size}) for size in range(31, 32 + _RETRACES)]
    cures = (
        "A Python value among its arguments changes, or the function is made anew on each call. Pass tensors, "
        "and make it once.",
        "Give it an input_signature with None for that axis, or reduce_retracing=True; or pad to a few fixed lengths.",
    )
    for (calls, (first, *others)), cure in zip(trials.items(), cures, strict=False):
        patient.fresh_run(first)
        before = watch.traces()
        for inputs in others:
            patient.fresh_run(inputs)
        for place, count in (watch.traces() - before).items():
            if count >= _RETRACES:
                examination.find(
                    "retracing",
                    f"This tf.function was traced {count} more times in {_RETRACES} calls {calls}.",
                    place,
                    cure,
                    traces=count,
                )
        if examination.found("retracing"):
            return


@contextlib.contextmanager
def _limited_calls(limited: bool) -> Iterator[None]:
    """Tracing a long loop of one fixed length could take minutes, so stop once it is plain what it is."""
    call, counts = keras.Layer.__call__, Counter[int]()

    @tf.autograph.experimental.do_not_convert
    def count(layer: keras.Layer) -> None:
        counts[id(layer)] += bool(layer.weights)
        if counts[id(layer)] > _MOST_CALLS:
            raise _TooManyCalls(layer.name)

    def counted(layer: keras.Layer, *args: Any, **named: Any) -> Any:
        count(layer)
        return call(layer, *args, **named)

    with mock.patch.object(keras.Layer, "__call__", counted) if limited else contextlib.nullcontext():
        yield


def _tensors(inputs: Tensors) -> list[tf.Tensor]:
    return [tf.constant(x) for x in inputs.values()]


def _floats(outputs: list[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.cast(output, tf.float32) for output in outputs if output.dtype.is_floating]
