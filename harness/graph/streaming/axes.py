"""Where an op that treats each frame alone puts the axis of time, and which ops mix frames instead."""

import math
from collections.abc import Sequence
from typing import Any

from harness.graph.ir import Node
from harness.graph.streaming.timeline import NotCausal

TRANSPOSES = ("permute", "transpose", "t", "mT", "swapaxes", "numpy_T")
_PRODUCTS = ("matmul", "mm", "bmm", "mv", "dot", "addmm", "linear")
_WHOLE_TENSOR = ("sum", "mean", "prod", "any", "all", "amax", "amin", "argmax", "argmin", "var", "std", "median")
_ADDING_AXES = ("embedding", "one_hot", "unfold", "diagonal")
_BY_ITS_BATCH = ("attention", "group_norm", "ctc_loss", "masked_select", "masked_scatter", "nonzero", "item")
_ALL_FRAMES = "takes all frames at once"


def result_axis(node: Node, argument: str, axis: int, rank: int, output: int) -> int:
    """Return the axis of an output along which lie the frames that an argument of this rank has along `axis`."""
    result_rank = len(node.outputs[output].shape)
    if node.op in TRANSPOSES:
        return _order(node, rank).index(axis)
    if node.op == "stack":
        return axis + 1 if node.args["dim"] % result_rank <= axis else axis
    if node.op in _PRODUCTS:
        return _in_product(node, argument, axis, rank, result_rank)
    if axis in _mixed_axes(node, rank):
        raise NotCausal(node, "attends to other frames" if "attention" in node.op else _ALL_FRAMES)
    if node.op in _ADDING_AXES or (node.op == "index" and argument == "indices" and len(node.args["indices"]) == 1):
        return axis
    if result_rank < rank and (reduced := _named_axes(node, rank)):
        return axis - sum(each < axis for each in reduced)
    return axis + result_rank - rank


def _order(node: Node, rank: int) -> list[int]:
    if node.op == "permute":
        return [axis % rank for axis in node.args["dims"]]
    order = list(range(rank))
    if node.op == "numpy_T" or rank < 2:
        return order[::-1]
    first, second = [value for key, value in node.args.items() if key != "x"] or (-2, -1)
    order[first], order[second] = order[second], order[first]
    return order


def _in_product(node: Node, argument: str, axis: int, rank: int, result_rank: int) -> int:
    is_left = argument == ("mat1" if node.op == "addmm" else "x")
    is_added = argument == "bias" or (node.op == "addmm" and argument == "x")
    summed = rank - 1 if is_left or node.op == "linear" else max(0, rank - 2)
    if axis == summed and not is_added:
        raise NotCausal(node, _ALL_FRAMES)
    return axis if is_left and result_rank < rank else axis + result_rank - rank


def _named_axes(node: Node, rank: int) -> list[int]:
    named: Any = next((node.args[key] for key in ("dim", "dims", "dimension") if node.args.get(key) is not None), [])
    return [axis % rank for axis in ([named] if isinstance(named, int) else named)]


def _mixed_axes(node: Node, rank: int) -> Sequence[int]:
    if node.op in ("layer_norm", "rms_norm"):
        return range(rank - len(node.args["normalized_shape"]), rank)
    if node.op == "batch_norm":
        return range(rank) if node.args["mean"] is None else [1]
    if node.op in _BY_ITS_BATCH:
        return range(1, rank)
    if node.op in ("scaled_dot_product_attention", "triu", "tril"):
        return range(rank - 2, rank)
    if "pool" in node.op or "conv" in node.op or node.op == "resize":
        return [1] if "conv" in node.op else range(2, rank)
    if node.op in ("tile", "repeat", "expand"):
        return []  # their `dims` are counts
    is_whole = node.op in (*_WHOLE_TENSOR, "roll") or (node.op in ("max", "min") and "other" not in node.args)
    return _named_axes(node, rank) or (range(rank) if is_whole else [])


def reshaped_axis(node: Node, before: Sequence[Any], axis: int) -> int:
    """Return the axis along which a reshape leaves the frames in order. It may split them, or join them."""
    after: Sequence[Any] = node.outputs[0].shape
    for place, size in enumerate(after):
        if size > 1 and math.prod(after[:place]) == math.prod(before[:axis]):
            return place
    raise NotCausal(node, _ALL_FRAMES)
