"""The graph: the framework-free form of a model, from which a twin is generated.

Its nodes are torch's ops, with their ATen names and arguments, and its tensors have torch's order of axes.
"""

import dataclasses
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from harness.graph.guards import Guard, Term
from harness.workloads.description import Tensors

Dim = int | str
"""A size, or the expression of a free one. Equal expressions are equal sizes."""
SOURCES = ("input", "parameter", "constant")
"""The ops that read no other node."""
KERAS_GRAPH, TORCH_GRAPH = "graph", "graph-for-torch"
"""The names of the saved graphs from which a Keras and a torch twin are generated."""


@dataclass(frozen=True)
class Ref:
    """A reference to one output of a node."""

    node: str
    index: int = 0


@dataclass(frozen=True)
class Spec:
    """The shape and type of one output of a node."""

    shape: tuple[Dim, ...]
    dtype: str
    size: Dim | None = None
    """For a scalar that is a size: its expression."""


@dataclass
class Node:
    """One call of an op. Its arguments hold a `Ref` wherever the op takes a tensor or a free size."""

    name: str
    op: str
    args: dict[str, Any]
    """The op's main operand is called `x`."""
    outputs: list[Spec]
    module: str = ""
    """The name of the torch module or Keras layer that made the call."""
    source: str = ""
    """The line of the model that made the call, as `file:line: text`."""
    overload: str = ""
    """Which ATen overload of the op was called. It is empty in a node that a pass has made."""
    body: "Graph | None" = None
    """The step of a `loop`. It takes a frame of each of `sequences` and then the carried values, and gives the next
    carried values and then what is collected. It may refer to any node before the loop."""

    @property
    def ref(self) -> Ref:
        """The reference to the node's first output."""
        return Ref(self.name)

    def refs(self) -> list[Ref]:
        """Return every reference that the node reads, with those by which its body reads outer nodes."""
        found: list[Ref] = []
        map_refs(self.args, found.append)
        if self.body:
            inner = {node.name for node in self.body.nodes}
            found += [ref for ref in self.body.refs() if ref.node not in inner]
        return found

    def redirect(self, change: Callable[[Ref], Any]) -> None:
        """Replace each reference that the node reads with what `change` returns for it."""
        self.args = map_refs(self.args, change)
        if self.body:
            self.body.redirect(change)

    def derived(self, name: str, op: str, shape: Any, dtype: str, **args: Any) -> "Node":
        """Return a new node with one output, which stands for the same line of the model as this one."""
        return Node(name, op, args, [Spec(tuple(shape), dtype)], self.module, self.source)


@dataclass
class Graph:
    """A model as a list of nodes, each after the nodes that it reads."""

    nodes: list[Node]
    outputs: dict[str, Ref]
    tensors: Tensors = field(default_factory=dict)
    """By node: the values of parameters and constants. For a view of a parameter, where in it each element lies."""
    guards: list[Guard] = field(default_factory=list)
    is_from_keras: bool = False

    @property
    def inputs(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "input"]

    def walk(self) -> Iterator[Node]:
        """Yield every node, with those in the bodies of loops."""
        for node in self.nodes:
            yield node
            if node.body:
                yield from node.body.walk()

    def refs(self) -> list[Ref]:
        """Return every reference that a node or an output reads, once for each use."""
        read_by_nodes = [ref for node in self.nodes for ref in node.refs()]
        return [*read_by_nodes, *self.outputs.values()]

    def specs(self) -> dict[Ref, Spec]:
        """Return the shape and type of every output of every node."""
        return {Ref(node.name, at): spec for node in self.walk() for at, spec in enumerate(node.outputs)}

    def redirect(self, change: Callable[[Ref], Any]) -> None:
        """Replace each reference in the nodes and outputs with what `change` returns for it."""
        for node in self.nodes:
            node.redirect(change)
        self.outputs = map_refs(self.outputs, change)

    def live(self) -> set[str]:
        """Return the names of the inputs, and of the nodes that an output depends on."""
        names = {ref.node for ref in self.outputs.values()} | {node.name for node in self.inputs}
        for node in reversed(self.nodes):
            if node.name in names:
                names.update(ref.node for ref in node.refs())
        return names

    def save(self, folder: Path, name: str = KERAS_GRAPH) -> None:
        """Write `NAME.json` and `NAME.safetensors` into the folder."""
        (folder / f"{name}.json").write_text(json.dumps(self, default=_encode))
        tensors = {name: np.array(value, order="C") for name, value in self.tensors.items()}
        save_file(tensors, folder / f"{name}.safetensors")

    @classmethod
    def load(cls, folder: Path, name: str = KERAS_GRAPH) -> "Graph":
        """Read the graph that `save` wrote into the folder."""
        graph: Graph = json.loads((folder / f"{name}.json").read_text(), object_hook=_decode)
        return dataclasses.replace(graph, tensors=load_file(folder / f"{name}.safetensors"))


def map_refs(value: Any, change: Callable[[Ref], Any]) -> Any:
    """Return a copy of nested lists and dicts in which `change` has replaced each reference."""
    if isinstance(value, Ref):
        return change(value)
    if isinstance(value, list | tuple):
        return [map_refs(item, change) for item in value]
    if isinstance(value, dict):
        return {key: map_refs(item, change) for key, item in value.items()}
    return value


_CLASSES = {kind.__name__: kind for kind in (Ref, Spec, Node, Graph, Guard, Term)}


def _encode(value: Any) -> dict[str, Any]:
    """Return the fields of one of the classes above for JSON, with the name of the class under `@`."""
    fields = {key: item for key, item in vars(value).items() if key != "tensors"}
    return {"@": type(value).__name__, **fields}


def _decode(fields: dict[str, Any]) -> Any:
    if "@" not in fields:
        return fields
    kind = _CLASSES[fields.pop("@")]
    if kind is Spec:
        fields["shape"] = tuple(fields["shape"])
    if kind is Term:
        fields["operands"] = tuple(fields["operands"])
    return kind(**fields)
