"""Writing the nodes of a graph as the statements of `forward`."""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from harness.errors import InputError
from harness.graph.free_length import plain_name
from harness.graph.ir import Graph, Node, Ref
from models_torch.convert.generate.attributes import Attributes
from models_torch.convert.generate.statements import RETURN, Block, Statement

Form = Callable[..., str | None]
"""Takes the writer and a node's arguments by name. Returns the expression, or None if it has written the statements."""
FORMS: dict[str, Form] = {}
# These only help another op, and so may join the line of any layer.
_HELPING = ("permute", "reshape", "select", "cast", "full", "expand", "arange", "scalar_tensor")
_RESULTS = {
    **{"cat": "joined", "stack": "stacked", "sum": "total", "mean": "mean", "full": "filled", "arange": "positions"},
    **{"softmax": "weights", "sigmoid": "gate", "matmul": "product", "select": "part", "slice": "part"},
}


class NoForm(Exception):
    """This use of an op has no torch form. The message names the argument."""


def form(*names: str) -> Callable[[Form], Form]:
    """Return a decorator that registers a form for the ops with these names. A name can be registered only once."""

    def register(function: Form) -> Form:
        for name in names:
            if name in FORMS:
                raise ValueError(f"The op {name} is registered twice.")
            FORMS[name] = function
        return function

    return register


class Writer:
    """Holds what a form needs: the present `node`, and the expression for each earlier result."""

    def __init__(self, graph: Graph, input_names: list[str]) -> None:
        self.graph = graph
        self.specs = graph.specs()
        self.nodes = {node.name: node for node in graph.walk()}
        self.attributes = Attributes(graph)
        self.block = Block()
        self.statements = self.block.statements
        """Those of the function, or of the loop that is being written."""
        self.values = {node.ref: name for node, name in zip(graph.inputs, input_names, strict=True)}
        self.lists: dict[Ref, str] = {}
        """For what a loop collects: the Python list, before it is stacked."""
        self.helpers: set[Callable[..., Any]] = set()
        self.device = f"{input_names[0]}.device"
        self.returns_dict = not all(re.fullmatch(r"output(_\d+)*", name) for name in graph.outputs)
        """Only a dict's outputs have names of their own."""
        self.node: Node
        self._leaving = self._layer_results(graph)
        self._problems: dict[str, None] = {}

    @staticmethod
    def _layer_results(graph: Graph) -> set[str]:
        """Return the nodes whose result leaves their layer."""
        layers = {node.name: node.module for node in graph.walk()}
        readers = [node for node in graph.walk() if node.op != "loop"]
        return {ref.node for node in readers for ref in node.refs() if layers[ref.node] not in ("", node.module)}

    def write_all(self) -> None:
        """Write the whole graph, or raise an error that lists every op without a form."""
        self.write(self.graph)
        if self._problems:
            heading = f"{len(self._problems)} op(s) of the model have no torch form, so nothing was written:"
            raise InputError("\n".join([heading, *self._problems, "Write them otherwise, or leave torch out of --to."]))
        results = {name: self(ref) for name, ref in self.graph.outputs.items()}
        entries = ", ".join(f"{name!r}: {result}" for name, result in results.items())
        self.add(RETURN, f"{{{entries}}}" if self.returns_dict else ", ".join(results.values()))

    def whole_layers(self) -> set[str]:
        """Return the Keras layers that have become one module and nothing else."""
        nodes = [node for node in self.graph.nodes if node.name not in self.graph.tensors and node.op != "permute"]
        counts = Counter(node.module for node in nodes)
        return {node.module for node in nodes if counts[node.module] == 1 and "dropout" not in node.op}

    def write(self, graph: Graph) -> None:
        for node in graph.nodes:
            if node.op != "input" and node.name not in self.graph.tensors:
                self._write_node(node)

    def _write_node(self, node: Node) -> None:
        try:
            code = self._expression(node)
        except NoForm as error:
            reason = f" ({error})" if str(error) else ""
            self._problems[f"  {node.op}{reason} in {node.module or 'the model itself'}, at {node.source}"] = None
            code = "None"
        if code is not None:
            is_helping = node.op in _HELPING or node.outputs[0].size is not None
            self.add(", ".join(self.results(node)), code, "" if is_helping else node.module or "the model")

    def _expression(self, node: Node) -> str | None:
        if node.op not in FORMS:
            raise NoForm()
        outer, self.node = getattr(self, "node", node), node
        try:
            return FORMS[node.op](self, **node.args)
        finally:
            self.node = outer

    def results(self, node: Node) -> list[str]:
        """Return a new variable for each output of the node, named after its layer or else after what it holds."""
        variables = []
        for at, spec in enumerate(node.outputs):
            wish = node.module if node.name in self._leaving else _RESULTS.get(node.op, "y")
            if node.op in ("permute", "reshape") and node.name not in self._leaving:
                wish = self.block.wishes.get(self.values.get(node.args["x"], ""), wish)
            if isinstance(spec.size, str):
                wish = plain_name(spec.size) or "size"
            elif spec.dtype == "bool":
                wish = "mask"
            variables.append(self.block.variable(wish, keep=spec.size is not None))
            self.values[Ref(node.name, at)] = variables[-1]
        return variables

    def add(self, target: str, code: str, layer: str = "", is_movable: bool = True) -> None:
        self.statements.append(Statement(target, code, layer, is_movable=is_movable))

    def helper(self, function: Callable[..., Any]) -> str:
        """Return the name of a function of `helpers.py`, which is then copied into the file."""
        self.helpers.add(function)
        return function.__name__

    def __call__(self, value: Any) -> str:
        """Return the expression for an argument. It needs no brackets around it."""
        if isinstance(value, list):
            return f"({', '.join(map(self, value))}{',' if len(value) == 1 else ''})"
        if isinstance(value, float) and not math.isfinite(value):
            return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "(-torch.inf)"
        if not isinstance(value, Ref):
            return f"({value!r})"
        if value in self.values:
            return self.values[value]
        stored = self.nodes[value.node]
        return f"({self._expression(stored)})" if "x" in stored.args else self.attributes.tensor(stored)

    def is_number(self, value: Any) -> bool:
        """Return whether an argument is one of Python's numbers when the model runs, as a size is."""
        return not isinstance(value, Ref) or self.specs[value].size is not None

    def tensor(self, value: Any) -> str:
        """Return the expression for an argument that must be a tensor."""
        return f"torch.tensor({self(value)}, device={self.device})" if self.is_number(value) else self(value)

    def rank(self, x: Ref) -> int:
        return len(self.specs[x].shape)
