"""Turning the nodes of a neutral graph into Keras tensors, by the table of ops."""

import dataclasses
import functools
import math
import traceback
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import keras
import numpy as np
from keras import layers, ops

from harness.graph.ir import Dim, Graph, Node, Ref, Spec, map_refs
from harness.workers.task_loop import first_line
from models_tf.convert.dynamic_range import count_to, element_count, zero_from
from models_tf.convert.tensor import Order, Tensor, Unsupported, Weight, kind_of, leading, merged
from models_tf.convert.variables import Tied, Variables

Function = TypeVar("Function", bound=Callable[..., Any])
OPS: dict[str, tuple[Callable[..., Any], Collection[str]]] = {}
# A larger constant is held by a layer, and so in the weights file instead of the model's JSON.
_INLINE_VALUES = 256


def op(*names: str, raw: Collection[str] = ()) -> Callable[[Function], Function]:
    """Add a function of the builder and the op's ATen arguments to the table.

    Tensors arrive as `Tensor`. The arguments named in `raw` may also be a `Weight` or a constant array.
    The result is cast to the node's type.
    """

    def register(function: Function) -> Function:
        OPS.update(dict.fromkeys(names, (function, raw)))
        return function

    return register


@dataclass
class Shared:
    """What the builders of a model and of its loops' steps have in common."""

    graph: Graph
    variables: Variables
    tied: set[str]
    dropout: bool
    batch_norm: type
    problems: list[tuple[Node, str]] = field(default_factory=list)

    @functools.cached_property
    def read(self) -> set[Ref]:
        nodes = list(self.graph.walk())
        graphs = [self.graph, *(node.body for node in nodes if node.body)]
        return {ref for node in nodes for ref in node.refs()} | {
            ref for each in graphs for ref in each.outputs.values()
        }


