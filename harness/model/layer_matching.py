"""The layers of a hand-written model in neutral terms, and pairing those of two models."""

import difflib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from harness.workloads.contract import Slot
from harness.workloads.signatures import Tensors

Pair = tuple["Layer | None", "Layer | None"]


@dataclass(eq=False)
class Layer:
    """A layer with weights. So is one direction of a recurrent layer, and a parameter of no known kind."""

    name: str
    kind: str
    shapes: dict[str, tuple[int, ...]]
    """By role, in the neutral layouts."""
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
        optional = [role for role in self.shapes if "bias" in role or role in ("gamma", "beta")]
        required = {role: shape for role, shape in self.shapes.items() if role not in optional}
        if not required:
            required = {"size": max(self.shapes.values())}
        return self.kind, *sorted(required.items())

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for role, shape in self.shapes.items() if not role.startswith("moving"))

    def count_work(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        """Add the multiply-adds of one call with these arrays, both channels last."""
        kernel_values = sum(math.prod(shape) for role, shape in self.shapes.items() if role.endswith("kernel"))
        positions = (outputs if self.kind in ("dense", "convolution") else inputs).shape[:-1]
        self.multiply_adds += kernel_values * math.prod(positions)
        if self.kind == "attention":
            self.multiply_adds += 2 * inputs.size * inputs.shape[-2]

    def __str__(self) -> str:
        shape = next(iter(self.shapes.values()), ())
        return f"{self.name} ({self.kind} {'x'.join(map(str, shape))})"


class Place(NamedTuple):
    """Where a model keeps one of a layer's weights."""

    tensor: str
    elements: np.ndarray
    """The number of each element within that tensor, in the neutral layout."""
    is_trained: bool

    @classmethod
    def of(cls, slot: Slot, tensor: str, is_trained: bool) -> "Place":
        shape = tuple(slot.variable.shape)
        return cls(tensor, slot.read(np.arange(math.prod(shape)).reshape(shape)), is_trained)


class Inspected(Protocol):
    """A hand-written model of either framework, seen layer by layer."""

    example: Tensors
    notes: list[str]

    def run(self, inputs: Tensors) -> Tensors: ...

    def layers(self, inputs: Tensors) -> list[Layer]:
        """Return its layers in the order of their first calls on these inputs, without their tensors."""

    def operations(self) -> dict[str, Any]:
        """Return the framework's own object for each layer of a known kind, without running the model."""

    def change(self, name: str, settings: Mapping[str, Any]) -> None:
        """Give a layer another `epsilon`, `momentum` or `padding`, in torch's terms."""

    def places(self, name: str) -> dict[str, Place]:
        """Return where each of a layer's weights lies, by role."""

    def own_tensors(self) -> tuple[Tensors, list[str]]:
        """Return its float tensors under its own names and in its own layouts, and the names of those it trains."""

    def buffers(self) -> list[Layer]:
        """Return each tensor that it stores and does not train, outside the layers of known kinds."""

    def dropout_rates(self) -> list[float]: ...

    def augmentations(self) -> list[str]:
        """Return what the model's `AugmentationLayer`s apply, each with its strength."""

    def read(self, name: str) -> Tensors:
        """Return a layer's weights by role, in the neutral layouts."""

    def write(self, name: str, tensors: Tensors) -> None: ...

    def save(self, folder: Path) -> list[str]:
        """Save its weights in its framework's own formats, and return the names of the files."""


def pair_layers(first: Sequence[Layer], second: Sequence[Layer]) -> list[Pair]:
    """Pair by name if all names agree, else in order within each kind. A layer without a partner gets None."""
    first_by_name, second_by_name = _by_name(first), _by_name(second)
    if first_by_name.keys() == second_by_name.keys() and len(first_by_name) == len(first) == len(second):
        return [(layer, second_by_name[key]) for key, layer in first_by_name.items()]
    partners: dict[Layer, Layer] = {}
    for kind in {layer.kind for layer in first}:
        partners |= _pair_in_order(_of_kind(first, kind), _of_kind(second, kind))
    pairs: list[Pair] = [(layer, partners.get(layer)) for layer in first]
    return pairs + [(None, layer) for layer in second if layer not in partners.values()]


def _by_name(layers: Sequence[Layer]) -> dict[Any, Layer]:
    """Key the layers by their signature and their name, without its case and punctuation."""
    return {(re.sub(r"[\W_]", "", layer.name).lower(), layer.signature): layer for layer in layers}


def _of_kind(layers: Sequence[Layer], kind: str) -> list[Layer]:
    return [layer for layer in layers if layer.kind == kind]


def _pair_in_order(first: list[Layer], second: list[Layer]) -> dict[Layer, Layer]:
    def key(layer: Layer) -> str:
        return repr(layer.signature)

    first_keys, second_keys = list(map(key, first)), list(map(key, second))
    if sorted(first_keys) == sorted(second_keys):  # branches may be called in another order
        return dict(zip(sorted(first, key=key), sorted(second, key=key), strict=True))
    if len(first) == len(second):
        return dict(zip(first, second, strict=True))
    partners: dict[Layer, Layer] = {}
    blocks = difflib.SequenceMatcher(None, first_keys, second_keys, autojunk=False).get_opcodes()
    for _, start, end, other_start, other_end in blocks:
        partners.update(zip(first[start:end], second[other_start:other_end], strict=False))
    return partners
