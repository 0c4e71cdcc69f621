"""From torch.export's graph to the neutral one."""

import hashlib
import json
import operator
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch._decomp import decomposition_table
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from harness.errors import InputError
from harness.porting.user.graph import SOURCES, Graph, Node, Ref, Spec
from harness.porting.user.samples import Axes
from harness.porting.user.simplifying import simplify
from harness.workers.tracebacks import frames_in
from harness.workloads.description import Tensors
from models_torch.user.folding import constant_names
from models_torch.user.program import Program
from models_torch.user.stand_ins import CallLog, StandIns

# The neutral graph has one device and layout, and a node's type is in its outputs.
_IGNORED = {"dtype", "device", "layout", "pin_memory", "memory_format", "non_blocking", "implicit", "sparse"}
_IGNORED |= {"sparse_grad", "cudnn_enable", "cudnn_enabled", "half_to_float", "requires_grad"}
_RENAMED = {
    **dict.fromkeys(("to", "_to_copy", "type_as", "sym_float"), "cast"),
    **{"floordiv": "floor_divide", "mod": "remainder", "truediv": "div", "sym_max": "maximum", "sym_min": "minimum"},
    **{"empty": "zeros", "empty_like": "zeros_like", "new_empty": "new_zeros", "concat": "cat", "concatenate": "cat"},
    **{"__and__": "bitwise_and", "__or__": "bitwise_or", "__iand__": "bitwise_and", "__ior__": "bitwise_or"},
}


class _Captured(nn.Module):
    def __init__(self, program: Program, rates: Sequence[float]) -> None:
        super().__init__()
        self.program, self.rates = program, rates

    def forward(self, *inputs: Tensor) -> Any:
        with StandIns(self.rates, self.program.factory.running).in_place():
            return self.program(*inputs)


@torch.no_grad()
def calls(program: Program, inputs: Tensors) -> CallLog:
    tensors = program.tensors(inputs)
    with CallLog() as log:
        program(*tensors)
    return log


def training_calls(program: Program, inputs: Tensors) -> CallLog | None:
    with program.in_training():
        try:
            return calls(program, inputs)
        except Exception:  # as batch norm does on one example
            return None


def trace(program: Program, inputs: Tensors, free: Axes, supported: Collection[str]) -> Graph:
    """Ops that are not `supported` are taken apart into simpler ones, where torch knows how."""
    training = training_calls(program, inputs)
    rates = training.rates if training and len(training.rates) == len(calls(program, inputs).rates) else ()
    places = [place for places in free.values() for place in places]
    shapes = tuple({axis: Dim.DYNAMIC for owner, axis in places if owner == name} for name in program.example)
    captured = _Captured(program, rates)
    exported = torch.export.export(captured, tuple(program.tensors(inputs)), dynamic_shapes=(shapes,), strict=False)
    graph = None if _writes_through_views(exported) else _Translator(program, exported).graph
    if graph is None or _needs_others(graph, supported):
        resizing = {op: way for op, way in decomposition_table.items() if "upsample" in str(op)}
        table = [*torch.export.default_decompositions().items(), *resizing.items()]
        simpler = exported.run_decompositions({op: way for op, way in table if _op_name(op) not in supported})
        graph = _Translator(program, simpler).graph
    return graph


def _needs_others(graph: Graph, supported: Collection[str]) -> bool:
    """Ops on constants alone do not count: they are folded."""
    needed = graph.live() - constant_names(graph)
    return any(node.op not in (*supported, *SOURCES) for node in graph.nodes if node.name in needed)


def _op_name(target: Any) -> str:
    """An op that works in place has the name of the one that does not."""
    name = target._schema.name.partition("::")[2] if hasattr(target, "_schema") else target.__name__
    return _RENAMED.get(name, _RENAMED.get(name.rstrip("_"), name.rstrip("_")))


def _writes_through_views(exported: ExportedProgram) -> bool:
    """Else an op in place can be read as a plain one, since later nodes already refer to its result."""

    def is_view(node: fx.Node) -> bool:
        schema = getattr(node.target, "_schema", None)
        if node.target is operator.getitem:
            return is_view(node.all_input_nodes[0])
        return schema is not None and not schema.is_mutable and any(result.alias_info for result in schema.returns)

    for node in (
        node
        for module in exported.graph_module.modules()
        if isinstance(module, fx.GraphModule)
        for node in module.graph.nodes
    ):
        if getattr(getattr(node.target, "_schema", None), "is_mutable", False) and _op_name(node.target) != "detach":
            written = node.all_input_nodes[0]
            if written.op == "placeholder" or is_view(written) or any(map(is_view, written.users)):
                return True
    return False


