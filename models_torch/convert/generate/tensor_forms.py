"""The torch forms of arithmetic, reductions, and the ops that make, reshape and index tensors."""

from collections.abc import Sequence
from typing import Any

from harness.graph.ir import Dim, Ref
from models_torch.convert.generate.writer import NoForm, Writer, form

_FUNCTIONS = (
    *("abs", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "tan", "asin", "acos", "atan", "sinh"),
    *("cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "floor", "ceil", "round", "sign", "sigmoid"),
    *("reciprocal", "isnan", "isinf", "isfinite", "zeros_like"),
)
_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "floor_divide": "//", "remainder": "%", "pow": "**", "matmul": "@"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "logical_and": "&", "logical_or": "|"},
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"},
    **{"bitwise_left_shift": "<<", "bitwise_right_shift": ">>"},
}
_CASTS = {"float32": "float", "float64": "double", "int32": "int", "int64": "long", "bool": "bool"}


def converted(code: str, dtype: str) -> str:
    return f"({code}).{_CASTS[dtype]}()" if dtype in _CASTS else f"({code}).to(torch.{dtype})"


def _not_widened(w: Writer, code: str) -> str:
    """Return the expression in the node's type, for an op that torch computes with 64 bits."""
    dtype = w.node.outputs[0].dtype
    return code if dtype in ("float32", "float64", "int64", "bool") else converted(code, dtype)


def _options(w: Writer, default: str = "float32") -> str:
    """Return the arguments that give a new tensor the node's type, and the model's device."""
    dtype = w.node.outputs[0].dtype
    return f"device={w.device}" if dtype == default else f"dtype=torch.{dtype}, device={w.device}"


def _axes(dims: Sequence[int]) -> str:
    return repr(dims[0] if len(dims) == 1 else tuple(dims))


def _along(w: Writer, x: Ref, dim: int, entry: str) -> str:
    """Return `x` indexed along one axis."""
    dim %= w.rank(x)
    return f"{w(x)}[..., {entry}]" if dim == w.rank(x) - 1 > 1 else f"{w(x)}[{':, ' * dim}{entry}]"


form(*_FUNCTIONS)(lambda w, x: f"torch.{w.node.op}({w.tensor(x)})")
form("atan2", "fmod", "hypot")(lambda w, x, other: f"torch.{w.node.op}({w.tensor(x)}, {w.tensor(other)})")
form("neg")(lambda w, x: f"-{w(x)}")
form("logical_not", "bitwise_not")(lambda w, x: f"~{w(x)}")
form("square", "detach", "item", "nonzero")(lambda w, x: f"{w(x)}.{w.node.op}()")
form("cast")(lambda w, x: converted(w.tensor(x), w.node.outputs[0].dtype))
form("scalar_tensor")(lambda w, s: f"torch.tensor({w(s)}, {_options(w, '')})")
form("expand")(lambda w, x, size: f"{w(x)}.expand({', '.join(_kept_or_new(w, x, size))})")
form("repeat")(lambda w, x, repeats: f"{w(x)}.repeat{w(repeats)}")
form("repeat_interleave")(lambda w, x, repeats, dim: f"{w(x)}.repeat_interleave({w(repeats)}, dim={dim})")
form("flip")(lambda w, x, dims: f"{w(x)}.flip({', '.join(map(str, dims))})")
form("roll")(lambda w, x, shifts, dims: f"{w(x)}.roll({_axes(shifts)}, dims={_axes(dims)})")
form("tril", "triu")(lambda w, x, diagonal: f"{w(x)}.{w.node.op}({diagonal or ''})")
form("diagonal")(lambda w, x, offset, dim1, dim2: f"{w(x)}.diagonal({offset}, {dim1}, {dim2})")
form("unfold")(lambda w, x, dimension, size, step: f"{w(x)}.unfold({dimension}, {size}, {step})")
form("select", "index_select")(lambda w, x, dim, index: _along(w, x, dim, w(index)))
form("index")(lambda w, x, indices: f"{w(x)}[{', '.join(_index(w, each) for each in indices)}]")
form("gather")(lambda w, x, dim, index: f"{w(x)}.gather({dim}, {w(index)})")
form("select_scatter")(lambda w, x, src, dim, index: f"{w(x)}.select_scatter({w(src)}, {dim}, {w(index)})")
form("argmax", "argmin")(lambda w, x, dim, keepdim: f"{w(x)}.{w.node.op}({dim})")
form("cumsum", "cumprod")(lambda w, x, dim: _not_widened(w, f"{w(x)}.{w.node.op}({dim})"))
form("sort")(lambda w, x, dim, descending, stable: f"{w(x)}.sort(dim={dim}, descending={descending}, stable={stable})")
form("softmax", "log_softmax")(lambda w, x, dim: f"{w(x)}.{w.node.op}({-1 if dim == w.rank(x) - 1 else dim})")


