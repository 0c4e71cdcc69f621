"""From torch.export's graph to the neutral one."""

import hashlib
import json
import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from harness.errors import InputError
from harness.graph.ir import Graph, Node, Ref, Spec
from harness.graph.passes.simplify import simplify
from harness.workers.tracebacks import frames_in
from models_torch.convert.free_sizes import dim_of, limits_of
from models_torch.convert.user_model import UserModel

# The neutral graph has one device and layout, and a node's type is in its outputs.
_IGNORED = {"dtype", "device", "layout", "pin_memory", "memory_format", "non_blocking", "implicit", "sparse"}
_IGNORED |= {"sparse_grad", "cudnn_enable", "cudnn_enabled", "half_to_float", "requires_grad"}
_RENAMED = {
    **dict.fromkeys(("to", "_to_copy", "type_as", "sym_float"), "cast"),
    **{"floordiv": "floor_divide", "mod": "remainder", "truediv": "div", "sym_max": "maximum", "sym_min": "minimum"},
    **{"empty": "zeros", "empty_like": "zeros_like", "new_empty": "new_zeros", "concat": "cat", "concatenate": "cat"},
    **{"__and__": "bitwise_and", "__or__": "bitwise_or", "__iand__": "bitwise_and", "__ior__": "bitwise_or"},
}


def translate(program: UserModel, exported: ExportedProgram) -> Graph:
    graph = _Translator(program, exported).graph
    simplify(graph)
    return graph


def op_name(target: Any) -> str:
    """An op that works in place has the name of the one that does not."""
    name = target._schema.name.partition("::")[2] if hasattr(target, "_schema") else target.__name__
    return _RENAMED.get(name, _RENAMED.get(name.rstrip("_"), name.rstrip("_")))


class _Translator:
    def __init__(self, program: UserModel, exported: ExportedProgram) -> None:
        self.program, self.graph = program, Graph([], {})
        self.parameters = {id(tensor): name for name, tensor in program.model.named_parameters()}
        signature, inputs = exported.graph_signature, iter(program.example)
        stored = {**exported.state_dict, **exported.constants}
        own = dict(program.model.named_parameters(remove_duplicate=False))
        arguments = []
        for spec, node in zip(signature.input_specs, exported.graph.find_nodes(op="placeholder"), strict=True):
            name = (spec.target or "").removeprefix("program.model.")
            if spec.kind == InputKind.USER_INPUT:
                limits = [limits_of(size, exported) for size in node.meta["val"].shape]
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
        op, schema = op_name(node.target), getattr(node.target, "_schema", None)
        module = list(node.meta.get("nn_module_stack", {"": ("",)}).values())[-1][0]
        module = re.sub(r"^program(\.model)?\.?|@\d+", "", module)
        new = Node(name, op, {}, _specs(node), module, self._source(node), getattr(node.target, "_overloadname", ""))
        if op in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            return self._block(new, args)
        if op == "stand_in":
            tensors, call = args[:2]
            new.op, new.args = json.loads(
                call, object_hook=lambda item: tensors[item["tensor"]] if "tensor" in item else item
            )
        else:
            new.args = {"x": args[0]} if op == "cast" else _named(schema, args, kwargs)
        self._add(new)
        several = isinstance(node.meta.get("val"), Sequence)
        return [Ref(name, at) for at in range(len(new.outputs))] if several else new.ref

    def _block(self, block: Node, args: list[Any]) -> list[Any]:
        """The body of a `with torch.no_grad()` or `torch.autocast`."""
        at = next(at for at, argument in enumerate(args) if isinstance(argument, fx.GraphModule))
        results = self._inline(args[at], args[at + 1 :], f"{block.name}.")
        if block.op == "wrap_with_autocast" or args[0]:
            return results
        return [
            self._add(block.derived(f"{block.name}.{number}", "detach", spec.shape, spec.dtype, x=x))
            for number, (x, spec) in enumerate(zip(results, block.outputs, strict=True))
        ]

    def _source(self, node: fx.Node) -> str:
        """The user's innermost line, or else that of the library that the model comes from."""
        if line := node.meta.get("custom", {}).get("line"):
            return str(line)
        frames = [
            frame
            for frame in frames_in(node.meta.get("stack_trace") or "")
            if "models_torch/convert" not in frame.filename
        ]
        return self.program.factory.line(frames[-1].filename, frames[-1].lineno or 0) if frames else ""


def _named(schema: Any, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Python's operators on sizes have no schema."""
    if schema is None:
        return dict(zip(("x", "other"), map(_plain, args), strict=False))
    given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
    return {
        "x" if each.name in ("self", "input") else each.name: _plain(given.get(each.name, each.default_value))
        for each in schema.arguments
        if each.name not in _IGNORED
    }


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, Ref | bool | int | float | str) else str(value)


def _specs(node: fx.Node) -> list[Spec]:
    value = node.meta.get("val")
    return [_spec(each) for each in (value if isinstance(value, Sequence) else [value])]


def _spec(value: Any) -> Spec:
    if isinstance(value, Tensor):
        dtype = "float32" if value.is_floating_point() else str(value.dtype).removeprefix("torch.")
        return Spec(tuple(map(dim_of, value.shape)), dtype)
    return Spec((), "float32") if isinstance(value, torch.SymFloat | float) else Spec((), "int64", dim_of(value))
