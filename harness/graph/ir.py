"""The neutral graph: torch's ops by their ATen names and arguments, in torch's axes, with no framework needed."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from harness.workloads.description import Tensors

Dim = int | str
"""A size, or the expression of a free one. Equal expressions are equal sizes."""
SOURCES = ("input", "parameter", "constant")


@dataclass(frozen=True)
class Ref:
    node: str
    index: int = 0


@dataclass(frozen=True)
class Spec:
    shape: tuple[Dim, ...]
    dtype: str
    size: Dim | None = None
    """For a scalar that is a size: its expression."""


@dataclass
class Node:
    name: str
    op: str
    args: dict[str, Any]
    """The op's main operand is called `x`."""
    outputs: list[Spec]
    module: str = ""
    source: str = ""
    overload: str = ""
    body: "Graph | None" = None
    """The step of a `loop`. It takes a frame of each of `sequences` and then the carried values, and gives the next
    carried values and then what is collected. It may refer to any node before the loop."""

    @property
    def ref(self) -> Ref:
        return Ref(self.name)

    def refs(self) -> list[Ref]:
        found: list[Ref] = []
        map_refs(self.args, found.append)
        if self.body:
            inner = {node.name for node in self.body.nodes}
            used = [*(ref for node in self.body.nodes for ref in node.refs()), *self.body.outputs.values()]
            found += [ref for ref in used if ref.node not in inner]
        return found

    def redirect(self, change: Callable[[Ref], Any]) -> None:
        self.args = map_refs(self.args, change)
        if self.body:
            self.body.redirect(change)

    def derived(self, name: str, op: str, shape: Any, dtype: str, **args: Any) -> "Node":
        """A new node that stands for the same line of the model."""
        return Node(name, op, args, [Spec(tuple(shape), dtype)], self.module, self.source)


@dataclass
class Graph:
    nodes: list[Node]
    outputs: dict[str, Ref]
    tensors: Tensors = field(default_factory=dict)
    """By node: the values of parameters and constants. For a view of a parameter, where in it each element lies."""

    @property
    def inputs(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "input"]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            yield from node.body.walk() if node.body else ()

    def specs(self) -> dict[Ref, Spec]:
        return {Ref(node.name, at): spec for node in self.walk() for at, spec in enumerate(node.outputs)}

    def redirect(self, change: Callable[[Ref], Any]) -> None:
        for node in self.nodes:
            node.redirect(change)
        self.outputs = map_refs(self.outputs, change)

    def live(self) -> set[str]:
        """The nodes that an output depends on, and the inputs."""
        names = {ref.node for ref in self.outputs.values()} | {node.name for node in self.inputs}
        for node in reversed(self.nodes):
            if node.name in names:
                names.update(ref.node for ref in node.refs())
        return names

    def prune(self) -> None:
        for node in self.nodes:
            if node.body:
                node.body.prune()
        live = self.live()
        self.nodes = [node for node in self.nodes if node.name in live]
        self.tensors = {name: value for name, value in self.tensors.items() if name in live}

    def save(self, folder: Path) -> None:
        def encoded(value: Any) -> dict[str, Any]:
            return {"@": type(value).__name__, **{key: item for key, item in vars(value).items() if key != "tensors"}}

        (folder / "graph.json").write_text(json.dumps(self, default=encoded))
        tensors = {name: np.array(value, order="C") for name, value in self.tensors.items()}
        save_file(tensors, folder / "graph.safetensors")

    @classmethod
    def load(cls, folder: Path) -> "Graph":
        def decoded(fields: dict[str, Any]) -> Any:
            if fields.get("@") == "Spec":
                fields["shape"] = tuple(fields["shape"])
            kinds = {kind.__name__: kind for kind in (Ref, Spec, Node, Graph)}
            return kinds[fields.pop("@")](**fields) if "@" in fields else fields

        graph: Graph = json.loads((folder / "graph.json").read_text(), object_hook=decoded)
        return dataclasses.replace(graph, tensors=load_file(folder / "graph.safetensors"))


def map_refs(value: Any, change: Callable[[Ref], Any]) -> Any:
    if isinstance(value, Ref):
        return change(value)
    if isinstance(value, list | tuple):
        return [map_refs(item, change) for item in value]
    return {key: map_refs(item, change) for key, item in value.items()} if isinstance(value, dict) else value
