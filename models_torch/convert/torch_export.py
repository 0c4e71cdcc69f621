"""Running torch.export on a user's model, and taking ops apart until the graph holds only those that Keras has."""

import contextlib
import dataclasses
import operator
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.export import Dim, ExportedProgram

from harness.errors import InputError
from harness.graph.guards import Assumption, Guard
from harness.graph.ir import SOURCES, Graph
from harness.graph.passes import PassManager, Stage
from harness.graph.passes.fold_constants import constant_names
from harness.model.hard_sizes import refused_sizes
from harness.model.inputs import Axes, attempt, resized
from harness.workloads.description import Tensors
from models_torch import compat
from models_torch.convert.assumptions import AssumptionLog
from models_torch.convert.call_log import log_calls, log_training_calls
from models_torch.convert.constant_folding import TorchEvaluator
from models_torch.convert.fixed_masks import FixedMasks
from models_torch.convert.free_slices import Cut, FreeSlices
from models_torch.convert.fx_to_graph import op_name, translate
from models_torch.convert.read_values import ReadValues
from models_torch.convert.stand_ins import Known, StandIns
from models_torch.convert.user_model import UserModel
from models_torch.convert.whole_modules import WholeModules

# torch can take these apart, but torch.export does not by default.
_ALSO_DECOMPOSED = re.compile("upsample|grid_sampler|native_batch_norm|unfold_backward|max_unpool|col2im")


class Traced(NamedTuple):
    """The result of one run of torch.export."""

    graph: Graph
    assumptions: list[Assumption]


def trace(program: UserModel, inputs: Tensors, free: Axes, supported: Collection[str]) -> Traced:
    """Return the model's simplified graph. Ops that are not `supported` are taken apart, where torch knows how."""
    rates = _dropout_rates_in_training(program, inputs)
    known = Known(rates, FixedMasks(program.model), WholeModules(program, supported, inputs, free))
    try:
        module, exported = _export(program, inputs, free, known)
    except Exception as error:
        if not compat.needs_a_value(error):
            raise
        known = dataclasses.replace(known, values=ReadValues(program, inputs, free))
        module, exported = _export(program, inputs, free, known)
    if freed := _cuts_of_shorter_inputs(module, inputs):
        with contextlib.suppress(Exception):  # the first trace is right too, for fewer sizes
            module, exported = _export(program, inputs, free, dataclasses.replace(known, freed_cuts=freed))
    graph = None if writes_through_views(exported) else _simplified_graph(program, exported)
    if graph is None or _needs_unsupported_ops(graph, supported):
        graph = _simplified_graph(program, exported.run_decompositions(_decompositions(supported)))
    return Traced(graph, module.log.assumptions())


class _WithStandIns(nn.Module):
    """The module that torch.export sees: the user's model, run with the stand-ins in place."""

    def __init__(self, program: UserModel, free: Axes, known: Known) -> None:
        super().__init__()
        self.program = program
        self.free = free
        self.known = known
        self.slices = FreeSlices(known.freed_cuts)
        self.log = AssumptionLog(program.factory)

    def forward(self, *inputs: Tensor) -> Any:
        sizes = _free_sizes(self.program, inputs, self.free)

        def checked_line() -> str | None:
            """Return the user's running line. Checking the sizes after every call finds the line that fixes one."""
            running = self.program.factory.running()
            fixed = [axis for axis, size in sizes.items() if compat.size_expression(size).is_number]
            if fixed:
                place = running or self.program.factory.definition()
                raise InputError(
                    f"The model fixes the size of {fixed[0]}, at or just before {place}. Use that size as torch gives "
                    f"it, with no int() or range(); or leave {fixed[0]} out of --dynamic."
                )
            return running

        self.log.start(dict(zip(self.program.example, inputs, strict=True)))
        values = self.known.values
        with StandIns(self.known, checked_line, self.log, self.slices).in_place():
            if values is None:
                return self.program(*inputs)
            with values.in_place(sizes):
                return values.guarded(self.program(*inputs))


