"""Adding nodes to the graph of a Keras model: its inputs, weights, constants and sizes, and any op."""

import contextlib
import hashlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.graph.ir import Graph, Node, Ref, Spec
from models_tf.convert.capture.sizes import Length, Shape, Size, Sizes
from models_tf.convert.tensor import Unsupported


@dataclass(eq=False)
class Value:
    """A tensor of the graph, with what is known of how it was made."""

    ref: Ref
    shape: Shape
    dtype: str
    op: str = ""
    filling: float | None = None
    """The one number that it holds throughout, if it does."""
    unexpanded: "Value | None" = None
    """The smaller tensor that it only repeats. An op that broadcasts can take that instead."""
    add_bias: "Callable[[Value], Value | None] | None" = None
    """If it comes from a layer without a bias: makes it again with this one, or returns None if that does not fit."""

    @property
    def ndim(self) -> int:
        return len(self.shape)


Operand = Value | np.ndarray
"""An array is known while the model is captured. It is a constant or, if it holds objects, has free sizes in it."""


def graph_dtype(dtype: Any) -> str:
    """Return the graph's type for one of NumPy's or TensorFlow's. All floats are float32."""
    name = str(getattr(dtype, "name", dtype))
    if name in ("string", "variant", "resource"):
        raise Unsupported(f"it works on a {name} tensor")
    return {"object": "int32", "complex128": "complex64"}.get(name, "float32" if "float" in name else name)


