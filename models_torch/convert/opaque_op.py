"""A custom op that carries any node of the graph through torch.export, which cannot look into it.

The op is only ever traced, never run, so it needs only the shapes of its results.
"""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from harness.graph.ir import Ref
from models_torch import compat

UNKNOWN_SIZE = -1
"""In a shape: a size that follows from no other."""

torch.library.define("twinbench::stand_in", "(Tensor[] tensors, str call, SymInt[] sizes, int[] ranks) -> Tensor[]")


@torch.library.register_fake("twinbench::stand_in")
def _empty_results(tensors: list[Tensor], call: str, sizes: list[int], ranks: list[int]) -> list[Tensor]:
    """Return a tensor of each rank. `sizes` holds their shapes end to end."""
    unknown_size = torch.library.get_ctx().new_dynamic_size
    remaining = (unknown_size() if compat.is_known_true(size == UNKNOWN_SIZE) else size for size in sizes)
    dtypes = [getattr(torch, name) for name in json.loads(call)[2]] or [tensors[0].dtype] * len(ranks)
    shapes = [[next(remaining) for _ in range(rank)] for rank in ranks]
    return [tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]


def stand_in(
    op: str, shapes: Sequence[Sequence[int]], dtypes: Sequence[torch.dtype] = (), /, **arguments: Any
) -> list[Tensor]:
    """Trace one node with this op and these arguments, and return its outputs, which have these shapes.

    Without `dtypes`, they have the type of the first tensor among the arguments.
    """
    tensors: list[Tensor] = []

    def numbered(tensor: Tensor) -> dict[str, int]:
        tensors.append(tensor)
        return {"tensor": len(tensors) - 1}

    type_names = [str(dtype).removeprefix("torch.") for dtype in dtypes]
    call = json.dumps([op, compat.map_tensors(numbered, arguments), type_names])
    sizes = [size for shape in shapes for size in shape]
    return list(torch.ops.twinbench.stand_in(tensors, call, sizes, [len(shape) for shape in shapes]))


def decode_stand_in(tensors: Sequence[Ref], call: str) -> tuple[str, dict[str, Any]]:
    """Return the op and arguments that `stand_in` was given, from the first two arguments of the custom op."""
    op, arguments, _ = json.loads(call, object_hook=lambda item: tensors[item["tensor"]] if "tensor" in item else item)
    return op, arguments


def dropout_node(x: Tensor, rate: float, op: str, one_axis: bool = False) -> Tensor:
    """Trace a dropout that keeps its rate, or nothing at a rate of 0. `one_axis` is for `dropout1d`."""
    if one_axis and x.dim() == 2:  # it has no batch axis
        return dropout_node(x[None], rate, op)[0]
    return stand_in(op, [x.shape], x=x, p=rate)[0] if rate else x


def any_computed(weights: Sequence[Tensor]) -> bool:
    """Return whether any weight is computed, as by weight norm, and so is no parameter that a layer could hold."""
    return not all(isinstance(weight, nn.Parameter) for weight in weights)
