"""The torch module that each kind of layer becomes, and which of its tensors hold the node's weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.graph.ir import Node, Ref, Spec
from harness.graph.same_padding import same_padding

Specs = dict[Ref, Spec]
_RECURRENT = {"lstm": "LSTM", "gru": "GRU", "tanh": "RNN", "relu": "RNN"}
_CELL_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


@dataclass(frozen=True)
class Module:
    constructor: str
    weights: dict[str, Ref] = field(default_factory=dict)
    """By the name of its tensor."""
    absent: dict[str, int] = field(default_factory=dict)
    """The tensors that the node lacks, each with the number at which it is held."""
    stays_in_inference: bool = False

    @property
    def key(self) -> str:
        """Equal for the calls of one layer."""
        return repr(self)


def call_text(function: str, *positional: Any, **named: tuple[Any, Any]) -> str:
    """Return the source of a call. Each named argument comes with its default, and is left out if it has that."""
    given = [
        f"{name}={_setting(value)}" for name, (value, default) in named.items() if _setting(value) != repr(default)
    ]
    return f"{function}({', '.join([*map(_setting, positional), *given])})"


def _setting(value: Any) -> str:
    """Return a setting as it is typed. One that is the same for all axes is one number."""
    if isinstance(value, list):
        return repr(value[0] if len(set(value)) == 1 else tuple(value))
    return repr(value)


def window_sides(node: Node, specs: Specs, reaches: Sequence[int]) -> list[tuple[int, int]] | None:
    """Return the padding before and after each axis of a convolution or pooling, or None if a free size decides it."""
    if node.args["padding"] != "same":
        return [(0, 0)] * len(reaches)
    sides = []
    for length, reach, stride in zip(specs[node.args["x"]].shape[2:], reaches, node.args["stride"], strict=True):
        if isinstance(length, str) and stride > 1 and reach > 1:
            return None
        sides.append(same_padding(1 if isinstance(length, str) else length, reach, stride))
    return sides


def kernel_reaches(node: Node, specs: Specs) -> list[int]:
    taps = specs[node.args["weight"]].shape[2:]
    return [(int(size) - 1) * gap + 1 for size, gap in zip(taps, node.args["dilation"], strict=True)]


def convolution_padding(node: Node, specs: Specs) -> list[int] | str | None:
    """Return torch's own `padding` for a convolution, or None if its input must be padded first."""
    sides = window_sides(node, specs, kernel_reaches(node, specs))
    if sides and all(before == after for before, after in sides):
        return [before for before, _ in sides]
    return "same" if max(node.args["stride"]) == 1 else None


def convolution_settings(node: Node, specs: Specs) -> dict[str, tuple[Any, Any]]:
    args = node.args
    settings = {"stride": (args["stride"], 1), "dilation": (args["dilation"], 1), "groups": (args["groups"], 1)}
    if "transpose" in node.op:
        return settings | {"padding": (args["padding"], 0), "output_padding": (args["output_padding"], 0)}
    return settings | {"padding": (convolution_padding(node, specs) or 0, 0)}


def _given(node: Node, *names: str) -> dict[str, Ref]:
    return {name: node.args[name] for name in names if node.args[name]}


def _linear(node: Node, specs: Specs) -> Module:
    outputs, inputs = specs[node.args["weight"]].shape
    constructor = call_text("nn.Linear", inputs, outputs, bias=(bool(node.args["bias"]), True))
    return Module(constructor, _given(node, "weight", "bias"))


def _embedding(node: Node, specs: Specs) -> Module:
    return Module(call_text("nn.Embedding", *specs[node.args["weight"]].shape), _given(node, "weight"))


def _convolution(node: Node, specs: Specs) -> Module:
    taps = list(specs[node.args["weight"]].shape[2:])
    name = f"nn.Conv{'Transpose' if 'transpose' in node.op else ''}{len(taps)}d"
    channels = specs[node.args["x"]].shape[1], node.outputs[0].shape[1]
    settings = convolution_settings(node, specs)
    constructor = call_text(name, *channels, taps, **settings, bias=(bool(node.args["bias"]), True))
    return Module(constructor, _given(node, "weight", "bias"))


