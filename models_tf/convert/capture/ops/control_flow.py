"""The translations of called functions, branches, and the lists behind `tf.TensorArray`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from models_tf.convert.capture import aten
from models_tf.convert.capture.emitter import Emitter, Operand, Value, graph_dtype
from models_tf.convert.capture.op_table import translates
from models_tf.convert.capture.sizes import Length, Size
from models_tf.convert.capture.static_values import as_array
from models_tf.convert.capture.translator import Translator
from models_tf.convert.tensor import Unsupported


@dataclass(frozen=True)
class TensorList:
    """A list of tensors of one shape."""

    length: Length
    stacked: Operand | None = None
    """Its entries before the `written` ones, if it had any."""
    written: tuple[tuple[Length, Operand], ...] = ()
    """Each index that was written since, with its value."""

    def entry(self, e: Emitter, index: Length) -> Operand:
        if self.written and self.written[-1][0] == index:
            return self.written[-1][1]
        return aten.select(e, self.as_tensor(e), 0, index)

    def as_tensor(self, e: Emitter) -> Operand:
        entries: dict[Any, Operand] = dict(self.written)
        if entries and self.length == len(entries) and entries.keys() == set(range(len(entries))):
            return aten.stack(e, [entries[index] for index in range(len(entries))], 0)
        stacked = self.stacked
        for index, value in self.written:
            if stacked is None:
                stacked = e.full((self.length, *value.shape), 0, aten.dtype_of(value))
            stacked = e.like("select_scatter", stacked, src=value, dim=0, index=index)
        if stacked is None:
            raise Unsupported("a TensorArray that is read before it is written")
        return stacked


translates("TensorListReserve")(lambda e, op, shape, length: TensorList(e.length(length)))
translates("TensorListFromTensor")(lambda e, op, x, shape: TensorList(x.shape[0], x))
translates("TensorListStack")(lambda e, op, items, shape: items.as_tensor(e))
translates("TensorListGetItem")(lambda e, op, items, index, shape: items.entry(e, e.length(index)))
translates("TensorListLength")(lambda e, op, items: as_array(items.length))


@translates("TensorListSetItem")
def set_item(e: Emitter, op: tf.Operation, items: TensorList, index: Operand, value: Operand) -> TensorList:
    place = e.length(index)
    length = max(items.length, place + 1) if isinstance(place, int) and isinstance(items.length, int) else items.length
    return replace(items, length=length, written=(*items.written, (place, value)))


@translates("PartitionedCall", "StatefulPartitionedCall")
def call(t: Translator, op: tf.Operation, arguments: list[Any]) -> list[Any]:
    return t.translate(t.function(op, "f"), arguments)


@translates("If", "StatelessIf")
def branch(t: Translator, op: tf.Operation, condition: Operand, arguments: list[Any]) -> list[Any]:
    """Take the branch that a constant chooses. For any other condition, compute both and choose a result."""
    if isinstance(condition, np.ndarray) and condition.dtype != object:
        return t.translate(t.function(op, "then_branch" if condition else "else_branch"), arguments)
    chosen = aten.cast(t, condition, "bool")
    results = []
    branches = (t.translate(t.function(op, name), arguments) for name in ("then_branch", "else_branch"))
    for first, second, output in zip(*branches, op.outputs, strict=True):
        if not isinstance(first, Value | np.ndarray) or first.shape != second.shape:
            cure = "; a slice such as x[:, :limit] needs no branch" if _has_free_size(first, second) else ""
            raise Unsupported(f"its two branches give different shapes{cure}")
        results.append(aten.where(t, chosen, first, second, graph_dtype(output.dtype)))
    return results


def _has_free_size(*tensors: Any) -> bool:
    return any(isinstance(length, Size) for x in tensors for length in getattr(x, "shape", ()))
