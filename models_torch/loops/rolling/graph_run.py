"""Running a captured graph with torch's own ops, on a module's present weights."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from harness.graph.ir import SOURCES, Graph, Node, Ref, map_refs
from harness.graph.passes.fold_constants import RESHAPES
from harness.loops.step import NotCovered
from models_torch import compat
from models_torch.convert.constant_folding import aten_op
from models_torch.loops.scan import LoopRunner, plain_loop


@dataclass
class _Call:
    """A node's op, with its arguments in the order that the op has them."""

    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]


class GraphRun:
    """Calls a graph whose sizes are all fixed. It takes its parameters and buffers from the module.

    An output called `.NAME` is the new value of that buffer.
    """

    def __init__(
        self, graph: Graph, dtype: torch.dtype, device: torch.device, new_runner: Callable[[], LoopRunner] | None
    ) -> None:
        """`new_runner` makes what runs a loop. With None, each is a plain loop."""
        self._runners = {node.name: new_runner() for node in graph.walk() if node.body and new_runner}
        self.graph = graph
        self.dtype = dtype
        self.device = device
        self._specs = graph.specs()
        self._calls = {node.name: self._call_of(node) for node in graph.walk() if node.op not in (*SOURCES, "loop")}
        self._constants = {
            node.name: torch.tensor(graph.tensors[node.name]).to(device, self._type_of(node))
            for node in graph.nodes
            if node.op == "constant" and node.name.startswith(".constant_")
        }

    def __call__(self, model: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
        values: dict[Ref, Any] = {node.ref: x for node, x in zip(self.graph.inputs, inputs, strict=True)}
        for node in self.graph.nodes:
            if node.name in self._constants:
                values[node.ref] = self._constants[node.name]
            elif node.op in ("parameter", "constant"):
                stored = _stored(model, node.name)
                values[node.ref] = stored.clone() if node.name in self.graph.outputs else stored
        results = dict(zip(self.graph.outputs, self._run(self.graph, values), strict=True))
        for name, x in results.items():
            if name.startswith("."):
                _stored(model, name).detach().copy_(x.detach())
        return [x.contiguous() for name, x in results.items() if not name.startswith(".")]

    def _run(self, graph: Graph, values: dict[Ref, Any]) -> list[Tensor]:
        for node in graph.nodes:
            if node.op in SOURCES:
                continue
            result = self._loop(node, values) if node.body else self._computed(node, values)
            for at, x in enumerate(result if isinstance(result, list | tuple) else [result]):
                values[Ref(node.name, at)] = x
        return [values[ref] for ref in graph.outputs.values()]

    def _computed(self, node: Node, values: dict[Ref, Any]) -> Any:
        call = self._calls[node.name]
        try:
            return call.function(*map_refs(call.args, values.get), **map_refs(call.kwargs, values.get))
        except NotCovered as problem:
            raise NotCovered(problem.reason, node.source) from None

    def _loop(self, node: Node, values: dict[Ref, Any]) -> list[Tensor]:
        body = node.body
        assert body is not None
        sequences = [values[ref] for ref in node.args["sequences"]]

        def step(states: list[Tensor], frames: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            given = zip(body.inputs, [*frames[: len(sequences)], *states], strict=True)
            results = self._run(body, values | {each.ref: x for each, x in given})
            return results[: len(states)], results[len(states) :]

        first = [values[ref] for ref in node.args["initial"]]
        counted = sequences or [torch.arange(node.args["count"], device=self.device)]
        if node.name not in self._runners:
            states, outputs = plain_loop(step, first, counted)
        else:
            shared = [values[ref] for ref in dict.fromkeys(body.refs()) if isinstance(values.get(ref), Tensor)]
            states, outputs = self._runners[node.name].run_loop(step, first, counted, shared)
        return [*states, *outputs]

    def _type_of(self, node: Node) -> torch.dtype:
        """Return the type of a node's result. A graph calls every float type float32."""
        name = node.outputs[0].dtype
        return self.dtype if name == "float32" else getattr(torch, name)

    def _call_of(self, node: Node) -> _Call:
        if node.op in RESHAPES:
            return _Call(torch.reshape, [node.args["x"], list(node.outputs[0].shape)], {})
        if node.op == "cast":
            return _Call(Tensor.to, [node.args["x"], self._type_of(node)], {})
        op = aten_op(node)
        schema = compat.op_schema(op) if node.overload else None
        if schema is None:  # a pass has made the node, or renamed its op; the arguments are in order
            return _Call(getattr(torch.ops.aten, node.op), list(node.args.values()), self._creation_options(node))
        given = node.args | self._creation_options(node)
        call = _Call(op, [], {})
        for argument in schema.arguments:
            name = "x" if argument.name in ("self", "input") else argument.name
            if not argument.kwarg_only:
                # Of the flags that a graph leaves out, only cuDNN's should be on.
                absent = argument.default_value if argument.has_default_value() else name.startswith("cudnn")
                call.args.append(given.get(name, absent))
            elif name in given:
                call.kwargs[name] = given[name]
        return call

    def _creation_options(self, node: Node) -> dict[str, Any]:
        """Return the type and the device of a node's result, where its operands do not give them."""
        operands = node.refs()
        if not operands:
            return {"dtype": self._type_of(node), "device": self.device}
        changes_type = self._specs[operands[0]].dtype != node.outputs[0].dtype
        return {"dtype": self._type_of(node)} if changes_type and node.overload else {}


def _stored(model: nn.Module, name: str) -> Any:
    """Return the parameter or buffer of the node with this name."""
    return functools.reduce(getattr, name[1:].split("."), model)
