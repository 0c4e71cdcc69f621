"""One op that torch.export cannot look into, which becomes any node of the neutral graph."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as trees

torch.library.define("twinbench::stand_in", "(Tensor[] tensors, str call, SymInt[] sizes, int[] ranks) -> Tensor[]")


@torch.library.register_fake("twinbench::stand_in")
def _results(tensors: list[Tensor], call: str, sizes: list[int], ranks: list[int]) -> list[Tensor]:
    remaining = iter(sizes)
    return [tensors[0].new_empty([next(remaining) for _ in range(rank)]) for rank in ranks]


def stand_in(op: str, shapes: Sequence[Sequence[int]], **arguments: Any) -> list[Tensor]:
    """A node of the neutral graph with these arguments, whose outputs have these shapes."""
    tensors: list[Tensor] = []

    def numbered(tensor: Tensor) -> dict[str, int]:
        tensors.append(tensor)
        return {"tensor": len(tensors) - 1}

    call = json.dumps([op, trees.tree_map_only(Tensor, numbered, arguments)])
    sizes = [size for shape in shapes for size in shape]
    return list(torch.ops.twinbench.stand_in(tensors, call, sizes, [len(shape) for shape in shapes]))


def dropout_node(x: Tensor, rate: float, op: str, one_axis: bool = False) -> Tensor:
    if one_axis and x.dim() == 2:
        return dropout_node(x[None], rate, op)[0]
    return stand_in(op, [x.shape], x=x, p=rate)[0] if rate else x


def are_computed(weights: Sequence[Tensor]) -> bool:
    """Then no stock layer can hold them."""
    return not all(isinstance(weight, nn.Parameter) for weight in weights)
