"""Moving weights from one hand-written model into another, and explaining the first layer at which they part."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.errors import listed
from harness.model.axis_orders import Adapter, AxisMove, OutputLayout, moved_inputs
from harness.model.cases import Case, CaseSet
from harness.model.judging import judge
from harness.model.layer_matching import Inspected, Layer
from harness.model.layer_trace import first_wrong_layer, layer_error
from harness.workloads.contract import LayerCall
from harness.workloads.signatures import Tensors


class Difference(NamedTuple):
    source: Layer
    target: Layer
    reason: str


class LayerMatch(NamedTuple):
    source: str
    target: str
    kind: str
    error: float | None


@dataclass(frozen=True)
class Transfer:
    """What came of moving the weights, with the inputs' axes in one order."""

    adapter: Adapter | None
    """None if the target gives another number of outputs."""
    matches: list[LayerMatch]
    reordered: list[str]
    """The target's layers that follow a flatten in another order."""
    problem: str | None
    difference: Difference | None
    pairs: Sequence[tuple[Layer, Layer]] = ()
    orders: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """By source layer after a flatten: for each input of the target, which of the source's it is."""


def layers_with_weights(model: Inspected, layers: Sequence[Layer]) -> list[Layer]:
    return [dataclasses.replace(layer, tensors=model.read(layer.name)) for layer in layers]


def transfer_weights(
    pairs: Sequence[tuple[Layer, Layer]], target: Inspected, ways: Sequence[list[AxisMove]], probe: Case, cases: CaseSet
) -> Transfer:
    """Fill the target, trying each way of ordering its inputs' axes. Keep the first that works, else the best.

    `probe` is the case on which the source's layers were watched.
    """
    failures = []
    for moves in ways:
        mover = _WeightMover(pairs, target, moved_inputs(probe.inputs, moves, target.example), cases.tolerance)
        mover.fill_target()
        adapter = Adapter.fit(target, moves, probe.inputs, probe.outputs)
        problem: str | None = "It gives another number of outputs."
        if adapter:
            run = adapter.around(target.run, target.example)
            problem = judge(cases, {title: run(case.inputs) for title, case in cases.cases.items()}).problem
        matches = [LayerMatch(a.name, b.name, a.kind, mover.output_error(a, b)) for a, b in mover.pairs]
        reordered = [b.name for a, b in mover.pairs if a.name in mover.orders]
        difference = mover.first_difference() if problem else None
        transfer = Transfer(adapter, matches, reordered, problem, difference, mover.pairs, mover.orders)
        if problem is None:
            return transfer
        failures.append((transfer, mover))
    transfer, mover = min(failures, key=lambda failure: failure[0].difference is not None)
    mover.fill_target()
    return transfer


