"""Quantising one float32 model in one mode, as often as a search for the layers to spare needs.

LiteRT's library, ai-edge-quantizer, fails on a file with a loop, lacks ops such as LEAKY_RELU and REDUCE_MAX, and pins
one version of the runtime. This follows TFLite's quantisation specification, as that library does.
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from harness.tflite.ir import Model, Op, Subgraph
from harness.tflite.modes import Mode
from harness.tflite.quantising import choice
from harness.tflite.quantising.calibration import calibrate
from harness.tflite.quantising.integer_graph import Form, IntegerGraph, Plan
from harness.tflite.quantising.kernels import KERNELS, Scales
from harness.tflite.quantising.stored_weights import (
    DynamicRange,
    halved_constants,
    has_large_weights,
    with_float16_weights,
)
from harness.tflite.quantising.thin_inputs import widen_thin_inputs
from harness.workloads.signatures import Tensors


class Quantiser:
    def __init__(self, model: Model, mode: Mode, calls: Iterable[Tensors], states: dict[str, str]) -> None:
        """`calls` are the inputs to calibrate on. `states` has each input that is fed an output, with that output."""
        self._model, self._mode = model, mode
        self._states = {model.input_names.index(x): model.output_names.index(y) for x, y in states.items()}
        main = model.main
        self._obstacles: dict[Op, str] = {}
        if mode.activations is None:
            changes = halved_constants if mode is Mode.FLOAT16 else has_large_weights
            self._able = [op for op in main.all_ops() if changes(op)]
            return
        if mode.activations == "int8":
            widen_thin_inputs(main)
        inputs = ([np.asarray(call[name]) for name in model.input_names] for call in calls)
        fed_back = [(main.inputs[x], main.outputs[y]) for x, y in self._states.items()]
        self._ranges = calibrate(main, inputs, fed_back, mode.activations)
        self._obstacles = choice.obstacles(main, self._ranges, mode.activations)
        self._able = [op for op in main.all_ops() if choice.touches_floats(op) and op not in self._obstacles]
        if not mode.is_integer_only:
            in_runs = choice.runs_of_layers(main, self._able)
            self._able = [op for op in self._able if op in in_runs]

    def layers(self) -> list[str]:
        """Return the layers that the mode changes, in their order."""
        return list(dict.fromkeys(op.layer for op in self._able))

    def computing_layers(self) -> list[str]:
        """Return those that lose precision of their own."""
        return list(dict.fromkeys(op.layer for op in self._able if _rounds(op)))

    def float_layers(self, quantised: Model) -> dict[str, str]:
        """Return the layers that cannot compute in integers, each with the reason, if the mode asks that of all."""
        if not self._mode.is_integer_only:
            return {}
        left = {(op.kind, op.layer) for op in quantised.main.all_ops() if choice.touches_floats(op)}
        found: dict[str, str] = {}
        for op, reason in self._obstacles.items():
            if (op.kind, op.layer) in left:
                found.setdefault(op.layer, reason)
        return found

    def quantised(self, spared: Collection[str] = ()) -> Model:
        """Return the model with all layers quantised but these."""
        main = self._model.main
        chosen = {op for op in self._able if op.layer not in spared or op.kind == "WHILE"}
        if self._mode is Mode.FLOAT16:
            return self._model.with_main(with_float16_weights(main, chosen))
        if self._mode is Mode.DYNAMIC:
            return self._model.with_main(DynamicRange().with_int8_weights(main, chosen))
        if self._mode.is_integer_only:
            return self._model.with_main(self._in_integers(chosen))
        chosen = choice.runs_of_layers(main, chosen)
        lone = choice.lone_dense_layers(main, chosen)
        plan = Plan("int8", self._ranges, chosen - lone, dynamic_ops=lone)
        graph = IntegerGraph(main, plan, [None] * len(main.inputs))
        return self._model.with_main(graph.with_outputs([None] * len(main.outputs)))

    def _in_integers(self, chosen: set[Op]) -> Subgraph:
        main = self._model.main
        chosen = choice.without_idle_moves(main, chosen)
        entering = [x for x in main.inputs if choice.can_enter_as_integer(main, x, chosen)]
        plan = Plan(str(self._mode.activations), self._ranges, chosen)
        plan.dropped_ops = choice.needless_guards(main, entering)
        input_forms: Sequence[Form] = [plan.quantisation_of(x) if x in entering else None for x in main.inputs]
        graph = IntegerGraph(main, plan, input_forms)
        output_forms = [graph.form_of(x) for x in main.outputs]
        for state, next_state in self._states.items():
            output_forms[next_state] = input_forms[state]
        return graph.with_outputs(output_forms)


def _rounds(op: Op) -> bool:
    """An op that only moves values rounds too, if it brings several tensors to one scale or reads a table."""
    if op.kind in KERNELS and KERNELS[op.kind].scales is Scales.SHARED:
        floats = [x for x in op.inputs if x.is_float]
        return len(floats) > 1 or any(x.value is not None and x.value.size > 1 for x in floats)
    return op.kind != "WHILE"
