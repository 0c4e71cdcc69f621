"""The layers of a hand-written model in neutral terms, and pairing those of two models."""

import dataclasses
import difflib
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from harness.model.cases import load_groups, save_groups
from harness.workloads.description import Tensors

Pair = tuple["Layer | None", "Layer | None"]


@dataclass(eq=False)
class Layer:
    """One direction of one recurrent layer is a layer, and so is a parameter that belongs to no known kind."""

    name: str
    kind: str
    shapes: dict[str, tuple[int, ...]]
    """By role, in the layouts of a checkpoint; a convolution's kernel is (taps..., inputs of a group, outputs)."""
    settings: dict[str, Any] = field(default_factory=dict)
    """In torch's terms."""
    place: str = ""
    before: list[str] = field(default_factory=list)
    """What has no weights and ran since the layer before."""
    multiply_adds: int = 0
    seen: Tensors = field(default_factory=dict)
    """Its first call's `inputs` and `outputs` (or last state): channels last, before any activation."""
    tensors: Tensors = field(default_factory=dict)

    @property
    def signature(self) -> tuple[Any, ...]:
        """What must be equal for weights to move. A bias, or a norm's scale, may be absent."""
        sizes = {
            role: shape for role, shape in self.shapes.items() if "bias" not in role and role not in ("gamma", "beta")
        }
        return self.kind, *sorted((sizes or {"size": max(self.shapes.values())}).items())

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for role, shape in self.shapes.items() if not role.startswith("moving"))

    def count_work(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        """Add a call with these arrays, both channels last."""
        kernels = sum(math.prod(shape) for role, shape in self.shapes.items() if role.endswith("kernel"))
        self.multiply_adds += kernels * math.prod(
            (outputs if self.kind in ("dense", "convolution") else inputs).shape[:-1]
        )
        if self.kind == "attention":
            self.multiply_adds += 2 * inputs.size * inputs.shape[-2]

    def __str__(self) -> str:
        shape = next(iter(self.shapes.values()), ())
        return f"{self.name} ({self.kind} {'x'.join(map(str, shape))})"


class Inspected(Protocol):
    """A hand-written model of either framework."""

    example: Tensors
    notes: list[str]

    def run(self, inputs: Tensors) -> Tensors: ...

    def layers(self, inputs: Tensors) -> list[Layer]:
        """In the order of their first calls, without their tensors."""

    def dropout_rates(self) -> list[float]: ...

    def read(self, name: str) -> Tensors: ...

    def write(self, name: str, tensors: Tensors) -> None: ...

    def save(self, folder: Path) -> list[str]:
        """Returns the names of the files."""


def save_layers(folder: Path, layers: Sequence[Layer]) -> None:
    plain = [dataclasses.replace(layer, seen={}, tensors={}) for layer in layers]
    (folder / "layers.json").write_text(json.dumps([vars(layer) for layer in plain]))
    save_groups(folder / "seen.npz", {layer.name: layer.seen for layer in layers})
    save_groups(folder / "tensors.npz", {layer.name: layer.tensors for layer in layers})


def load_layers(folder: Path) -> list[Layer]:
    seen, tensors = load_groups(folder / "seen.npz"), load_groups(folder / "tensors.npz")
    layers = [Layer(**fields) for fields in json.loads((folder / "layers.json").read_text())]
    for layer in layers:
        layer.shapes = {role: tuple(shape) for role, shape in layer.shapes.items()}
        layer.seen, layer.tensors = seen[layer.name], tensors[layer.name]
    return layers


def pair(first: Sequence[Layer], second: Sequence[Layer]) -> list[Pair]:
    """By name if all names agree, else in order within each kind. A layer without a partner is paired with None."""

    def named(layers: Sequence[Layer]) -> dict[Any, Layer]:
        return {(re.sub(r"[\W_]", "", layer.name).lower(), layer.signature): layer for layer in layers}

    if named(first).keys() == named(second).keys() and len(named(first)) == len(first) == len(second):
        return [(layer, named(second)[key]) for key, layer in named(first).items()]
    partners: dict[Layer, Layer] = {}
    for kind in {layer.kind for layer in first}:
        partners |= _within_kind(*([layer for layer in side if layer.kind == kind] for side in (first, second)))
    alone = [(None, layer) for layer in second if layer not in partners.values()]
    return [*((layer, partners.get(layer)) for layer in first), *alone]


def _within_kind(first: list[Layer], second: list[Layer]) -> dict[Layer, Layer]:
    keys = [[repr(layer.signature) for layer in side] for side in (first, second)]
    if sorted(keys[0]) == sorted(keys[1]):  # branches may be called in another order
        first, second = (sorted(side, key=lambda layer: repr(layer.signature)) for side in (first, second))
    if len(first) == len(second):
        return dict(zip(first, second, strict=True))
    blocks = difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_opcodes()
    return {a: b for _, i, j, k, m in blocks for a, b in zip(first[i:j], second[k:m], strict=False)}
