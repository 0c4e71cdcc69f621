"""Turns the nodes of a neutral graph into Keras tensors, and offers the helpers that the ops are written with."""

import dataclasses
import functools
import math
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from harness.graph.ir import Dim, Node, Ref, Spec, map_refs
from harness.results.port_report import GuardRow
from harness.workers.tracebacks import first_line
from models_tf.convert.broadcasting import Operands, align, needed_kind, widest_kind
from models_tf.convert.build_state import BuildState, Problem
from models_tf.convert.dynamic_range import count_to, zero_from
from models_tf.convert.op_table import OPS
from models_tf.convert.operands import as_ops_take_them, typed
from models_tf.convert.tensor import Tensor, Unsupported, Weight, kind_of
from models_tf.convert.variables import TiedParameter, weights_in

# A larger constant is held by a layer, and so in the weights file instead of the model's JSON.
_INLINE_VALUES = 256
_LARGEST_EXACT_FLOAT = 2**24


class Builder:
    """Builds one functional model: the whole port or, with an `outer` builder, the step of a loop."""

    def __init__(self, state: BuildState, outer: "Builder | None" = None) -> None:
        self.state = state
        self.outer = outer
        self.values: dict[Ref, Any] = {}
        self.inputs: list[Any] = []
        self.captured: list[tuple[Any, Any]] = []
        """In a loop's step: each tensor from outside, and the input that stands for it."""
        self.refusals: list[Any] = []
        """The Keras tensors of the conditions under which the model must raise an error."""
        self.node: Node
        """The node that is being converted."""
        self._sizes: dict[Dim, Callable[[], Any]] = {}

    @property
    def out(self) -> Spec:
        """The shape and type of the current node's first result."""
        return self.node.outputs[0]

    @property
    def keeps_nan(self) -> bool:
        """Whether the model looks for NaN in something that it computes from the current node."""
        return self.node.name in self.state.nan_keepers

    def refuse(self, condition: Any, when: str, why: str) -> None:
        """Make the model raise an error if any element of a Keras tensor is true. The texts are for the report."""
        self.refusals.append(condition)
        row = GuardRow(condition=when, reason=why)
        if row not in self.state.inner_guards:
            self.state.inner_guards.append(row)

    def narrowed(self, x: Tensor) -> Tensor:
        """Return int64 as int32, for an op that TFLite has only for that. The model refuses what does not fit."""
        if x.kind != "int64":
            return x
        narrow = x.cast("int32")
        self.refuse(
            ops.not_equal(narrow.cast("int64").keras, x.keras),
            f"a number passes 32 bits in {self.node.op}",
            f"TFLite has no more, at {self.node.source}",
        )
        return narrow

    def is_read(self, output: int) -> bool:
        """Return whether anything uses this result of the current node. An op may leave out those that nothing does."""
        return Ref(self.node.name, output) in self.state.used_results

    def add_input(self, spec: Spec, name: str | None = None, dtype: str | None = None) -> Tensor:
        """Give the model another input, and return it."""
        shape = [size if isinstance(size, int) else None for size in spec.shape]
        x = keras.Input(batch_shape=shape, dtype=dtype or kind_of(spec.dtype), name=name)
        self.inputs.append(x)
        return self._checked(Tensor.plain(x if x.dtype == kind_of(x.dtype) else ops.cast(x, "int32")), spec)

    def convert(self, nodes: Sequence[Node]) -> None:
        """Convert these nodes. One that fails is noted and replaced by inputs, so that one pass finds every problem."""
        for node in nodes:
            try:
                results = self._load(node) if node.name in self.state.graph.tensors else self._compute(node)
            except TiedParameter:
                raise
            except Exception as error:
                traceback.print_exc()
                is_known = isinstance(error, Unsupported)
                reason = str(error) if is_known else f"{type(error).__name__}: {first_line(error)}"
                self.state.problems.append(Problem(node, reason))
                results = [self.add_input(spec) for spec in node.outputs]
            self.values |= {Ref(node.name, at): result for at, result in enumerate(results)}
            for result in results:
                if isinstance(result, Tensor):
                    self.state.note_origin(result.keras, node)

    def _load(self, node: Node) -> list[Any]:
        """Return the result of a node whose value the graph stores: a constant, a parameter or a view of one."""
        value = self.state.graph.tensors[node.name]
        if node.op == "constant":
            return [value]
        if node.op == "parameter":
            places = np.arange(value.size, dtype=np.int32).reshape(value.shape)
            weight = Weight(node.name, places, functools.cache(lambda: self._in_a_layer(node.name, weight)))
            return [weight]
        viewed = self.values[node.args["x"]]
        return [Weight(viewed.parameter, value, functools.cache(lambda: self._compute(node)[0]))]

    def _compute(self, node: Node) -> list[Any]:
        """Return the results of a node, from its function in the table of ops."""
        if node.op not in OPS:
            raise Unsupported("")
        function, raw = OPS[node.op]
        args = {key: map_refs(value, self.raw if key in raw else self.tensor_of) for key, value in node.args.items()}
        args = as_ops_take_them(node.op, args)
        previous = getattr(self, "node", node)  # a view of a weight is computed while its user is the current node
        self.node = node
        try:
            result = function(self, **args)
            results = result if isinstance(result, list) else [result]
            return [self._checked(each, spec) for each, spec in zip(results, node.outputs, strict=False)]
        finally:
            self.node = previous

    def _checked(self, x: Tensor, spec: Spec) -> Tensor:
        """Check a result against the graph, tell Keras the sizes that it could not infer, and note the free ones."""
        x = typed(x if spec.shape else x.squeezed(*range(x.rank)), spec)
        for axis, (found, wanted) in enumerate(zip(x.shape, spec.shape, strict=True)):
            if isinstance(wanted, int) and found is None:
                x = x.along(axis, functools.partial(_take_first, count=wanted))
            elif isinstance(wanted, int) and found != wanted:
                raise ValueError(f"the result has the shape {x.shape}, not {spec.shape}")
            elif isinstance(wanted, str):
                self._sizes.setdefault(wanted, functools.cache(functools.partial(self.length, x, axis)))
        if isinstance(spec.size, str):
            self._sizes.setdefault(spec.size, x.to_keras)
        return dataclasses.replace(x, dims=spec.shape)

    def raw(self, ref: Ref) -> Any:
        """Return a node's result as it is kept: a `Tensor`, a constant array, or a `Weight` unless that is tied."""
        if ref not in self.values:
            if self.outer is None:
                raise Unsupported("it uses a result of another op that has no Keras form")
            value = self.outer.raw(ref)
            if isinstance(value, Tensor):
                value = self._capture(value, self.state.graph.specs()[ref])
            self.values[ref] = value
        value = self.values[ref]
        return self.tensor(value) if isinstance(value, Weight) and value.parameter in self.state.tied else value

    def _capture(self, x: Tensor, spec: Spec) -> Tensor:
        """Return a new input of this loop's step that stands for a tensor from outside it."""
        inner = self.add_input(spec, dtype=x.kind)
        self.captured.append((x.to_keras(), self.inputs.pop()))
        return inner

    def tensor_of(self, ref: Ref) -> Tensor:
        """Return a node's result as a `Tensor`."""
        return self.tensor(self.raw(ref))

    def tensor(self, value: Any) -> Tensor:
        """Return a `Weight`, an array or a number as a `Tensor`."""
        if isinstance(value, Tensor):
            return value
        if isinstance(value, Weight):
            return self._capture(value.as_tensor(), Spec(value.shape, "float32")) if self.outer else value.as_tensor()
        value = np.asarray(value)
        kind = needed_kind(value)
        if value.size > 1 and (value == value.flat[0]).all():
            x = self.expanded(self.tensor(value.flat[0]).widened(value.ndim), value.shape)
        elif value.size > _INLINE_VALUES and (kind == "float32" or np.abs(value).max() < _LARGEST_EXACT_FLOAT):
            x = self._in_a_layer("constant", value).cast(kind)
        else:
            numeric = widest_kind([value])
            x = Tensor.plain(ops.add(ops.cast(self._zero, numeric), value.astype(numeric))).cast(kind)
        return dataclasses.replace(x, dims=value.shape)

    @functools.cached_property
    def _zero(self) -> Any:
        return zero_from(self.inputs[0])

    def _in_a_layer(self, name: str, value: Weight | np.ndarray) -> Tensor:
        """Return a value as the one row of an embedding. A bare variable would silently become a constant."""
        variables = self.state.variables
        is_trained = isinstance(value, Weight)
        layer = layers.Embedding(
            1, math.prod(value.shape), trainable=is_trained, dtype="float32", name=variables.name(name)
        )
        row = layer(ops.expand_dims(self._zero, 0))
        if isinstance(value, Weight):
            variables.bind(layer, {"embeddings": value})
        else:
            layer.set_weights([value.reshape(1, -1).astype(np.float32)])
        return dataclasses.replace(Tensor.plain(ops.reshape(row, value.shape)), dims=value.shape)

    def layer(self, kind: type, weights: Any = (), **config: Any) -> tuple[Any, bool]:
        """Return a layer named after its torch module, and whether it is new. A module called again keeps its layer."""
        present = weights_in(weights)
        name = present[0].module if present else self.node.module
        return self.state.variables.layer(kind, name or self.node.op, present, config)

    def apply(self, kind: type, x: Any, weights: Mapping[str, Weight | None], **config: Any) -> Any:
        """Call a layer that holds these weights, by neutral role, and return its Keras result."""
        layer, is_new = self.layer(kind, list(weights.values()), **config)
        result = layer(x)
        if is_new:
            self.state.variables.bind(layer, weights)
        return result

    def length(self, x: Tensor, axis: int) -> Any:
        """Return the size of an axis: a number, or a scalar Keras tensor if the axis is free."""
        axis %= x.rank
        return x.counted(axis) if x.shape[axis] is None else x.shape[axis]

    def knows(self, dim: Dim) -> bool:
        """Return whether `size` can give this size."""
        return isinstance(dim, int) or dim in self._sizes or bool(self.outer and self.outer.knows(dim))

    def size(self, dim: Dim) -> Any:
        """Return a size of the graph: a number, or a scalar Keras tensor from an earlier result that has it."""
        if isinstance(dim, int):
            return dim
        if dim not in self._sizes:
            if not (self.outer and self.outer.knows(dim)):
                raise Unsupported("a size that depends on the data")
            self._capture(Tensor.plain(self.outer.size(dim)), Spec((), "int64", dim))
        return self._sizes[dim]()

    def arange(self, size: Any, axis: int = 0, rank: int = 1) -> Tensor:
        """Return the numbers from 0 up to `size`, along one axis of a tensor of this rank."""
        outside = next((outside for outside, inside in self.captured if inside is size), None)
        if self.outer and outside is not None:
            numbers = self._capture(self.outer.arange(outside), Spec((f"{id(size)}",), "int64")).keras
        elif isinstance(size, int):
            numbers = self.tensor(np.arange(size)).to_keras()
        else:
            numbers = count_to(size)
        return Tensor(numbers, (axis,), rank)

    def expanded(self, x: Tensor, shape: Sequence[Dim]) -> Tensor:
        """Return `x` broadcast to a shape of the graph."""
        x = x.widened(len(shape))
        for axis, dim in enumerate(shape):
            if x.shape[axis] != 1 or dim == 1:
                continue
            if isinstance(dim, int):
                x = x.with_axes(axis).tiled(axis, dim)
            else:
                line = self.arange(self.size(dim), axis, x.rank)
                zeros = line.with_values(ops.zeros_like(line.keras))
                x = self.combine(ops.add, x, zeros, kind=x.numeric_kind).cast(x.kind)
        return x

    def aligned(self, values: Sequence[Any], kinds: Sequence[str]) -> Operands:
        """Return tensors, weights and constants as operands of these kinds that broadcast against each other."""
        values = [
            self.tensor(value) if isinstance(value, Weight) or np.size(value) > _INLINE_VALUES else value
            for value in values
        ]
        if not any(isinstance(value, Tensor) for value in values):
            values[0] = self.tensor(values[0])
        return align(values, kinds)

    def combine(self, function: Callable[..., Any], *values: Any, kind: str | None = None) -> Tensor:
        """Return an elementwise function of the values, computed in `kind`: by default the widest among them."""
        operands = self.aligned(values, [kind or widest_kind(values)] * len(values))
        return operands.result(function(*operands.values))


def _take_first(x: Any, axis: int, count: int) -> Any:
    return ops.take(x, np.arange(count, dtype=np.int32), axis)
