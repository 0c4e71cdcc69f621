"""The attributes of a generated model: its modules, and the parameters and buffers that no module can own."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from torch import nn

from harness.graph.ir import Graph, Node, Ref
from harness.naming import identifier, unique_names
from models_torch.convert.generate.modules import MODULES, Module

_LONGEST_LITERAL = 12


class Origin(NamedTuple):
    """Where the values of a torch tensor lie in the graph."""

    node: str
    """A parameter or a constant."""
    places: np.ndarray
    is_trained: bool

    @property
    def is_variable(self) -> bool:
        """Whether it is one of the Keras model's weights, whose names are `.LAYER.VARIABLE`."""
        return self.node.count(".") == 2


class Attributes:
    """Decides which nodes become modules, and writes the body of `__init__`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.lines: list[str] = []
        self.origins: dict[str, Origin] = {}
        """By key of the state dict."""
        self.in_inference: list[str] = []
        """The modules that stay in inference mode while the model trains."""
        self._nodes = {node.name: node for node in graph.walk()}
        self._taken = [*dir(nn.Module), "training"]
        self._names: dict[str, str] = {}
        specs = graph.specs()
        found = {node.name: MODULES[node.op](node, specs) for node in graph.walk() if node.op in MODULES}
        self._modules = {name: module for name, module in found.items() if module}
        while unfit := self._modules_that_cannot_own():
            self._modules = {name: module for name, module in self._modules.items() if name not in unfit}

    def _origin(self, ref: Ref) -> Origin:
        stored = self._nodes[ref.node]
        while "x" in stored.args:
            stored = self._nodes[stored.args["x"].node]
        places = self.graph.tensors[ref.node]
        if stored.name == ref.node:
            places = np.arange(places.size).reshape(places.shape)
        return Origin(stored.name, places, bool(stored.args.get("trained")))

    def _modules_that_cannot_own(self) -> set[str]:
        """Return the nodes with a weight that is computed, or whose elements are not each held once, by some module."""
        shares: defaultdict[str, dict[tuple[str, str], np.ndarray]] = defaultdict(dict)
        read_otherwise = list(self.graph.outputs.values())
        for node in self.graph.walk():
            module = self._modules.get(node.name)
            owned = {role: ref for role, ref in (module.weights if module else {}).items() if self._is_stored(ref)}
            for role, ref in owned.items():
                origin = self._origin(ref)
                shares[origin.node][repr(module), role] = origin.places.ravel()
            if node.name not in self.graph.tensors:
                read = Node("", "", node.args, []).refs() + list(node.body.outputs.values() if node.body else ())
                read_otherwise += [ref for ref in read if ref not in owned.values()]
        shared = {self._origin(ref).node for ref in read_otherwise if self._is_stored(ref)}
        for name, parts in shares.items():
            counts = np.bincount(np.concatenate(list(parts.values())), minlength=self.graph.tensors[name].size)
            if (counts != 1).any():
                shared.add(name)
        return {
            name
            for name, module in self._modules.items()
            if any(not self._is_stored(ref) or self._origin(ref).node in shared for ref in module.weights.values())
        }

    def _is_stored(self, ref: Ref) -> bool:
        return ref.node in self.graph.tensors

    def _reserve(self, wanted: str) -> str:
        self._taken = unique_names([*self._taken, identifier(wanted)])
        return self._taken[-1]

    def module(self, node: Node) -> str | None:
        """Return the expression for the node's module, which is defined on first use, or None if it has none."""
        module = self._modules.get(node.name)
        if module is None:
            return None
        key = module.key if module.weights else module.key + node.module
        if key not in self._names:
            self._names[key] = self._reserve(self._module_name(node, module))
            self._define(self._names[key], module)
        return f"self.{self._names[key]}"

    def _module_name(self, node: Node, module: Module) -> str:
        """Return the name of the Keras layer, with that of the variable if the layer becomes several modules."""
        if not module.weights:
            is_part = any(each.module == node.module and each.op == "recurrent" for each in self._nodes.values())
            return f"{node.module}_dropout" if is_part else node.module or node.op
        layer, _, variable = self._origin(next(iter(module.weights.values()))).node[1:].partition(".")
        if node.op == "recurrent":
            return node.module
        if variable in ("", "kernel", "embeddings", "gamma", "beta", "moving_mean"):
            return layer
        return f"{layer}_{variable.removesuffix('_kernel')}"

    def _define(self, name: str, module: Module) -> None:
        self.lines.append(f"self.{name} = {module.constructor}")
        origins = {role: self._origin(ref) for role, ref in module.weights.items()}
        self.origins |= {f"{name}.{role}": origin for role, origin in origins.items()}
        parameters = [role for role in origins if not role.startswith("running")]
        frozen = [role for role in parameters if not origins[role].is_trained]
        if frozen and frozen == parameters:
            self.lines[-1] += ".requires_grad_(False)"
        else:
            self.lines += [f"self.{name}.{role}.requires_grad_(False)" for role in frozen]
        if module.absent:
            self.lines.append(f"# Keras has no {next(iter(module.absent)).removesuffix('_l0')}.")
        for role, filling in module.absent.items():
            self.lines.append(f"nn.init.{'ones' if filling else 'zeros'}_(self.{name}.{role}).requires_grad_(False)")
        if module.stays_in_inference:
            self.in_inference.append(name)

    def tensor(self, node: Node) -> str:
        """Return the expression for a parameter or a constant, which is defined on first use."""
        if node.name not in self._names:
            is_nameless = node.name.startswith(".constant_")
            name = self._names[node.name] = self._reserve(f"{node.module}_constant" if is_nameless else node.name)
            self.origins[name] = origin = self._origin(node.ref)
            first = _first_value(self.graph.tensors[node.name], origin.is_trained)
            if origin.is_trained:
                self.lines.append(f"self.{name} = nn.Parameter({first})")
            else:
                self.lines.append(f"self.register_buffer({name!r}, {first})")
        return f"self.{self._names[node.name]}"


def _first_value(value: np.ndarray, is_trained: bool) -> str:
    """Return what a tensor holds until the weights are loaded. A parameter starts on the scale that it has now."""
    dtype = "" if value.dtype == np.float32 else f", dtype=torch.{value.dtype.name}"
    if value.size <= _LONGEST_LITERAL and not is_trained and np.isfinite(value).all():
        shortest = value.astype(str).astype(float) if value.dtype.kind == "f" else value
        return f"torch.tensor({shortest.tolist()}{dtype})"
    sizes = ", ".join(map(str, value.shape)) or "()"
    if not is_trained or not value.any():
        return f"torch.zeros({sizes}{dtype})"
    if value.std() < abs(value.mean()):
        return f"torch.full({value.shape}, {float(f'{value.mean():.2g}')})"
    return f"{float(f'{value.std():.1g}')} * torch.randn({sizes})"
