"""Translating the fx graph that torch.export gives into the framework-free graph."""

import hashlib
import operator
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from harness.errors import InputError
from harness.graph.ir import Graph, Node, Ref, Spec
from harness.model.factory import UserCode
from harness.workers.tracebacks import frames_in
from models_torch import compat
from models_torch.convert.free_sizes import dim_of
from models_torch.convert.opaque_op import decode_stand_in

_MODEL_PREFIX = "program.model."
"""The path from the exported module to the user's model, with which torch.export begins each weight's name."""
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
# The graph has one device and one memory layout, and a node's type is in its outputs.
_IGNORED_ARGUMENTS = {
    *("dtype", "device", "layout", "pin_memory", "memory_format", "non_blocking", "implicit", "sparse"),
    *("sparse_grad", "cudnn_enable", "cudnn_enabled", "half_to_float", "requires_grad"),
}
_RENAMED_OPS = {
    **dict.fromkeys(("to", "_to_copy", "type_as", "sym_float"), "cast"),
    **{"floordiv": "floor_divide", "mod": "remainder", "truediv": "div", "sym_max": "maximum", "sym_min": "minimum"},
    **{"empty": "zeros", "empty_like": "zeros_like", "new_empty": "new_zeros", "concat": "cat", "concatenate": "cat"},
    **{"__and__": "bitwise_and", "__or__": "bitwise_or", "__iand__": "bitwise_and", "__ior__": "bitwise_or"},
    **dict.fromkeys(("__xor__", "__ixor__"), "bitwise_xor"),
    **dict.fromkeys(("__lshift__", "__ilshift__"), "bitwise_left_shift"),
    **dict.fromkeys(("__rshift__", "__irshift__"), "bitwise_right_shift"),
}


def translate(
    exported: ExportedProgram,
    model: nn.Module,
    input_names: Sequence[str],
    output_names: Sequence[str],
    code: UserCode,
    keeps_buffers: bool = False,
) -> Graph:
    """Return the exported program as a graph, node for node, before any pass.

    A model that changes a buffer is refused. With `keeps_buffers`, the new value is an output with that node's name.
    """
    translator = _Translator(exported, model, code)
    results = translator.inline(exported.graph_module, translator.add_placeholders(iter(input_names)), "%")
    translator.set_outputs(results, output_names, keeps_buffers)
    return translator.graph


def op_name(target: Any) -> str:
    """Return the graph's name for an fx node's target. An in-place op has the name of the plain one."""
    schema = compat.op_schema(target)
    name = target.__name__ if schema is None else schema.name.partition("::")[2]
    if name not in _RENAMED_OPS:
        name = name.rstrip("_")
    return _RENAMED_OPS.get(name, name)