class _WeightMover:
    def __init__(
        self, pairs: Sequence[tuple[Layer, Layer]], target: Inspected, inputs: Tensors, tolerance: float
    ) -> None:
        self.pairs = pairs
        self.target = target
        self.inputs = inputs
        self.tolerance = tolerance
        self.orders: dict[str, np.ndarray] = {}

    def fill_target(self) -> None:
        """Write the weights. A flatten's order shows only once the layers before it are right, so each takes a pass."""
        while True:
            for source, target in self.pairs:
                self.target.write(target.name, self._tensors_for(source, target))
            seen = {layer.name: layer for layer in self.target.layers(self.inputs)}
            self.pairs = [(source, seen[target.name]) for source, target in self.pairs]
            if not self._find_next_order():
                return

    def _find_next_order(self) -> bool:
        for source, target in self.pairs:
            order = None if source.name in self.orders else self._flatten_order(source, target)
            if order is not None:
                self.orders[source.name] = order
                return True
        return False

    def _flatten_order(self, source: Layer, target: Layer) -> np.ndarray | None:
        """Return the order in which the target's layer gets the source's inputs, if they are merely transposed."""
        expected, found = source.seen.get("inputs"), target.seen.get("inputs")
        if source.kind not in ("dense", "batch norm", "layer norm") or expected is None or found is None:
            return None
        if expected.shape != found.shape or layer_error(found, expected) <= self.tolerance:
            return None
        width = expected.shape[-1]
        for rows in range(2, width):
            if width % rows == 0:
                order = np.arange(width).reshape(rows, -1).T.ravel()
                if layer_error(found, expected[..., order]) <= self.tolerance:
                    return order
        return None

    def _tensors_for(self, source: Layer, target: Layer) -> Tensors:
        """Return the source's tensors as the target's layer needs them. One that the source lacks changes nothing."""
        tensors = _folded(source, target)
        if source.name in self.orders:
            order = self.orders[source.name]
            tensors = {role: value if role == "bias" else value[order] for role, value in tensors.items()}
        return {
            role: tensors.get(role, np.full(shape, _neutral_value(role), np.float32))
            for role, shape in target.shapes.items()
        }

    def output_error(self, source: Layer, target: Layer) -> float | None:
        found = self._comparable_output(source, target)
        return None if found is None else layer_error(found, source.seen["outputs"])

    def _comparable_output(self, source: Layer, target: Layer) -> np.ndarray | None:
        if source.name in self.orders and source.kind != "dense":
            return None  # it is still in the other order
        return _seen_like(source, target, "outputs")

    def first_difference(self) -> Difference | None:
        """Return the first pair whose outputs differ, or that loses a weight, with the likely reason."""
        expected = [LayerCall(source.name, outputs=source.seen.get("outputs")) for source, _ in self.pairs]
        found = [LayerCall(a.name, outputs=self._comparable_output(a, b)) for a, b in self.pairs]
        wrong = first_wrong_layer(found, expected, self.tolerance)
        for source, target in self.pairs:
            if source.name == wrong or _lost_roles(source, target):
                reason = "; or ".join(self._reasons(source, target)) or "its arithmetic is another"
                return Difference(source, target, reason)
        return None

    def _reasons(self, source: Layer, target: Layer) -> Iterator[str]:
        if lost := _lost_roles(source, target):
            yield f"it has no {listed(lost)}, and the source has"
        input_error = layer_error(_seen_like(source, target, "inputs"), source.seen.get("inputs"))
        same_input = source.name in self.orders or input_error <= self.tolerance
        other_shape = input_error == math.inf
        for key in differing_settings(source, target):
            # Momentum plays no part in inference, and a layer's own settings cannot explain a wrong input.
            if key != "momentum" and (same_input or (key == "padding" and other_shape)):
                yield f"{key}: {target.settings[key]} here, and {source.settings[key]} in the source"
        if same_input:
            return
        if other_shape:
            how = "has another shape: look at padding and pooling"
        else:
            how = "differs already: look at activations, pooling and its padding, and the flatten order"
        here, there = (", ".join(layer.before) or "nothing" for layer in (target, source))
        yield f"its input {how}. Before it comes {here} here, and {there} in the source"


def differing_settings(first: Layer, second: Layer) -> list[str]:
    """Return the settings that both layers have, with different values."""
    differing = []
    for key, value in first.settings.items():
        other = second.settings.get(key, value)
        are_numbers = isinstance(value, float) and isinstance(other, float)
        if not (math.isclose(value, other, rel_tol=1e-6) if are_numbers else value == other):
            differing.append(key)
    return differing


def _seen_like(source: Layer, target: Layer, what: str) -> np.ndarray | None:
    """Return the target's `inputs` or `outputs` in the layout of the source's, if both were recorded."""
    if what not in source.seen or what not in target.seen:
        return None
    return OutputLayout.closest(target.seen[what], source.seen[what]).apply(target.seen[what])


def _folded(source: Layer, target: Layer) -> Tensors:
    """Return the source's tensors, with its two biases summed if the target has one."""
    tensors = dict(source.tensors)
    if "recurrent_bias" in tensors and "recurrent_bias" not in target.shapes:
        tensors["bias"] = tensors["bias"] + tensors.pop("recurrent_bias")
    return tensors


def _lost_roles(source: Layer, target: Layer) -> list[str]:
    """Return the source's tensors that matter, and that the target has no place for."""
    tensors = _folded(source, target)
    return [role for role in tensors if role not in target.shapes and (tensors[role] != _neutral_value(role)).any()]


def _neutral_value(role: str) -> float:
    return 1.0 if role == "gamma" else 0.0