class Emitter:
    """Builds one graph. Each new node gets the present `module` and `source`."""

    def __init__(self) -> None:
        self.graph = Graph([], {})
        self.sizes = Sizes()
        self.module = ""
        self.source = ""
        self.has_python_loop = False
        """Then no op on zeros is left out, since the loop's first step must look like the others."""
        self._nodes = self.graph.nodes
        """Those of the graph, or of the loop's step that is being built."""
        self._size_refs: ChainMap[Size, Ref] = ChainMap()
        self._size_places: ChainMap[Size, tuple[Ref, int]] = ChainMap()
        """For each size, the first tensor that has it, with the axis."""
        self._weights: set[str] = set()
        self._values: dict[Ref, Value] = {}
        self._numbers = itertools.count()

    def emit(self, op: str, shape: Sequence[Length], dtype: str, /, **args: Any) -> Value:
        """Add a node with one output."""
        return self.emit_all(op, [(shape, dtype)], **args)[0]

    def like(self, op: str, x: Operand, /, **args: Any) -> Value:
        """Add a node whose output has the shape and type of its operand."""
        x = self.tensor(x)
        return self.emit(op, x.shape, x.dtype, x=x, **args)

    def emit_all(
        self, op: str, outputs: Sequence[tuple[Sequence[Length], str]], body: Graph | None = None, /, **args: Any
    ) -> list[Value]:
        """Add a node with outputs of these shapes and types."""
        node = self._node(op, args, [spec_of(*output) for output in outputs])
        node.body = body
        self._nodes.append(node)
        return [self._value(Ref(node.name, at), *output, op) for at, output in enumerate(outputs)]

    def add_input(self, shape: Sequence[Length], dtype: str, name: str | None = None) -> Value:
        node = Node(name or f"%{next(self._numbers)}", "input", {}, [spec_of(shape, dtype)])
        self._nodes.append(node)
        return self._value(node.ref, shape, dtype)

    def add_size_input(self, size: Size) -> Ref:
        """Add an input of a loop's step that is this size."""
        node = Node(f"%{next(self._numbers)}", "input", {}, [Spec((), "int64", size.name)])
        self._nodes.append(node)
        self._size_refs[size] = node.ref
        return node.ref

    @property
    def is_in_step(self) -> bool:
        return self._nodes is not self.graph.nodes

    @contextlib.contextmanager
    def step(self) -> Iterator[list[Node]]:
        """Yield the list that takes the nodes added inside the block. Weights and constants still go outside."""
        outer = self._nodes, self._size_refs, self._size_places
        self._nodes, self._size_refs, self._size_places = [], self._size_refs.new_child(), self._size_places.new_child()
        try:
            yield self._nodes
        finally:
            self._nodes, self._size_refs, self._size_places = outer

    @contextlib.contextmanager
    def replaceable(self) -> Iterator[Callable[[], None]]:
        """Yield what to call if the nodes added inside the block are replaced. No size is then read from them."""
        places = self._size_places.maps[0]
        before = set(places)
        added: list[Size] = []

        def forget() -> None:
            for size in added:
                places.pop(size, None)

        yield forget
        added += places.keys() - before

    def stored(self, name: str, op: str, array: np.ndarray, **args: Any) -> Value:
        """Return the parameter or constant of this name, and add it if it is new."""
        name = f".{name}"  # the dot keeps it apart from the inputs
        dtype = graph_dtype(array.dtype)
        if name not in self.graph.tensors:
            self.graph.tensors[name] = np.array(array, dtype)
            self.graph.nodes.append(Node(name, op, args, [Spec(array.shape, dtype)], self.module))
            if op == "parameter":
                self._weights.add(name)
        return self._value(Ref(name), array.shape, dtype)

    def make_constant(self, x: Value) -> None:
        """Turn a parameter that is never trained, such as a moving mean, into a constant of the same name."""
        if self.is_weight(x):
            node = next(node for node in reversed(self.graph.nodes) if node.name == x.ref.node)
            node.op, node.args = "constant", {}
            self._weights.remove(node.name)

    def is_weight(self, x: Any) -> bool:
        """Return whether this is a parameter, or a view of one."""
        return isinstance(x, Value) and x.ref.node in self._weights

    def view(
        self, op: str, x: Operand, shape: Sequence[Length], move: Callable[..., np.ndarray], /, **args: Any
    ) -> Any:
        """Add a node that only rearranges `x`, as `move` does an array. A layer can then still own such a weight."""
        if isinstance(x, np.ndarray):
            return np.asarray(move(x), x.dtype)
        if not self.is_weight(x):
            return self.emit(op, shape, x.dtype, x=x, **args)
        node = self._node(op, {"x": x, **args}, [spec_of(shape, x.dtype)])
        node.name = f"{x.ref.node}%{op}{list(args.values())}{tuple(shape)}"
        if node.name not in self.graph.tensors:
            places = self.graph.tensors[x.ref.node]
            if places.dtype.kind == "f":
                places = np.arange(places.size, dtype=np.int32).reshape(places.shape)
            self.graph.tensors[node.name] = np.asarray(move(places))
            self.graph.nodes.append(node)
            self._weights.add(node.name)
        return self._value(node.ref, shape, x.dtype)

    def full(self, shape: Sequence[Length], filling: Any, dtype: str) -> Value:
        filling = np.array(filling, dtype).item()
        x = self.emit("full", shape, dtype, size=list(shape), fill_value=filling)
        if not self.has_python_loop:
            x.filling = filling
        return x

    def tensor(self, x: Operand, dtype: str | None = None) -> Value:
        """Return the operand as a tensor of the graph. `dtype` is for an array that holds sizes."""
        if isinstance(x, Value):
            return x
        if x.dtype == object:
            dtype = dtype or "int32"
            scalars = [self.emit("scalar_tensor", (), dtype, s=each) for each in x.flat]
            if x.ndim == 0:
                return scalars[0]
            line = self.emit("stack", (x.size,), dtype, tensors=scalars, dim=0)
            return self.emit("reshape", x.shape, dtype, x=line)
        if x.size and (x == x.flat[0]).all() and x.dtype.kind != "c":
            return self.full(x.shape, x.flat[0], graph_dtype(x.dtype))
        content = repr((x.shape, x.dtype)).encode() + x.tobytes()
        return self.stored(f"constant_{hashlib.sha256(content).hexdigest()[:12]}", "constant", x)

    def length(self, x: Operand) -> Length:
        """Return a scalar as a number or a size."""
        if isinstance(x, np.ndarray):
            length: Length = x.item()
            return length
        size = self.sizes.unknown()
        self._size_refs[size] = self._add_size("item", size, x=x)
        return size

    def lengths(self, x: Operand) -> list[Length]:
        """Return all elements, such as those of a shape, as numbers or sizes."""
        if isinstance(x, np.ndarray):
            return list(x.ravel().tolist())
        if not x.shape:
            return [self.length(x)]
        if not isinstance(x.shape[0], int):
            raise Unsupported("a shape whose rank depends on the data")
        rows = (self.emit("select", x.shape[1:], x.dtype, x=x, dim=0, index=at) for at in range(x.shape[0]))
        return [length for row in rows for length in self.lengths(row)]

    def _size_ref(self, size: Size) -> Ref:
        if size not in self._size_refs:
            if size in self._size_places:
                x, dim = self._size_places[size]
                self._size_refs[size] = self._add_size("sym_size", size, x=x, dim=dim)
            elif size.recipe:
                op, first, second = size.recipe
                self._size_refs[size] = self._add_size(op, size, x=first, other=second)
            else:
                raise Unsupported("a size that is known only inside a loop")
        return self._size_refs[size]

    def _add_size(self, op: str, size: Size, /, **args: Any) -> Ref:
        node = self._node(op, args, [Spec((), "int64", size.name)])
        self._nodes.append(node)
        return node.ref

    def _node(self, op: str, args: dict[str, Any], outputs: list[Spec]) -> Node:
        args = {key: self._argument(value) for key, value in args.items()}
        return Node(f"%{next(self._numbers)}", op, args, outputs, self.module, self.source)

    def _value(self, ref: Ref, shape: Sequence[Length], dtype: str, op: str = "") -> Value:
        for axis, length in enumerate(shape):
            if isinstance(length, Size):
                self._size_places.setdefault(length, (ref, axis))
        plain = tuple(length if isinstance(length, Size) else int(length) for length in shape)
        return self._values.setdefault(ref, Value(ref, plain, dtype, op))

    def value_of(self, ref: Ref) -> Value:
        return self._values[ref]

    def _argument(self, value: Any) -> Any:
        """Return an argument in the form that a graph holds."""
        if isinstance(value, list | tuple):
            return [self._argument(item) for item in value]
        if isinstance(value, Value | np.ndarray):
            return self.tensor(value).ref
        if isinstance(value, Size):
            return self._size_ref(value)
        return value.item() if isinstance(value, np.generic) else value


def spec_of(shape: Sequence[Length], dtype: str) -> Spec:
    return Spec(tuple(length.name if isinstance(length, Size) else int(length) for length in shape), dtype)