def _kept_or_new(w: Writer, x: Ref, size: Sequence[Any]) -> list[str]:
    before = ("",) * (len(size) - w.rank(x)) + w.specs[x].shape
    shape = w.node.outputs[0].shape
    return ["-1" if old == new else w(given) for old, new, given in zip(before, shape, size, strict=True)]


def _index(w: Writer, index: Ref | None) -> str:
    if index is None:
        return ":"
    return w(index) if w.specs[index].dtype in ("int32", "int64") else converted(w(index), "int64")


@form(*_OPERATORS)
def operator(w: Writer, x: Any, **second: Any) -> str:
    (other,) = second.values()
    if w.node.op == "add" and not isinstance(other, Ref) and other < 0:
        return f"{w(x)} - {w(-other)}"
    return f"{w(x)} {_OPERATORS[w.node.op]} {w(other)}"


@form("div")
def divide(w: Writer, x: Any, other: Any, rounding_mode: str | None = None) -> str:
    if rounding_mode:
        return f"torch.div({w.tensor(x)}, {w(other)}, rounding_mode={rounding_mode!r})"
    return f"{w(x)} / {w(other)}"


@form("maximum", "minimum")
def extreme(w: Writer, x: Any, other: Any) -> str:
    if w.is_number(x):
        x, other = other, x
    if w.is_number(x):
        return f"{w.node.op[:3]}({w(x)}, {w(other)})"
    if w.is_number(other):
        return f"{w(x)}.clamp({'min' if w.node.op == 'maximum' else 'max'}={w(other)})"
    return f"torch.{w.node.op}({w(x)}, {w(other)})"


@form("where")
def where(w: Writer, condition: Ref, x: Any, other: Any) -> str:
    code = f"torch.where({w(condition)}, {w(x)}, {w(other)})"
    return _not_widened(w, code) if w.is_number(x) and w.is_number(other) else code


@form("bucketize")
def bucketize(w: Writer, x: Ref, boundaries: Ref, out_int32: bool, right: bool) -> str:
    return f"torch.bucketize({w(x)}, {w(boundaries)}, out_int32={out_int32}, right={right})"


@form("sum", "mean", "amax", "amin", "any", "all", "prod")
def reduce(w: Writer, x: Ref, dim: list[int], keepdim: bool) -> str:
    keep = ", keepdim=True" if keepdim else ""
    if w.node.op == "prod":  # it takes one axis at a time
        return _not_widened(w, w(x) + "".join(f".prod({axis}{keep})" for axis in sorted(dim, reverse=True)))
    code = f"{w(x)}.{w.node.op}({-1 if dim == [w.rank(x) - 1] else _axes(sorted(dim))}{keep})"
    return _not_widened(w, code) if w.node.op == "sum" else code


@form("sym_size")
def size(w: Writer, x: Ref, dim: int, times: int = 1, over: int = 1, plus: int = 0) -> str:
    steps = [f" * {times}" * (times != 1), f" // {over}" * (over != 1), f" {plus:+}" * (plus != 0)]
    return f"{w(x)}.shape[{dim}]{''.join(steps)}"


@form("full")
def full(w: Writer, size: list[Any], fill_value: Any) -> str:
    if fill_value in (0, 1):
        return f"torch.{'ones' if fill_value else 'zeros'}({', '.join(map(w, size)) or '()'}, {_options(w)})"
    return f"torch.full({w(size)}, {w(fill_value)}, {_options(w)})"


@form("arange")
def arange(w: Writer, start: Any, end: Any, step: int) -> str:
    bounds = [end] if (start, step) == (0, 1) else [start, end] if step == 1 else [start, end, step]
    return f"torch.arange({', '.join(map(w, bounds))}, {_options(w, 'int64')})"


