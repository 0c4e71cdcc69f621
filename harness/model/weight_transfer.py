"""Moving weights between two hand-written models, and explaining the first layer at which they part."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.errors import listed
from harness.model.cases import difference
from harness.model.inputs import attempt
from harness.model.layer_matching import Inspected, Layer
from harness.workloads.description import Tensors

Arrangement = list[tuple[int, int]]
"""For each input, which axis moves where."""
_MOVES = ((0, 0), (1, -1), (-1, 1), (0, 1))


def arranged(inputs: Tensors, arrangement: Sequence[Sequence[int]], like: Tensors) -> Tensors:
    """One model's inputs as the other takes them."""
    return {
        name: np.array(np.moveaxis(x, *move) if move[0] != move[1] else x, like[name].dtype, order="C")
        for name, x, move in zip(like, inputs.values(), arrangement, strict=True)
    }


def arrangements(inputs: Tensors, model: Inspected) -> list[Arrangement]:
    """The ways in which the model runs on these inputs, those closest to the shape of its own example first."""
    if len(inputs) != len(model.example):
        return []

    def misfit(arrangement: Arrangement) -> int:
        pairs = zip(arranged(inputs, arrangement, model.example).values(), model.example.values(), strict=True)
        return sum(a != b for x, own in pairs for a, b in itertools.zip_longest(x.shape[1:], own.shape[1:]))

    ways = [[move if x.ndim > 2 else (0, 0) for x in inputs.values()] for move in _MOVES]
    distinct = [way for at, way in enumerate(ways) if way not in ways[:at]]
    return sorted((way for way in distinct if attempt(model.run, arranged(inputs, way, model.example))), key=misfit)


def as_laid_in(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """`found` with its channels, or its time, moved to where `expected` has them."""
    options = [np.moveaxis(found, *move) for move in _MOVES if found.ndim > 2 and move[0] != move[1]]
    if found.squeeze().shape == expected.squeeze().shape:
        found = found.reshape(expected.shape)
    return min([found, *options], key=lambda option: difference(option, expected))


def gap(source: Layer, target: Layer, what: str) -> float | None:
    """None where the two cannot be compared."""
    if what not in source.seen or what not in target.seen:
        return None
    return difference(as_laid_in(target.seen[what], source.seen[what]), source.seen[what])


@dataclass
class WeightTransfer:
    """Makes the target's weights those of the source."""

    pairs: Sequence[tuple[Layer, Layer]]
    target: Inspected
    inputs: Tensors
    tolerance: float
    reordered: dict[str, np.ndarray] = field(default_factory=dict)
    """By source layer after a flatten: for each input of the target, which of the source's it is."""
    lost: dict[str, list[str]] = field(default_factory=dict)

    def run(self) -> None:
        """A flatten's order shows only once the layers before it are right, so each is found in a pass of its own."""
        while True:
            for source, target in self.pairs:
                self.target.write(target.name, self._tensors(source, target))
            seen = {layer.name: layer for layer in self.target.layers(self.inputs)}
            self.pairs = [(source, seen[target.name]) for source, target in self.pairs]
            orders = (
                (source, self._flatten_order(source, target))
                for source, target in self.pairs
                if source.name not in self.reordered
            )
            found = next(((source, order) for source, order in orders if order is not None), None)
            if found is None:
                return
            self.reordered[found[0].name] = found[1]

    def _tensors(self, source: Layer, target: Layer) -> Tensors:
        tensors = dict(source.tensors)
        if "recurrent_bias" in tensors and "recurrent_bias" not in target.shapes:
            tensors["bias"] = tensors["bias"] + tensors.pop("recurrent_bias")
        if source.name in self.reordered:
            order = self.reordered[source.name]
            tensors = {role: value if role == "bias" else value[order] for role, value in tensors.items()}
        self.lost[source.name] = [
            role for role, value in tensors.items() if role not in target.shapes and (value != (role == "gamma")).any()
        ]
        return {
            role: tensors.get(role, np.full(shape, role == "gamma", np.float32))
            for role, shape in target.shapes.items()
        }

    def _flatten_order(self, source: Layer, target: Layer) -> np.ndarray | None:
        expected, found = source.seen.get("inputs"), target.seen.get("inputs")
        if source.kind not in ("dense", "batch norm", "layer norm") or expected is None or found is None:
            return None
        if expected.shape != found.shape or difference(found, expected) <= self.tolerance:
            return None
        width = expected.shape[-1]
        orders = (np.arange(width).reshape(rows, -1).T.ravel() for rows in range(2, width) if not width % rows)
        return next((order for order in orders if difference(found, expected[..., order]) <= self.tolerance), None)

    def error(self, source: Layer, target: Layer) -> float | None:
        if source.name in self.reordered and source.kind != "dense":
            return None  # its outputs are still in the other order
        return gap(source, target, "outputs")

    def first_difference(self) -> tuple[Layer, Layer, str] | None:
        """The first pair whose outputs differ, and the likely reason."""
        for source, target in self.pairs:
            error = self.error(source, target)
            if self.lost[source.name] or (error is not None and error > self.tolerance):
                return source, target, "; or ".join(self._reasons(source, target)) or "its arithmetic is another"
        return None

    def _reasons(self, source: Layer, target: Layer) -> Iterator[str]:
        if lost := self.lost[source.name]:
            yield f"it has no {listed(lost)}, and the source has"
        entering = gap(source, target, "inputs")
        same_input = source.name in self.reordered or entering is None or entering <= self.tolerance
        for key in source.settings:
            differs = not same_setting(source.settings[key], target.settings.get(key, source.settings[key]))
            if differs and key != "momentum" and (same_input or (key == "padding" and entering == math.inf)):
                yield f"{key}: {target.settings[key]} here, and {source.settings[key]} in the source"
        if not same_input:
            steps = [", ".join(layer.before) or "nothing" for layer in (target, source)]
            how = (
                "has another shape: look at padding and pooling"
                if entering == math.inf
                else ("differs already: look at activations, pooling and its padding, and the flatten order")
            )
            yield f"its input {how}. Before it comes {steps[0]} here, and {steps[1]} in the source"


def same_setting(first: object, second: object) -> bool:
    numbers = isinstance(first, float) and isinstance(second, float)
    return math.isclose(first, second, rel_tol=1e-6) if numbers else first == second  # type: ignore[arg-type]
