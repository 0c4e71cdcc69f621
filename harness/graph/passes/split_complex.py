"""The pass that replaces each complex tensor with two real ones, since TFLite has no complex arithmetic."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from harness.graph.ir import Dim, Graph, Node, Ref, Spec, map_refs
from harness.graph.passes.fold_constants import RESHAPES

# These treat both parts alike.
_LINEAR = {
    *RESHAPES,
    *("permute", "transpose", "t", "mT", "expand", "repeat", "flip", "roll", "cat", "stack", "pad", "constant_pad_nd"),
    *(
        "slice",
        "select",
        "narrow",
        "split",
        "split_with_sizes",
        "index",
        "index_select",
        "gather",
        "unfold",
        "diagonal",
    ),
    *("slice_scatter", "select_scatter", "index_put", "copy", "where", "masked_fill", "tril", "triu"),
    *("add", "sub", "rsub", "neg", "sum", "mean", "cumsum", "clone", "contiguous", "alias", "resolve_conj", "detach"),
    *("zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full", "fill", "scalar_tensor", "lift_fresh_copy"),
}
_VALUE_ARGUMENTS = ("x", "other", "src", "tensors", "values", "value", "fill_value", "s")
_PRODUCTS = ("mul", "matmul", "mm", "bmm", "mv", "dot")


class Parts(NamedTuple):
    """A complex value. Each part is a reference or a number."""

    real: Any
    imaginary: Any


def split_complex(graph: Graph) -> None:
    """Rewrite every node that takes or gives complex numbers. One that has no rule gets an op that nothing builds."""
    splitter = _Splitter(graph.specs())
    for node in graph.nodes:
        splitter.add(node)
    graph.nodes = splitter.nodes
    graph.outputs = map_refs(graph.outputs, splitter.replacement)


def _is_complex(spec: Spec) -> bool:
    return spec.dtype.startswith("complex")


class _Splitter:
    def __init__(self, specs: dict[Ref, Spec]) -> None:
        self.specs = specs
        self.nodes: list[Node] = []
        self.node: Node
        """The one that is being rewritten."""
        self.results: dict[Ref, Parts | Ref] = {}
        self._numbers = itertools.count()

    def replacement(self, ref: Ref) -> Any:
        """Return what stands for a real result. A complex one is left for `parts`."""
        result = self.results.get(ref)
        return result if isinstance(result, Ref) else ref

    def add(self, node: Node) -> None:
        node.redirect(self.replacement)
        if not any(map(_is_complex, [*node.outputs, *(self.specs[ref] for ref in node.refs())])):
            self.nodes.append(node)
            return
        self.node = node
        if node.op in _LINEAR and _is_complex(node.outputs[0]):
            results: Sequence[Parts | Ref] = self._each_part()
        elif node.op in _PRODUCTS:
            left, right = map(self.parts, node.args.values())
            results = [self.product(left, right, node.op)]
        elif node.op in _RULES:
            results = [_RULES[node.op](self, **node.args)]
        elif node.op in ("sym_size", "sym_numel", "zeros_like", "new_zeros", "ones_like", "new_ones", "new_full"):
            results = self._without_rule(node.op)  # they read only a shape
        else:
            results = self._without_rule(f"{node.op} of complex numbers")
        self.results |= {Ref(node.name, at): result for at, result in enumerate(results)}

    def parts(self, value: Any) -> Parts:
        """Return the parts of a tensor or a number. A real one has the number 0 as its second."""
        if isinstance(value, dict):
            return Parts(**value)
        result = self.results.get(value)
        return result if isinstance(result, Parts) else Parts(value, 0)

    def emit(self, op: str, *, shape: Sequence[Dim] | None = None, **args: Any) -> Ref:
        """Add a real node. Its shape is by default that of the node that is being rewritten."""
        spec = Spec(self.node.outputs[0].shape if shape is None else tuple(shape), "float32")
        return self.emit_node(op, args, [spec]).ref

    def emit_node(self, op: str, args: dict[str, Any], outputs: list[Spec], overload: str = "") -> Node:
        name = f"{self.node.name}_part{next(self._numbers)}"
        self.nodes.append(Node(name, op, args, outputs, self.node.module, self.node.source, overload))
        self.specs |= {Ref(name, at): spec for at, spec in enumerate(outputs)}
        return self.nodes[-1]

    def on(self, op: str, x: Ref, **args: Any) -> Ref:
        """Add a node whose result has the shape of `x`."""
        return self.emit(op, shape=self.specs[x].shape, x=x, **args)

    def broadcast(self, x: Ref) -> Ref:
        """Return `x` with the shape of the node that is being rewritten."""
        return self.emit("expand", x=x, size=list(self.node.outputs[0].shape))

    def tensors(self, value: Any) -> Parts:
        """Return the parts of a tensor, both as tensors."""
        real, imaginary = self.parts(value)
        return Parts(real, self.on("zeros_like", real) if isinstance(real, Ref) and imaginary == 0 else imaginary)

    def product(self, left: Parts, right: Parts, op: str = "mul") -> Parts:
        def times(first: Any, second: Any) -> Ref | None:
            if first == 0 or second == 0:
                return None
            if not isinstance(first, Ref):
                first, second = second, first
            return self.emit("matmul" if op != "mul" else op, x=first, other=second)

        def joined(op: str, first: Ref | None, second: Ref | None) -> Ref:
            if first and second:
                return self.emit(op, x=first, other=second)
            if second and op == "sub":
                return self.emit("neg", x=second)
            return first or second or self.emit("zeros_like", x=left.real)

        real = joined("sub", times(left.real, right.real), times(left.imaginary, right.imaginary))
        return Parts(real, joined("add", times(left.real, right.imaginary), times(left.imaginary, right.real)))

    def _each_part(self) -> list[Parts]:
        node = self.node
        real_args, imaginary_args = dict(node.args), dict(node.args)
        for key in _VALUE_ARGUMENTS:
            value = node.args.get(key)
            if isinstance(value, list):
                real_args[key], imaginary_args[key] = map(list, zip(*map(self.tensors, value), strict=True))
            elif value is not None:
                real_args[key], imaginary_args[key] = self.tensors(value)
        outputs = [dataclasses.replace(spec, dtype="float32") for spec in node.outputs]
        real, imaginary = (
            self.emit_node(node.op, args, outputs, node.overload) for args in (real_args, imaginary_args)
        )
        return [Parts(Ref(real.name, at), Ref(imaginary.name, at)) for at in range(len(outputs))]

    def _without_rule(self, op: str) -> list[Parts | Ref]:
        """Add the node with this op on the real parts alone."""
        args = map_refs(self.node.args, lambda ref: self.parts(ref).real)
        specs = self.node.outputs
        outputs = [dataclasses.replace(spec, dtype="float32") if _is_complex(spec) else spec for spec in specs]
        node = self.emit_node(op, args, outputs, self.node.overload)
        refs = [Ref(node.name, at) for at in range(len(specs))]
        return [self.tensors(ref) if _is_complex(spec) else ref for ref, spec in zip(refs, specs, strict=True)]


def _magnitude(s: _Splitter, x: Ref) -> Ref:
    real, imaginary = s.tensors(x)
    return s.on("hypot", real, other=imaginary)


def _angle(s: _Splitter, x: Ref) -> Ref:
    real, imaginary = s.tensors(x)
    return s.on("atan2", imaginary, other=real)


def _polar(s: _Splitter, abs: Ref, angle: Ref) -> Parts:
    return s.product(Parts(abs, 0), Parts(s.on("cos", angle), s.on("sin", angle)))


def _exp(s: _Splitter, x: Parts) -> Parts:
    return _polar(s, s.on("exp", x.real), x.imaginary)


def _log(s: _Splitter, x: Ref) -> Parts:
    return Parts(s.on("log", _magnitude(s, x)), _angle(s, x))


def _power(s: _Splitter, x: Ref, exponent: Any) -> Parts:
    if exponent == 2:
        return s.product(s.parts(x), s.parts(x))
    return _exp(s, s.product(_log(s, x), s.parts(exponent)))


def _conjugate(s: _Splitter, x: Ref) -> Parts:
    real, imaginary = s.tensors(x)
    return Parts(real, s.on("neg", imaginary))


def _reciprocal(s: _Splitter, x: Any) -> Parts:
    real, imaginary = s.parts(x)
    if not isinstance(real, Ref):
        number = 1 / complex(real, imaginary)
        return Parts(number.real, number.imag)
    if imaginary == 0:
        return Parts(s.on("reciprocal", real), 0)
    magnitude = _magnitude(s, x)  # its square could overflow
    return Parts(*(s.on("div", s.on("div", part, other=magnitude), other=magnitude) for part in _conjugate(s, x)))


def _cast(s: _Splitter, x: Ref) -> Parts | Ref:
    if not _is_complex(s.node.outputs[0]):
        return s.emit_node("cast", {"x": s.parts(x).real}, s.node.outputs).ref
    return s.tensors(x if _is_complex(s.specs[x]) else s.on("cast", x))


def _fourier(s: _Splitter, x: Ref, dim: list[int], normalization: int, **options: Any) -> Parts | Ref:
    """Transform one axis after the other. The axis of which only half is kept comes first, or last in the inverse."""
    to_real = s.node.op == "_fft_c2r"
    is_inverse = to_real or options.get("forward") is False
    real, imaginary = s.parts(x)
    shape = list(s.specs[x].shape)
    for axis in dim if to_real else reversed(dim):
        shape[axis] = s.node.outputs[0].shape[axis]
        is_last = axis == dim[-1]
        args = {"x": real, "imaginary": imaginary or None, "dim": axis, "normalization": normalization}
        args |= {"inverse": is_inverse, "half": is_last and options.get("onesided", False)}
        args |= {"real_length": options.get("last_dim_size") if is_last else None}
        node = s.emit_node("dft", args, [Spec(tuple(shape), "float32")] * 2)
        real, imaginary = Ref(node.name, 0), Ref(node.name, 1)
    return real if to_real else Parts(real, imaginary)


_RULES: dict[str, Callable[..., Parts | Ref]] = {
    "real": lambda s, x: s.parts(x).real,
    "imag": lambda s, x: s.parts(x).imaginary,
    "complex": lambda s, real, imag: Parts(s.broadcast(real), s.broadcast(imag)),
    "view_as_real": lambda s, x: s.emit("stack", tensors=list(s.parts(x)), dim=-1),
    "view_as_complex": lambda s, x: Parts(*(s.emit("select", x=x, dim=-1, index=index) for index in (0, 1))),
    "cast": _cast,
    "abs": _magnitude,
    "angle": _angle,
    "polar": _polar,
    "exp": lambda s, x: _exp(s, s.parts(x)),
    "log": _log,
    "pow": _power,
    "square": lambda s, x: _power(s, x, 2),
    "sqrt": lambda s, x: _polar(s, s.on("sqrt", _magnitude(s, x)), s.on("mul", _angle(s, x), other=0.5)),
    "reciprocal": _reciprocal,
    "div": lambda s, x, other, rounding_mode=None: s.product(s.parts(x), _reciprocal(s, other)),
    **dict.fromkeys(("conj", "_conj", "conj_physical", "_conj_physical"), _conjugate),
    **dict.fromkeys(("_fft_r2c", "_fft_c2r", "_fft_c2c"), _fourier),
}