def _absent_scales(node: Node) -> dict[str, int]:
    """Return what a norm lacks of its weight and bias, if it has only one of them."""
    absent = {name: filling for name, filling in (("weight", 1), ("bias", 0)) if not node.args[name]}
    return absent if len(absent) == 1 else {}


def _batch_norm(node: Node, specs: Specs) -> Module | None:
    args, shape = node.args, node.outputs[0].shape
    if not args["mean"] or len(shape) > 5:
        return None
    weights = _given(node, "weight", "bias")
    settings = {"eps": (args["eps"], 1e-5), "momentum": (args["momentum"], 0.1), "affine": (bool(weights), True)}
    constructor = call_text(f"nn.BatchNorm{max(len(shape) - 2, 1)}d", shape[1], **settings)
    statistics = {"running_mean": args["mean"], "running_var": args["variance"]}
    return Module(constructor, weights | statistics, _absent_scales(node), args["frozen"])


def _layer_norm(node: Node, specs: Specs) -> Module | None:
    weights, shape = _given(node, "weight", "bias"), node.args["normalized_shape"]
    if any(isinstance(size, Ref) for size in shape):
        return None
    settings = {"eps": (node.args["eps"], 1e-5), "elementwise_affine": (bool(weights), True)}
    sizes = shape[0] if len(shape) == 1 else tuple(shape)
    return Module(call_text("nn.LayerNorm", sizes, **settings), weights, _absent_scales(node))


def _group_norm(node: Node, specs: Specs) -> Module:
    weights = _given(node, "weight", "bias")
    settings = {"eps": (node.args["eps"], 1e-5), "affine": (bool(weights), True)}
    constructor = call_text("nn.GroupNorm", node.args["num_groups"], node.outputs[0].shape[1], **settings)
    return Module(constructor, weights, _absent_scales(node))


def _recurrent_module(name: str, directions: dict[str, list[Ref]], specs: Specs, **settings: Any) -> Module:
    """Return a layer or cell. `directions` has each one's weights by their suffix.

    Where Keras has one bias, torch's second is held at zero: training both would move their sum twice as far.
    """
    first = next(iter(directions.values()))
    sizes = specs[first[0]].shape[1], specs[first[1]].shape[1]
    weights: dict[str, Ref] = {}
    for suffix, own in directions.items():
        weights |= {role + suffix: ref for role, ref in zip(_CELL_WEIGHTS, own, strict=False)}
    absent = {f"bias_hh{suffix}": 0 for suffix in directions if len(first) == 3}
    return Module(call_text(name, *sizes, bias=(len(first) > 2, True), **settings), weights, absent)


def _recurrent(node: Node, specs: Specs) -> Module:
    cell, weights = node.args["cell"], node.args["weights"]
    return _recurrent_module(
        f"nn.{_RECURRENT[cell]}",
        dict(zip(("_l0", "_l0_reverse"), weights, strict=False)),
        specs,
        nonlinearity=(cell if cell == "relu" else "tanh", "tanh"),
        batch_first=(True, False),
        bidirectional=(len(weights) == 2, False),
    )


def _cell(node: Node, specs: Specs) -> Module:
    weights = list(_given(node, "w_ih", "w_hh", "b_ih", "b_hh").values())
    return _recurrent_module(f"nn.{_RECURRENT[node.op.removesuffix('_cell')]}Cell", {"": weights}, specs)


def _dropout(node: Node, specs: Specs) -> Module:
    by_channel = f"Dropout{len(node.outputs[0].shape) - 2}d"
    name = {"dropout": "Dropout", "alpha_dropout": "AlphaDropout", "feature_dropout": by_channel}[node.op]
    return Module(call_text(f"nn.{name}", node.args["p"]))


MODULES: dict[str, Callable[[Node, Specs], Module | None]] = {
    **{"linear": _linear, "embedding": _embedding, "recurrent": _recurrent, "lstm_cell": _cell, "gru_cell": _cell},
    **{"batch_norm": _batch_norm, "layer_norm": _layer_norm, "group_norm": _group_norm},
    **{f"conv{kind}{axes}d": _convolution for kind in ("", "_transpose") for axes in (1, 2, 3)},
    **dict.fromkeys(("dropout", "alpha_dropout", "feature_dropout"), _dropout),
}
"""By op: what returns the node's module, or None if this node can only be a call of a function."""
