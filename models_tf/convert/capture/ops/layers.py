"""The translations of the stand-ins for dropout, norms and recurrent layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.model.layouts import gru_weight
from models_tf.convert.capture import aten
from models_tf.convert.capture.emitter import Emitter, Operand, Value
from models_tf.convert.capture.op_table import translates


@translates("dropout")
def dropout(e: Emitter, x: Operand, rate: float, noise_shape: Sequence[int | None] | None) -> Operand:
    if not rate:
        return x
    noise = (1,) * (x.ndim - len(noise_shape)) + tuple(noise_shape) if noise_shape else (None,) * x.ndim
    shared = [axis for axis in range(x.ndim) if noise[axis] == 1 and x.shape[axis] != 1]
    if not shared:
        return e.like("dropout", x, p=rate, train=True)
    own = [axis for axis in range(x.ndim) if axis not in shared]
    if len(own) == 2 and own[0] == 0 and x.ndim <= 5:
        dropped = e.like("feature_dropout", aten.move_axis(e, x, own[1], 1), p=rate, train=True)
        return aten.move_axis(e, dropped, 1, own[1])
    ones = e.full([1 if axis in shared else length for axis, length in enumerate(x.shape)], 1.0, "float32")
    return aten.binary(e, "mul", x, e.like("dropout", ones, p=rate, train=True))


@translates("alpha_dropout")
def alpha_dropout(e: Emitter, x: Operand, rate: float, noise_shape: Any) -> Operand:
    return e.like("alpha_dropout", x, p=rate, train=True) if rate else x


@translates("batch_norm")
def batch_norm(
    e: Emitter, x: Operand, axis: int, mean: Value, variance: Value, momentum: float, epsilon: float, **more: Any
) -> Operand:
    for statistic in (mean, variance):  # the graph holds these as constants, as it does torch's buffers
        e.make_constant(statistic)
    settings = {"momentum": round(1 - momentum, 12) or 1e-12, "eps": epsilon}  # the graph takes 0 for a plain average
    y = e.like("batch_norm", aten.move_axis(e, x, axis, 1), mean=mean, variance=variance, **settings, **more)
    return aten.move_axis(e, y, 1, axis)


@translates("FusedBatchNormV3")
def fused_batch_norm(e: Emitter, op: Any, x: Operand, weight: Operand, bias: Operand, *statistics: Operand) -> Any:
    axis = -1 if op.get_attr("data_format").endswith(b"C") else 1
    mean, variance = (None, None) if op.get_attr("is_training") else statistics
    settings = {"mean": mean, "variance": variance, "momentum": 0.1, "eps": op.get_attr("epsilon"), "frozen": True}
    y = e.like("batch_norm", aten.move_axis(e, x, axis, 1), weight=weight, bias=bias, present=None, **settings)
    return aten.move_axis(e, y, 1, axis)


@translates("layer_norm")
def layer_norm(e: Emitter, x: Operand, axis: Any, epsilon: float, **weights: Any) -> Operand:
    axes = sorted(each % x.ndim for each in np.ravel(axis).tolist())
    order = [*(other for other in range(x.ndim) if other not in axes), *axes]
    shape = [x.shape[each] for each in axes]
    y = e.like("layer_norm", aten.permute(e, x, order), normalized_shape=shape, eps=epsilon, **weights)
    return aten.permute(e, y, np.argsort(order).tolist())


@translates("group_norm")
def group_norm(e: Emitter, x: Operand, axis: int, groups: int, epsilon: float, **weights: Any) -> Operand:
    y = e.like("group_norm", aten.move_axis(e, x, axis, 1), num_groups=groups, eps=epsilon, **weights)
    return aten.move_axis(e, y, 1, axis)


def _torch_weights(e: Emitter, cell: str, weights: Sequence[Operand]) -> list[Operand]:
    """Return a cell's kernels and biases as torch has them. Keras's LSTM and plain cell have only one bias."""
    found = [aten.permute(e, kernel, [1, 0]) for kernel in weights[:2]]
    for bias in weights[2:]:
        found += [aten.select(e, bias, 0, row) for row in (0, 1)] if bias.ndim == 2 else [bias]
    if cell != "gru":
        return found
    gates: Any = found[0].shape[0]
    rows = gru_weight(np.arange(gates))  # it swaps two gates, so it is its own inverse
    return [e.view("index_select", each, each.shape, lambda a: a[rows], dim=0, index=rows) for each in found]


@translates("cell")
def cell_step(e: Emitter, x: Operand, states: list[Operand], weights: list[Operand], cell: str) -> list[Value]:
    named = dict.fromkeys(("w_ih", "w_hh", "b_ih", "b_hh"))
    named |= zip(named, _torch_weights(e, cell, weights), strict=False)
    outputs = [((x.shape[0], state.shape[1]), "float32") for state in states]
    return e.emit_all(f"{cell}_cell", outputs, x=x, hx=states if cell == "lstm" else states[0], **named)


@translates("recurrent")
def recurrent(
    e: Emitter,
    x: Operand,
    states: list[Operand] | None,
    weights: list[list[Operand]],
    cell: str,
    mask: Operand | None,
    rate: float,
    zero_if_masked: bool,
) -> list[Operand]:
    """Return the outputs at all frames, the last output, and the last states.

    At a masked frame, Keras repeats its last output or gives zeros. Before any other frame, that last output is zeros.
    """
    if states and all(e.tensor(state).filling == 0 for state in states):
        states = None
    x = dropout(e, x, rate, (None, 1, None))
    present = None if mask is None else aten.reshape(e, aten.cast(e, mask, "bool"), x.shape[:2])
    units, directions = weights[0][1].shape[0], len(weights)
    state_count = directions * (2 if cell == "lstm" else 1)
    shapes = [(*x.shape[:2], directions * units), *[(x.shape[0], units)] * state_count]
    arguments = {"states": states, "weights": [_torch_weights(e, cell, each) for each in weights], "present": present}
    results = e.emit_all("recurrent", [(shape, "float32") for shape in shapes], x=x, cell=cell, **arguments)
    outputs: Operand = results[0]
    last = aten.cat(e, results[1 :: state_count // directions], 1)
    if present is not None and (zero_if_masked or states):
        shown = present
        if not zero_if_masked:
            shown = aten.binary(e, "gt", e.like("cumsum", aten.cast(e, present, "int32"), dim=1), 0)
        outputs = aten.where(e, aten.unsqueeze(e, shown, 2), outputs, 0.0)
        last = aten.where(e, aten.unsqueeze(e, aten.select(e, shown, 1, -1), 1), last, 0.0)
    return [outputs, last, *results[1:]]