def _free_sizes(program: UserModel, inputs: Sequence[Tensor], free: Axes) -> dict[str, Any]:
    """Return the symbolic size of each free axis of these traced inputs."""
    by_name = dict(zip(program.example, inputs, strict=True))
    sizes = {}
    for axis, places in free.items():
        name, index = places[0]
        sizes[axis] = by_name[name].shape[index]
    return sizes


def _cuts_of_shorter_inputs(module: _WithStandIns, inputs: Tensors) -> frozenset[Cut]:
    """Return the slices that shorten the example, if the model also takes an input that is too short for them."""
    freed = set()
    for cut, too_short in module.slices.fixed.items():
        condition = module.log.condition(too_short)
        for axis, places in module.free.items():
            sizes = refused_sizes(Guard(condition, ""), inputs, places) if condition else []
            if sizes and attempt(module.program.run, resized(inputs, module.free, {axis: sizes[0]})):
                freed.add(cut)
    return frozenset(freed)


def _export(program: UserModel, inputs: Tensors, free: Axes, known: Known) -> tuple[_WithStandIns, ExportedProgram]:
    module = _WithStandIns(program, free, known)
    free_places = [place for places in module.free.values() for place in places]

    def free_axes_of(name: str) -> dict[int, Any]:
        return {axis: Dim.DYNAMIC for owner, axis in free_places if owner == name}

    shapes = tuple(map(free_axes_of, program.example))
    return module, torch.export.export(module, tuple(program.tensors(inputs)), dynamic_shapes=(shapes,), strict=False)


def _dropout_rates_in_training(program: UserModel, inputs: Tensors) -> list[float]:
    """Return the rate of each dropout call in training, or none if inference makes another number of such calls."""
    training = log_training_calls(program, inputs)
    if training and len(training.rates) == len(log_calls(program, inputs).rates):
        return training.rates
    return []


def _simplified_graph(program: UserModel, exported: ExportedProgram) -> Graph:
    graph = translate(exported, program.model, list(program.example), program.output_names, program.factory)
    PassManager(TorchEvaluator()).run(graph, Stage.SIMPLIFY)
    return graph


def _decompositions(supported: Collection[str]) -> dict[Any, Callable[..., Any]]:
    """Return the rules that take apart the ops that are not supported."""
    rules = dict(torch.export.default_decompositions().items())
    rules |= {op: rule for op, rule in compat.all_decompositions().items() if _ALSO_DECOMPOSED.search(str(op))}
    return {op: rule for op, rule in rules.items() if op_name(op) not in supported}


def _needs_unsupported_ops(graph: Graph, supported: Collection[str]) -> bool:
    """Return whether an output depends on such an op. Ops on constants alone do not count, since they are folded."""
    needed = graph.live() - constant_names(graph, TorchEvaluator())
    return any(node.op not in (*supported, *SOURCES) for node in graph.nodes if node.name in needed)


def writes_through_views(exported: ExportedProgram) -> bool:
    """Return whether an in-place op changes an input, a weight, or memory that a view shares.

    If none does, each in-place op can be read as a plain one, since later nodes already refer to its result.
    """
    graphs = [module.graph for module in exported.graph_module.modules() if isinstance(module, fx.GraphModule)]
    written = [node.all_input_nodes[0] for graph in graphs for node in graph.nodes if _is_in_place(node)]
    return any(node.op == "placeholder" or _is_view(node) or any(map(_is_view, node.users)) for node in written)


def _is_in_place(node: fx.Node) -> bool:
    schema = compat.op_schema(node.target)
    return schema is not None and schema.is_mutable and op_name(node.target) != "detach"


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    schema = compat.op_schema(node.target)
    return schema is not None and not schema.is_mutable and any(result.alias_info for result in schema.returns)
