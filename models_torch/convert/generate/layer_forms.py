"""The torch forms of layers. Each calls its module, or a function if its weights are shared or computed."""

import math
from typing import Any

from harness.graph.ir import Ref
from models_torch.convert.generate import helpers
from models_torch.convert.generate.modules import (
    call_text,
    convolution_padding,
    convolution_settings,
    kernel_reaches,
    window_sides,
)
from models_torch.convert.generate.writer import NoForm, Writer, form

_AXES = (1, 2, 3)


class _Code(str):
    """An expression, which `call_text` writes as it is."""

    def __repr__(self) -> str:
        return str(self)


def _call(w: Writer, function: str, *positional: Any, **named: tuple[Any, Any]) -> str:
    """Return the call of a function; see `call_text`. References become their expressions."""

    def shown(value: Any) -> Any:
        return _Code(w(value)) if isinstance(value, Ref) else value

    return call_text(function, *map(shown, positional), **{key: (shown(a), b) for key, (a, b) in named.items()})


def _layer(w: Writer, x: Any, function: str, *positional: Any, **named: tuple[Any, Any]) -> str:
    """Return the call of the node's module on `x`, or else of this function on `x` and the other arguments."""
    module = w.attributes.module(w.node)
    return _call(w, module, x) if module else _call(w, function, x, *positional, **named)


form("relu", "relu6", "elu", "selu", "softplus", "silu", "hardsigmoid", "hardswish")(
    lambda w, x: f"F.{w.node.op}({w(x)})"
)
form("log_sigmoid")(lambda w, x: f"F.logsigmoid({w(x)})")
form("leaky_relu")(lambda w, x, negative_slope: _call(w, "F.leaky_relu", x, negative_slope))
form("gelu")(lambda w, x, approximate: _call(w, "F.gelu", x, approximate=(approximate, "none")))
form("dropout", "alpha_dropout", "feature_dropout")(lambda w, x, p, train: _layer(w, x, ""))
form("linear")(lambda w, x, weight, bias: _layer(w, x, "F.linear", weight, bias=(bias, None)))
form("embedding")(lambda w, weight, indices, **_: _layer(w, indices, "F.embedding", weight))


@form("layer_norm")
def layer_norm(w: Writer, x: Ref, normalized_shape: list[Any], weight: Any, bias: Any, eps: float) -> str:
    return _layer(w, x, "F.layer_norm", _Code(w(normalized_shape)), weight, bias, eps)


@form("group_norm")
def group_norm(w: Writer, x: Ref, num_groups: int, weight: Any, bias: Any, eps: float) -> str:
    return _layer(w, x, "F.group_norm", num_groups, weight, bias, eps)


@form("batch_norm")
def batch_norm(w: Writer, x: Ref, frozen: bool, present: Ref | None, **given: Any) -> str:
    if present:
        return f"{w.helper(helpers.norm_masked)}({_own_module(w)}, {w(x)}, {w(present)})"
    training = given["mean"] is None or (not frozen and _Code("self.training"))
    tensors = [given[name] for name in ("mean", "variance", "weight", "bias")]
    return _layer(w, x, "F.batch_norm", *tensors, training, given["momentum"], given["eps"])


def _padded(w: Writer, x: Any, reaches: list[int], value: float = 0.0) -> _Code:
    """Return `x` with the padding of the present convolution or pooling."""
    filling = {"value": (_Code(w(value)) if value else 0.0, 0.0)}
    sides = window_sides(w.node, w.specs, reaches)
    if sides is None:
        return _Code(_call(w, w.helper(helpers.pad_same), x, tuple(reaches), tuple(w.node.args["stride"]), **filling))
    return _Code(_call(w, "F.pad", x, tuple(amount for pair in reversed(sides) for amount in pair), **filling))


@form(*(f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in _AXES))
def convolution(w: Writer, x: Any, weight: Ref, bias: Any, **_: Any) -> str:
    if "transpose" not in w.node.op and convolution_padding(w.node, w.specs) is None:
        x = _padded(w, x, kernel_reaches(w.node, w.specs))
    return _layer(w, x, f"F.{w.node.op}", weight, bias=(bias, None), **convolution_settings(w.node, w.specs))


