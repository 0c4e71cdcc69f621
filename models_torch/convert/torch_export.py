"""Running torch.export on a user's model, until its graph holds only ops that Keras has."""

import operator
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch._decomp import decomposition_table
from torch.export import Dim, ExportedProgram

from harness.errors import InputError
from harness.graph.ir import SOURCES, Graph
from harness.model.inputs import Axes
from harness.workloads.description import Tensors
from models_torch.convert.call_log import calls, training_calls
from models_torch.convert.constant_folding import constant_names
from models_torch.convert.free_sizes import doubtful_sizes
from models_torch.convert.fx_to_graph import op_name, translate
from models_torch.convert.stand_ins import StandIns
from models_torch.convert.user_model import UserModel

# torch can take these apart, but torch.export does not by default.
_ALSO_DECOMPOSED = re.compile("upsample|grid_sampler")


class Traced(NamedTuple):
    graph: Graph
    doubts: dict[str, list[int]]
    """By free axis: sizes at which the graph may not hold."""


class _Captured(nn.Module):
    def __init__(self, program: UserModel, rates: Sequence[float], free: Axes) -> None:
        super().__init__()
        self.program, self.rates, self.free = program, rates, free

    def forward(self, *inputs: Tensor) -> Any:
        sizes = _free_sizes(self.program, inputs, self.free)

        def line() -> str | None:
            running = self.program.factory.running()
            if fixed := next((axis for axis, size in sizes.items() if size.node.expr.is_number), None):
                place = running or self.program.factory.definition()
                raise InputError(
                    f"The model fixes the size of {fixed}, at or just before {place}. Use that size as torch gives it, "
                    f"with no int() or range(); or leave {fixed} out of --dynamic."
                )
            return running

        with StandIns(self.rates, line).in_place():
            return self.program(*inputs)


def _free_sizes(program: UserModel, inputs: Sequence[Tensor], free: Axes) -> dict[str, Any]:
    named = dict(zip(program.example, inputs, strict=True))
    return {axis: named[name].shape[at] for axis, ((name, at), *_) in free.items()}


def trace(program: UserModel, inputs: Tensors, free: Axes, supported: Collection[str]) -> Traced:
    """Ops that are not `supported` are taken apart into simpler ones, where torch knows how."""
    exported = _export(program, inputs, free)
    graph = None if _writes_through_views(exported) else translate(program, exported)
    if graph is None or _needs_others(graph, supported):
        table = dict(torch.export.default_decompositions().items())
        table |= {op: way for op, way in decomposition_table.items() if _ALSO_DECOMPOSED.search(str(op))}
        simpler = exported.run_decompositions({op: way for op, way in table.items() if op_name(op) not in supported})
        graph = translate(program, simpler)
    given = [node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")][-len(inputs) :]
    sizes = _free_sizes(program, given, free)
    return Traced(graph, {axis: doubtful_sizes(size, exported) for axis, size in sizes.items()})


def _export(program: UserModel, inputs: Tensors, free: Axes) -> ExportedProgram:
    training = training_calls(program, inputs)
    rates = training.rates if training and len(training.rates) == len(calls(program, inputs).rates) else ()
    places = [place for places in free.values() for place in places]
    shapes = tuple({axis: Dim.DYNAMIC for owner, axis in places if owner == name} for name in program.example)
    captured = _Captured(program, rates, free)
    return torch.export.export(captured, tuple(program.tensors(inputs)), dynamic_shapes=(shapes,), strict=False)


def _needs_others(graph: Graph, supported: Collection[str]) -> bool:
    """Ops on constants alone do not count: they are folded."""
    needed = graph.live() - constant_names(graph)
    return any(node.op not in (*supported, *SOURCES) for node in graph.nodes if node.name in needed)


def _writes_through_views(exported: ExportedProgram) -> bool:
    """Else an op in place can be read as a plain one, since later nodes already refer to its result."""
    graphs = [module.graph for module in exported.graph_module.modules() if isinstance(module, fx.GraphModule)]
    written = [node.all_input_nodes[0] for graph in graphs for node in graph.nodes if _is_in_place(node)]
    return any(node.op == "placeholder" or _is_view(node) or any(map(_is_view, node.users)) for node in written)


def _is_in_place(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and schema.is_mutable and op_name(node.target) != "detach"


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    schema = getattr(node.target, "_schema", None)
    return schema is not None and not schema.is_mutable and any(result.alias_info for result in schema.returns)
