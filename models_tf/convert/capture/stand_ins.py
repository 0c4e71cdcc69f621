"""Marking in a traced graph which layer made each op, and which ops together are one call that stays whole.

A stand-in is an `IdentityN` op. It takes the results of the call, and then the call's tensors.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from harness.model.factory import Factory
from models_tf.convert.capture.weights import is_stock, layer_names
from models_tf.convert.layer_places import place_of
from models_tf.twins.augmentation_layer import AugmentationLayer

_LAYER_SCOPE = re.compile(r"twinbench_layer_(\d+)_")
_STAND_IN = re.compile(r"twinbench_stand_in_(\d+)_[^/]*$")


@dataclass(frozen=True)
class Call:
    kind: str
    """Its name in the table of translations."""
    structure: dict[str, Any]
    """Its arguments by name."""
    results: int

    def arguments(self, tensors: Sequence[Any]) -> dict[str, Any]:
        """Return the arguments with these values in the places of their tensors."""
        given = iter(tensors)
        return dict(tf.nest.map_structure(lambda leaf: next(given) if tf.is_tensor(leaf) else leaf, self.structure))


class Training(int):
    """What the model gets as `training`. It is false, but a layer that receives it would train when the model does."""

    asked: Callable[[], None]

    def __bool__(self) -> bool:
        self.asked()
        return False


class StandIns:
    """The marks of all traces of one model. A function that it has traced once may be part of a later trace."""

    def __init__(self, model: keras.Layer, factory: Factory) -> None:
        self.factory = factory
        self.names = layer_names(model)
        self.layers = list(self.names)
        self.training = Training()
        self.training.asked = self._note_training_branch
        self.not_ported: dict[str, None] = {}
        """What only training does, and the graph does not hold."""
        self.called: set[keras.Layer] = set()
        self.whole_cells: set[keras.Layer] = set()
        """The cells whose layer has stayed whole, and so has not called them."""
        self._numbers = {layer: number for number, layer in enumerate(self.layers)}
        self._calls: list[Call] = []
        self._running: list[keras.Layer] = []
        self._is_inside = False

    @contextlib.contextmanager
    def running(self, layer: keras.Layer) -> Iterator[None]:
        """Mark the ops that are traced inside the block as this layer's."""
        self.called.add(layer)
        self._running.append(layer)
        try:
            with tf.name_scope(f"twinbench_layer_{self._numbers[layer]}_"):
                yield
        finally:
            self._running.pop()

    def whole(self, kind: str, compute: Callable[[], Any], /, **arguments: Any) -> Any:
        """Return what `compute` does, marked as one call. Only the shapes and types of its results matter."""
        if self._is_inside or tf.executing_eagerly():
            return compute()
        self._is_inside = True
        try:
            results = compute()
        finally:
            self._is_inside = False
        structure = tf.nest.map_structure(_as_tensor, arguments)
        tensors = [leaf for leaf in tf.nest.flatten(structure) if tf.is_tensor(leaf)]
        outputs = tf.nest.flatten(results)
        marked = tf.identity_n([*outputs, *tensors], f"twinbench_stand_in_{len(self._calls)}_")
        self._calls.append(Call(kind, structure, len(outputs)))
        return tf.nest.pack_sequence_as(results, marked[: len(outputs)])

    def call_of(self, op: tf.Operation) -> Call | None:
        match = _STAND_IN.search(op.name) if op.type == "IdentityN" else None
        return self._calls[int(match[1])] if match else None

    def origin(self, op: tf.Operation, outer: tuple[str, str]) -> tuple[str, str]:
        """Return the layer and the user's line that made the op. `outer` has those of the function that it is in."""
        line = self.factory.place(op.traceback)
        scopes = _LAYER_SCOPE.findall(op.name)
        if not scopes:
            return outer[0], line or outer[1]
        layer = self.layers[int(scopes[-1])]
        is_model = isinstance(layer, keras.Model)  # what it does between its layers belongs to none
        return "" if is_model else self.names[layer], line or place_of(layer) or outer[1]

    def _note_training_branch(self) -> None:
        if not self._running or self._is_inside:
            return
        layer = self._running[-1]
        rates = [getattr(layer, name) for name in ("dropout", "recurrent_dropout") if hasattr(layer, name)]
        if isinstance(layer, AugmentationLayer):
            self.not_ported[f"the augmentation in {self.names[layer]}"] = None
        elif not is_stock(layer):
            self.not_ported[f"the branch on training at {self.factory.here()}"] = None
        elif not rates or any(rates):
            self.not_ported[f"{'the dropout of ' if rates else ''}{self.names[layer]}"] = None


def _as_tensor(value: Any) -> Any:
    is_array = isinstance(value, keras.Variable | tf.Variable) or getattr(value, "ndim", 0) > 0
    return tf.convert_to_tensor(value) if is_array else value
