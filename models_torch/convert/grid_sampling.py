"""The stand-in for `grid_sample`.

torch can take apart only the form in two dimensions, and then rounds to another nearest pixel than its kernel does.
"""

import functools
import itertools

import torch
from torch import Tensor
from torch.nn import functional as F

_MODES = ("bilinear", "nearest", "bicubic")
_PADDING_MODES = ("zeros", "border", "reflection")


def grid_sample(input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool | None) -> Tensor:
    """Rewrite it as a weighted sum of the gathered neighbours of each point."""
    if input.dim() == 4 and mode != "nearest":
        return F.grid_sample(input, grid, mode, padding_mode, align_corners)
    sizes = input.shape[2:]
    neighbours = []
    for axis, size in enumerate(sizes):
        place = _place(grid[..., -1 - axis], size, padding_mode, bool(align_corners))  # the last axis comes first
        below = place.floor()
        both = [(below, below + 1 - place), (below + 1, place - below)]
        neighbours.append([(place.round(), torch.ones_like(place))] if mode == "nearest" else both)
    batch = torch.arange(input.shape[0]).view(-1, *[1] * len(sizes))
    channels_last = input.movedim(1, -1)
    terms = []
    for corner in itertools.product(*neighbours):
        inside = [place.clamp(0, size - 1) for (place, _), size in zip(corner, sizes, strict=True)]
        shares = [share * (place == own) for (place, share), own in zip(corner, inside, strict=True)]
        weight = functools.reduce(torch.mul, shares)
        terms.append(channels_last[(batch, *(own.long() for own in inside))] * weight[..., None])
    return sum(terms[1:], terms[0]).movedim(-1, 1)


def grid_sampler_2d(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    return grid_sample(input, grid, _MODES[interpolation_mode], _PADDING_MODES[padding_mode], align_corners)


def _place(coordinate: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Return a coordinate from -1 to 1 as a place along an axis of this size."""
    place = (coordinate + 1) / 2 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) / 2
    if padding_mode == "reflection":
        start, span = (0.0, size - 1) if align_corners else (-0.5, size)
        folded = (place - start).abs() % (2 * torch.sym_max(span, 1))
        place = start + torch.minimum(folded, 2 * span - folded)
    return place if padding_mode == "zeros" else place.clamp(0, size - 1)