class _Translator:
    def __init__(self, program: Program, exported: ExportedProgram) -> None:
        self.program, self.graph = program, Graph([], {})
        self.parameters = {id(tensor): name for name, tensor in program.model.named_parameters()}
        signature, inputs = exported.graph_signature, iter(program.example)
        stored = {**exported.state_dict, **exported.constants}
        own = dict(program.model.named_parameters(remove_duplicate=False))
        arguments = []
        for spec, node in zip(signature.input_specs, exported.graph.find_nodes(op="placeholder"), strict=True):
            name = (spec.target or "").removeprefix("program.model.")
            if spec.kind == InputKind.USER_INPUT:
                limits = [list(_limits(size, exported)) for size in node.meta["val"].shape]
                arguments.append(self._add(Node(next(inputs), "input", {"limits": limits}, _specs(node))))
            else:
                arguments.append(self._stored(name, own.get(name, stored[str(spec.target)])))
        results = list(zip(signature.output_specs, self._inline(exported.graph_module, arguments, "%"), strict=True))
        if written := [spec.target for spec, _ in results if spec.kind == OutputKind.BUFFER_MUTATION]:
            raise InputError(
                f"The model changes {str(written[0]).removeprefix('program.model.')} on each call, and a ported file "
                "keeps no state. Take the state as an input, and return the new one."
            )
        outputs = [ref for spec, ref in results if spec.kind == OutputKind.USER_OUTPUT]
        self.graph.outputs = dict(zip(program.output_names, outputs, strict=True))
        simplify(self.graph)

    def _add(self, node: Node) -> Ref:
        self.graph.nodes.append(node)
        return node.ref

    def _stored(self, name: str, tensor: Any) -> Ref:
        """Tied parameters are one node, and so are equal constants."""
        value = (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy()
        is_buffer = name in dict(self.program.model.named_buffers(remove_duplicate=False))
        op, name = ("parameter", self.parameters[id(tensor)]) if id(tensor) in self.parameters else ("constant", name)
        if op == "constant" and not is_buffer:
            name = (
                "constant_"
                + hashlib.sha256(repr((value.shape, value.dtype)).encode() + value.tobytes()).hexdigest()[:12]
            )
        if f".{name}" not in self.graph.tensors:  # the dot keeps it apart from the inputs
            self.graph.tensors[f".{name}"] = np.array(value)
            args = {"trained": tensor.requires_grad} if op == "parameter" else {}
            self._add(Node(f".{name}", op, args, [Spec(value.shape, value.dtype.name)]))
        return Ref(f".{name}")

    def _inline(self, module: Any, arguments: Sequence[Any], prefix: str) -> list[Any]:
        values: dict[fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.get)
            if node.op == "output":
                return list(args[0]) if isinstance(args[0], Sequence) else [args[0]]
            if node.op == "get_attr":
                values[node] = getattr(module, node.target)
            elif node.op == "call_function":
                values[node] = self._call(node, prefix + node.name, list(args), dict(kwargs))
        raise AssertionError("a graph ends in its output")

    def _call(self, node: fx.Node, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if node.target is operator.getitem:
            return args[0][args[1]]
        op, schema = _op_name(node.target), getattr(node.target, "_schema", None)
        module = list(node.meta.get("nn_module_stack", {"": ("",)}).values())[-1][0]
        module = re.sub(r"^program(\.model)?\.?|@\d+", "", module)
        new = Node(name, op, {}, _specs(node), module, self._source(node), getattr(node.target, "_overloadname", ""))
        if op in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            at = next(at for at, argument in enumerate(args) if isinstance(argument, fx.GraphModule))
            results = self._inline(args[at], args[at + 1 :], f"{name}.")
            if op == "wrap_with_autocast" or args[0]:
                return results
            pairs = enumerate(zip(results, new.outputs, strict=True))
            return [
                self._add(new.derived(f"{name}.{at}", "detach", spec.shape, spec.dtype, x=x)) for at, (x, spec) in pairs
            ]
        if op == "stand_in":
            new.op, new.args = json.loads(
                args[1], object_hook=lambda item: args[0][item["tensor"]] if "tensor" in item else item
            )
        elif op == "cast":
            new.args = {"x": args[0]}
        elif schema:
            given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
            named = {
                each.name: given.get(each.name, each.default_value)
                for each in schema.arguments
                if each.name not in _IGNORED
            }
            new.args = {"x" if key in ("self", "input") else key: _plain(value) for key, value in named.items()}
        else:
            new.args = dict(zip(("x", "other"), map(_plain, args), strict=False))
        self._add(new)
        several = isinstance(node.meta.get("val"), Sequence)
        return [Ref(name, at) for at in range(len(new.outputs))] if several else new.ref

    def _source(self, node: fx.Node) -> str:
        """The user's innermost line, or else that of the library that the model comes from."""
        if line := node.meta.get("custom", {}).get("line"):
            return str(line)
        frames = [
            frame
            for frame in frames_in(node.meta.get("stack_trace") or "")
            if "models_torch/user" not in frame.filename
        ]
        return self.program.factory.line(frames[-1].filename, frames[-1].lineno or 0) if frames else ""


def _limits(size: Any, exported: ExportedProgram) -> tuple[int, int | None]:
    """Outside these sizes of a free axis the graph does not hold. torch assumes 2 of every one, without need."""
    limits = exported.range_constraints.get(size.node.expr) if isinstance(size, torch.SymInt) else None
    if not limits:
        return 0, None
    return int(limits.lower) if limits.lower > 2 else 0, int(limits.upper) if limits.upper < 2**20 else None


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, Ref | bool | int | float | str) else str(value)


def _specs(node: fx.Node) -> list[Spec]:
    def dim(size: Any) -> int | str:
        return int(str(size)) if str(size).lstrip("-").isdigit() else str(size)

    def spec(value: Any) -> Spec:
        if not isinstance(value, Tensor):
            return (
                Spec((), "float32", None)
                if isinstance(value, torch.SymFloat | float)
                else Spec((), "int64", dim(value))
            )
        dtype = "float32" if value.is_floating_point() else str(value.dtype).removeprefix("torch.")
        return Spec(tuple(map(dim, value.shape)), dtype)

    value = node.meta.get("val")
    return [spec(each) for each in (value if isinstance(value, Sequence) else [value])]