class Builder:
    def __init__(self, shared: Shared, outer: "Builder | None" = None) -> None:
        self.shared, self.outer = shared, outer
        self.values: dict[Ref, Any] = {}
        self.inputs: list[Any] = []
        self.borrowed: list[tuple[Any, Any]] = []
        """In a loop's step: each tensor from outside, and the input that stands for it."""
        self.node: Node
        self._sizes: dict[Dim, Callable[[], Any]] = {}

    @property
    def out(self) -> Spec:
        return self.node.outputs[0]

    def is_read(self, output: int) -> bool:
        """Whether anything uses this result of the current node. An op may leave out those that nothing does."""
        return Ref(self.node.name, output) in self.shared.read

    def add_input(self, spec: Spec, name: str | None = None, dtype: str | None = None) -> Tensor:
        shape = [size if isinstance(size, int) else None for size in spec.shape]
        x = keras.Input(batch_shape=shape, dtype=dtype or kind_of(spec.dtype), name=name)
        self.inputs.append(x)
        return self._settled(Tensor.plain(x if x.dtype == kind_of(x.dtype) else ops.cast(x, "int32")), spec)

    def convert(self, nodes: Sequence[Node]) -> None:
        """A node that fails is noted and replaced by an input, so that every problem is found in one pass."""
        for node in nodes:
            try:
                results = self._stored(node) if node.name in self.shared.graph.tensors else self._computed(node)
            except Tied:
                raise
            except Exception as error:
                traceback.print_exc()
                reason = (
                    str(error) if isinstance(error, Unsupported) else f"{type(error).__name__}: {first_line(error)}"
                )
                self.shared.problems.append((node, reason))
                results = [self.add_input(spec) for spec in node.outputs]
            self.values |= {Ref(node.name, at): result for at, result in enumerate(results)}

    def _stored(self, node: Node) -> list[Any]:
        value = self.shared.graph.tensors[node.name]
        if node.op == "constant":
            return [value]
        if node.op == "parameter":
            places = np.arange(value.size, dtype=np.int32).reshape(value.shape)
            weight = Weight(node.name, places, functools.cache(lambda: self._held(node.name, weight)))
            return [weight]
        viewed = self.values[node.args["x"]]
        return [Weight(viewed.parameter, value, functools.cache(lambda: self._computed(node)[0]))]

    def _computed(self, node: Node) -> list[Any]:
        if node.op not in OPS:
            raise Unsupported("")
        function, raw = OPS[node.op]
        args = {key: map_refs(value, self.raw if key in raw else self.tensor_of) for key, value in node.args.items()}
        outer, self.node = getattr(self, "node", node), node  # a view of a weight is computed inside its user
        try:
            result = function(self, **args)
            results = result if isinstance(result, list) else [result]
            return [self._settled(each, spec) for each, spec in zip(results, node.outputs, strict=False)]
        finally:
            self.node = outer

    def _settled(self, x: Tensor, spec: Spec) -> Tensor:
        """Check it against the graph, and tell Keras the sizes that it could not infer."""
        x = x.cast(spec.dtype)
        for axis, (found, wanted) in enumerate(zip(x.shape, spec.shape, strict=True)):
            if isinstance(wanted, int) and found is None:
                x = x.along(axis, functools.partial(_first, count=wanted))
            elif isinstance(wanted, int) and found != wanted:
                raise ValueError(f"the result has the shape {x.shape}, not {spec.shape}")
            elif isinstance(wanted, str):
                self._sizes.setdefault(wanted, functools.cache(functools.partial(self.length, x, axis)))
        if isinstance(spec.size, str):
            self._sizes.setdefault(spec.size, x.laid)
        return dataclasses.replace(x, dims=spec.shape)

    def raw(self, ref: Ref) -> Any:
        if ref not in self.values:
            if self.outer is None:
                raise Unsupported("it uses a result of another op that has no Keras form")
            value = self.outer.raw(ref)
            self.values[ref] = (
                self._borrow(value, self.shared.graph.specs()[ref]) if isinstance(value, Tensor) else value
            )
        value = self.values[ref]
        return self.tensor(value) if isinstance(value, Weight) and value.parameter in self.shared.tied else value

    def _borrow(self, x: Tensor, spec: Spec) -> Tensor:
        inner = self.add_input(spec)
        self.borrowed.append((x.laid(), self.inputs.pop()))
        return inner

    def tensor_of(self, ref: Ref) -> Tensor:
        return self.tensor(self.raw(ref))

    def tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if isinstance(value, Weight):
            return self._borrow(value.as_tensor(), Spec(value.shape, "float32")) if self.outer else value.as_tensor()
        value = np.asarray(value)
        if value.size > 1 and (value == value.flat[0]).all():
            x = self.expanded(self.tensor(value.flat[0]).widened(value.ndim), value.shape)
        elif value.size > _INLINE_VALUES and (value.dtype.kind == "f" or np.abs(value).max() < 2**24):
            x = self._held("constant", value).cast(value.dtype.name)
        else:
            kind = "float32" if value.dtype.kind == "f" else "int32"
            x = Tensor.plain(ops.add(ops.cast(self._zero, kind), value.astype(kind))).cast(value.dtype.name)
        return dataclasses.replace(x, dims=value.shape)

    @functools.cached_property
    def _zero(self) -> Any:
        return zero_from(self.inputs[0])

    def _held(self, name: str, value: Weight | np.ndarray) -> Tensor:
        """A bare variable would silently become a constant. The one row of an embedding stays trainable."""
        variables, trained = self.shared.variables, isinstance(value, Weight)
        layer = layers.Embedding(
            1, math.prod(value.shape), trainable=trained, dtype="float32", name=variables.name(name)
        )
        row = layer(ops.expand_dims(self._zero, 0))
        if isinstance(value, Weight):
            variables.bind(layer, layer.embeddings, value)
        else:
            layer.embeddings.assign(value.reshape(1, -1).astype(np.float32))
        return dataclasses.replace(Tensor.plain(ops.reshape(row, value.shape)), dims=value.shape)

    def layer(self, kind: type, weights: Any = (), **config: Any) -> tuple[Any, bool]:
        """Named after the torch module. A module that is called again gets the same layer, which is then not new."""
        first = next((weight for weight in keras.tree.flatten(weights) if isinstance(weight, Weight)), None)
        owner = first.parameter[1:].rpartition(".")[0] or first.parameter if first else self.node.module
        return self.shared.variables.shared(kind, owner or self.node.op, weights, config)

    def apply(self, kind: type, x: Any, weights: dict[str, Weight | None], **config: Any) -> Any:
        """Call a layer whose variables, by attribute, are these weights."""
        layer, new = self.layer(kind, list(weights.values()), **config)
        result = layer(x)
        for attribute, weight in weights.items():
            if new and weight is not None:
                self.shared.variables.bind(layer, getattr(layer, attribute), weight)
        return result

    def length(self, x: Tensor, axis: int) -> Any:
        """The size of an axis: a number, or a scalar Keras tensor."""
        axis %= x.rank
        return (
            x.shape[axis]
            if x.shape[axis] is not None
            else element_count(x.keras[tuple(slice(None) if held == axis else slice(1) for held in x.order)])
        )

    def knows(self, dim: Dim) -> bool:
        return isinstance(dim, int) or dim in self._sizes or bool(self.outer and self.outer.knows(dim))

    def size(self, dim: Dim) -> Any:
        if isinstance(dim, int):
            return dim
        if dim not in self._sizes:
            if not (self.outer and self.outer.knows(dim)):
                raise Unsupported("a size that depends on the data")
            self._borrow(Tensor.plain(self.outer.size(dim)), Spec((), "int64", dim))
        return self._sizes[dim]()

    def counting(self, size: Any, axis: int = 0, rank: int = 1) -> Tensor:
        """0, 1, 2 and so on along one axis."""
        outside = next((outside for outside, inside in self.borrowed if inside is size), None)
        if self.outer and outside is not None:
            counted = self._borrow(self.outer.counting(outside), Spec((f"{id(size)}",), "int64")).keras
        else:
            counted = self.tensor(np.arange(size)).laid() if isinstance(size, int) else count_to(size)
        return Tensor(counted, (axis,), rank)

    def expanded(self, x: Tensor, shape: Sequence[Dim]) -> Tensor:
        x = x.widened(len(shape))
        for axis, dim in enumerate(shape):
            if x.shape[axis] != 1 or dim == 1:
                continue
            if isinstance(dim, int):
                x = x.having(axis)
                x = x.holding(ops.tile(x.keras, [dim if held == axis else 1 for held in x.order]))
            else:
                line = self.counting(self.size(dim), axis, x.rank)
                zeros, kind = line.holding(ops.zeros_like(line.keras)), "int32" if x.kind == "bool" else x.kind
                x = self.combine(ops.add, x, zeros, kind=kind).cast(x.kind)
        return x

    def aligned(self, values: Sequence[Any], kinds: Sequence[str]) -> tuple[list[Any], Order, int]:
        """Operands of these kinds that broadcast against each other, their order of axes, and their rank."""
        values = [
            self.tensor(value) if isinstance(value, Weight) or np.size(value) > _INLINE_VALUES else value
            for value in values
        ]
        if not any(isinstance(value, Tensor) for value in values):
            values[0] = self.tensor(values[0])
        rank = max(value.rank if isinstance(value, Tensor) else np.ndim(value) for value in values)
        values = [value.widened(rank) if isinstance(value, Tensor) else np.array(value, ndmin=rank) for value in values]
        arrays = [value for value in values if not isinstance(value, Tensor)]
        long = (axis for array in arrays for axis in range(rank) if array.shape[axis] != 1)
        order, operands = merged(leading([value for value in values if isinstance(value, Tensor)]), long), []
        for value, kind in zip(values, kinds, strict=True):
            if isinstance(value, Tensor):
                first = min(map(order.index, value.order), default=len(order))
                operands.append(value.cast(kind).laid(order[first:]))
            else:
                array = value.transpose([*(axis for axis in range(rank) if axis not in order), *order]).astype(kind)
                operands.append(array.item() if array.size == 1 else array.reshape(array.shape[rank - len(order) :]))
        return operands, order, rank

    def combine(self, function: Callable[..., Any], *values: Any, kind: str | None = None) -> Tensor:
        """An elementwise function, computed in `kind`: by default the widest among the operands."""
        kinds = [
            value.kind
            if isinstance(value, Tensor)
            else "float32"
            if isinstance(value, Weight)
            else kind_of(np.asarray(value).dtype)
            for value in values
        ]
        operands, order, rank = self.aligned(
            values, [kind or ("float32" if "float32" in kinds else "int32")] * len(values)
        )
        result = function(*operands)
        return Tensor(result, order[len(order) - len(result.shape) :], rank)


def _first(x: Any, axis: int, count: int) -> Any:
    return ops.take(x, np.arange(count, dtype=np.int32), axis)