@form("permute")
def permute(w: Writer, x: Ref, dims: list[int]) -> str:
    moved = [axis for axis, dim in enumerate(dims) if axis != dim]
    if x in w.lists and [dim for dim in dims if dim] == sorted(dims)[1:]:
        return f"torch.stack({w.lists[x]}, dim={dims.index(0)})"
    if len(dims) == 2:
        return f"{w(x)}.T"
    if len(moved) == 2:
        return f"{w(x)}.transpose({moved[0]}, {moved[1]})"
    return f"{w(x)}.permute({', '.join(map(str, dims))})"


@form("reshape")
def reshape(w: Writer, x: Ref, shape: list[Any] | None = None) -> str:
    """Return the plainest of the ways to write it, which needs no free size."""
    before, after = w.specs[x].shape, w.node.outputs[0].shape
    if [size for size in before if size != 1] == [size for size in after if size != 1]:
        return _with_other_unit_axes(w(x), before, after)
    start = next(
        axis for axis, sizes in enumerate(zip((*before, 0), (*after, -1), strict=False)) if len(set(sizes)) > 1
    )
    kept = 0
    while kept < min(len(before), len(after)) - start and before[-1 - kept] == after[-1 - kept]:
        kept += 1
    old, new = before[start : len(before) - kept], after[start : len(after) - kept]
    sizes = [-1 if isinstance(size, str) else size for size in new]
    if len(new) == 1 and len(old) > 1:
        return f"{w(x)}.flatten({start}, {start + len(old) - 1})" if kept else f"{w(x)}.flatten({start or ''})"
    if len(old) == 1 and sizes.count(-1) <= 1 and new:
        return f"{w(x)}.unflatten({start}, {tuple(sizes)})"
    whole = [-1 if isinstance(size, str) else size for size in after]
    if whole.count(-1) > 1 and shape is None:
        raise NoForm("several free sizes")
    return f"{w(x)}.reshape({', '.join(map(w, shape or whole)) or '()'})"


def _with_other_unit_axes(x: str, before: Sequence[Dim], after: Sequence[Dim]) -> str:
    """Return `x` indexed so that it loses and gains axes of size 1."""
    entries = []
    old, new = list(before), list(after)
    while old or new:
        if old and new and old[0] == new[0]:
            entries.append(":")
            old, new = old[1:], new[1:]
        elif old and old[0] == 1:
            entries.append("0")
            old = old[1:]
        else:
            entries.append("None")
            new = new[1:]
    while entries and entries[-1] == ":":
        entries.pop()
    return f"{x}[{', '.join(entries)}]" if entries else x


@form("slice")
def slice_(w: Writer, x: Ref, dim: int, start: Any, end: Any, step: int) -> str:
    bounds = f"{w(start) if start else ''}:{'' if end is None else w(end)}"
    return _along(w, x, dim, bounds if step == 1 else f"{bounds}:{step}")


@form("cat", "stack")
def join(w: Writer, tensors: list[Ref], dim: int) -> str:
    if w.node.op == "cat" and len(tensors) == 1:
        return w(tensors[0])
    axis = f", dim={-1 if dim == len(w.node.outputs[0].shape) - 1 else dim}" if dim else ""
    return f"torch.{w.node.op}([{', '.join(map(w, tensors))}]{axis})"


@form("pad")
def pad(w: Writer, x: Ref, pad: list[Any], mode: str, value: Any) -> str:
    return f"F.pad({w(x)}, {w(pad)}, value={w(value)})" if value else f"F.pad({w(x)}, {w(pad)})"


@form("index_put")
def index_put(w: Writer, x: Ref, indices: list[Ref], values: Ref, accumulate: bool) -> str:
    places = ", ".join(_index(w, each) for each in indices)
    return f"{w(x)}.index_put(({places},), {w(values)}{', accumulate=True' if accumulate else ''})"


@form("dft")
def fourier(
    w: Writer, x: Ref, imaginary: Any, dim: int, normalization: int, inverse: bool, half: bool, real_length: Any
) -> str:
    """Return the real and the imaginary part. The graph holds a complex tensor as these two."""
    signal = f"torch.complex({w(x)}, {w(imaginary)})" if imaginary else w(x)
    if real_length:
        return f"torch.fft.irfft({signal}, {w(real_length)}, dim={dim}), None"
    function = "rfft" if half else "ifft" if inverse else "fft"
    return f"torch.view_as_real(torch.fft.{function}({signal}, dim={dim})).unbind(-1)"