class _Translator:
    """Builds the graph of one exported program."""

    def __init__(self, exported: ExportedProgram, model: nn.Module, code: UserCode) -> None:
        self.model = model
        self.code = code
        self.exported = exported
        self.graph = Graph([], {})
        self.parameter_names = {id(tensor): name for name, tensor in model.named_parameters()}
        self.buffer_names = {name for name, _ in model.named_buffers(remove_duplicate=False)}

    def add_placeholders(self, input_names: Iterator[str]) -> list[Ref]:
        """Add the inputs, parameters and constants, and return them in the order of the program's arguments."""
        exported = self.exported
        stored = {**exported.state_dict, **exported.constants}
        parameters = dict(self.model.named_parameters(remove_duplicate=False))
        placeholders = exported.graph.find_nodes(op="placeholder")
        refs = []
        for spec, node in zip(exported.graph_signature.input_specs, placeholders, strict=True):
            if spec.kind == InputKind.USER_INPUT:
                refs.append(self._add(Node(next(input_names), "input", {}, _specs(node))))
            else:
                name = str(spec.target).removeprefix(_MODEL_PREFIX)
                refs.append(self._add_stored(name, parameters.get(name, stored[str(spec.target)])))
        return refs

    def inline(self, module: Any, arguments: Sequence[Any], prefix: str) -> list[Any]:
        """Add the nodes of an fx module called with these arguments, and return its results."""
        values: dict[fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.get)
            if node.op == "output":
                return list(args[0]) if isinstance(args[0], Sequence) else [args[0]]
            if node.op == "get_attr":
                values[node] = getattr(module, node.target)
            elif node.op == "call_function":
                values[node] = self._add_call(node, prefix + node.name, list(args), dict(kwargs))
        raise AssertionError("a graph ends in its output")

    def set_outputs(self, results: list[Ref], names: Sequence[str], keeps_buffers: bool) -> None:
        """Name the program's results."""
        pairs = list(zip(self.exported.graph_signature.output_specs, results, strict=True))
        changed = {
            "." + str(spec.target).removeprefix(_MODEL_PREFIX): ref
            for spec, ref in pairs
            if spec.kind == OutputKind.BUFFER_MUTATION
        }
        if changed and not keeps_buffers:
            raise InputError(
                f"The model changes {next(iter(changed))[1:]} on each call, and a ported file "
                "keeps no state. Take the state as an input, and return the new one."
            )
        outputs = [ref for spec, ref in pairs if spec.kind == OutputKind.USER_OUTPUT]
        self.graph.outputs = dict(zip(names, outputs, strict=True)) | changed

    def _add(self, node: Node) -> Ref:
        self.graph.nodes.append(node)
        return node.ref

    def _add_stored(self, name: str, tensor: Any) -> Ref:
        """Add a parameter or constant, unless it is there: tied parameters are one node, and so are equal constants."""
        stored = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        value = (stored.float() if stored.is_floating_point() else stored).detach().cpu().numpy()
        op = "constant"
        args = {}
        if id(tensor) in self.parameter_names:
            op = "parameter"
            args = {"trained": tensor.requires_grad}
            name = self.parameter_names[id(tensor)]
        elif name not in self.buffer_names:
            content = repr((value.shape, value.dtype)).encode() + value.tobytes()
            name = f"constant_{hashlib.sha256(content).hexdigest()[:12]}"
        name = f".{name}"  # the dot keeps it apart from the inputs
        if name not in self.graph.tensors:
            self.graph.tensors[name] = np.array(value)
            self._add(Node(name, op, args, [Spec(value.shape, value.dtype.name)]))
            if tensor.is_complex():
                self._add(Node(f"{name}%", "view_as_complex", {"x": Ref(name)}, [_spec(tensor)]))
        return Ref(f"{name}%" if tensor.is_complex() else name)

    def _add_call(self, node: fx.Node, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Add the nodes for one call, and return a reference to its result, or a list if it has several."""
        if node.target is operator.getitem:
            return args[0][args[1]]
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt) and isinstance(dim_of(value), int):  # it only looks free
            return dim_of(value)
        op = op_name(node.target)
        new = Node(name, op, {}, _specs(node), _module_of(node), self._source(node), compat.overload_name(node.target))
        if op in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            return self._inline_block(new, args)
        if op == "stand_in":
            new.op, new.args = decode_stand_in(*args[:2])
        elif op == "cast":
            new.args = {"x": args[0]}
        else:
            new.args = _named_arguments(compat.op_schema(node.target), args, kwargs)
        self._add(new)
        if isinstance(value, Sequence):
            return [Ref(name, index) for index in range(len(new.outputs))]
        return new.ref

    def _inline_block(self, block: Node, args: list[Any]) -> list[Any]:
        """Add the body of a `with torch.no_grad()` or `with torch.autocast()`, and return its results."""
        body_at = next(at for at, argument in enumerate(args) if isinstance(argument, fx.GraphModule))
        results = self.inline(args[body_at], args[body_at + 1 :], f"{block.name}.")
        stops_gradients = block.op == "wrap_with_set_grad_enabled" and not args[0]
        if not stops_gradients:
            return results
        return [
            self._add(block.derived(f"{block.name}.{number}", "detach", spec.shape, spec.dtype, x=x))
            for number, (x, spec) in enumerate(zip(results, block.outputs, strict=True))
        ]

    def _source(self, node: fx.Node) -> str:
        """Return the user's innermost line that made the node, or else that of the library that the model is from."""
        if line := node.meta.get("custom", {}).get("line"):
            return str(line)
        frames = frames_in(node.meta.get("stack_trace") or "")
        frames = [frame for frame in frames if "models_torch/convert" not in frame.filename]
        frames = [frame for frame in frames if not frame.filename.startswith(_TORCH_FOLDER)] or frames
        if not frames:
            return ""
        return self.code.line(frames[-1].filename, frames[-1].lineno or 0)


def _module_of(node: fx.Node) -> str:
    """Return the name, in the user's model, of the innermost module that made the node."""
    stack = node.meta.get("nn_module_stack")
    if not stack:
        return ""
    path, _ = list(stack.values())[-1]
    return re.sub(r"^program(\.model)?\.?|@\d+", "", path)  # `@2` marks a later call of the same module


def _named_arguments(schema: torch.FunctionSchema | None, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return all of a call's arguments by name, with the defaults filled in and the main operand called `x`."""
    if schema is None:  # one of Python's operators, on sizes
        return dict(zip(("x", "other"), map(_json_value, args), strict=False))
    given = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
    named = {}
    for argument in schema.arguments:
        if argument.name not in _IGNORED_ARGUMENTS:
            name = "x" if argument.name in ("self", "input") else argument.name
            named[name] = _json_value(given.get(argument.name, argument.default_value))
    return named


def _json_value(value: Any) -> Any:
    """Return an argument in a form that a saved graph can hold."""
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    if value is None or isinstance(value, Ref | bool | int | float | str):
        return value
    if isinstance(value, complex):
        return {"real": value.real, "imaginary": value.imag}
    return str(value)


def _specs(node: fx.Node) -> list[Spec]:
    value = node.meta.get("val")
    results = value if isinstance(value, Sequence) else [value]
    return [_spec(result) for result in results]


def _spec(value: Any) -> Spec:
    if isinstance(value, Tensor):
        dtype = "float32" if value.is_floating_point() else str(value.dtype).removeprefix("torch.")
        return Spec(tuple(map(dim_of, value.shape)), dtype)
    if isinstance(value, torch.SymFloat | float):
        return Spec((), "float32")
    return Spec((), "int64", dim_of(value))