@form(*(f"{kind}_pool{axes}d" for kind in ("max", "avg") for axes in _AXES))
def pool(w: Writer, x: Ref, kernel_size: list[int], stride: list[int], **_: Any) -> str:
    def pooled(operand: Any, **more: tuple[Any, Any]) -> str:
        return _call(
            w, f"F.{w.node.op}", operand, kernel_size, stride=(stride if stride != kernel_size else 0, 0), **more
        )

    is_max = w.node.op.startswith("max")
    sides = window_sides(w.node, w.specs, kernel_size)
    if sides and all(before == after for before, after in sides):
        padding = [before for before, _ in sides]
        return pooled(x, padding=(padding, 0), count_include_pad=(is_max or not any(padding), True))
    if is_max:
        return pooled(_padded(w, x, kernel_size, -math.inf))
    shares = pooled(_padded(w, _Code(f"torch.ones_like({w(x)}[:1, :1])"), kernel_size))
    return f"{pooled(_padded(w, x, kernel_size))} / {shares}"


@form(*(f"adaptive_{kind}_pool{axes}d" for kind in ("max", "avg") for axes in _AXES))
def adaptive_pool(w: Writer, x: Ref, output_size: list[int]) -> str:
    return _call(w, f"F.{w.node.op}", x, output_size)


@form("resize")
def resize(w: Writer, x: Ref, size: list[int] | None, factors: list[int] | None, mode: str) -> str:
    return _call(w, "F.interpolate", x, size=(size, None), scale_factor=(factors, None), mode=(mode, "nearest"))


@form("scaled_dot_product_attention")
def attention(
    w: Writer, query: Ref, key: Ref, value: Ref, attn_mask: Any, dropout_p: float, is_causal: bool, scale: Any
) -> str:
    rate = _Code(f"{dropout_p} if self.training else 0.0") if dropout_p else 0.0
    settings = {"attn_mask": (attn_mask, None), "dropout_p": (rate, 0.0), "is_causal": (bool(is_causal), False)}
    return _call(w, "F.scaled_dot_product_attention", query, key, value, **settings, scale=(scale, None))


def _own_module(w: Writer) -> str:
    module = w.attributes.module(w.node)
    if module is None:
        raise NoForm("weights that are computed, or shared with a layer of another kind")
    return module


@form("lstm_cell", "gru_cell")
def cell(w: Writer, x: Ref, hx: Any, **weights: Any) -> str:
    return f"{_own_module(w)}({w(x)}, {w(hx)})"


@form("recurrent")
def recurrent(w: Writer, x: Ref, states: list[Ref] | None, weights: list[Any], cell: str, present: Ref | None) -> None:
    node, kinds = w.node, ("hidden", "cell") if cell == "lstm" else ("hidden",)
    arguments = [w(x)] if present is None else [_own_module(w), w(x), w(present)]
    if states:
        by_kind = [[w(state) for state in states[at :: len(kinds)]] for at in range(len(kinds))]
        stacked = [f"{each[0]}[None]" if len(each) == 1 else f"torch.stack([{', '.join(each)}])" for each in by_kind]
        arguments.append(f"({', '.join(stacked)})")
    function = _own_module(w) if present is None else w.helper(helpers.run_masked)
    outputs = w.values[node.ref] = w.block.variable(node.module)
    last = [w.block.variable(f"{node.module}_{kind}", keep=True) for kind in kinds]
    last_states = f"({', '.join(last)})" if cell == "lstm" else last[0]
    w.add(f"{outputs}, {last_states}", f"{function}({', '.join(arguments)})", node.module)
    for at in range(len(node.outputs) - 1):
        direction, kind = divmod(at, len(kinds))
        w.values[Ref(node.name, at + 1)] = f"{last[kind]}[{direction}]"


@form("ctc_loss")
def ctc_loss(w: Writer, x: Ref, targets: Ref, input_lengths: Ref, target_lengths: Ref, blank: int) -> str:
    return _call(
        w, "F.ctc_loss", x, targets, input_lengths, target_lengths, blank=(blank, 0), reduction=("none", "mean")
    )
