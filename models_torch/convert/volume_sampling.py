"""The stand-in for `grid_sample` in three dimensions. torch can take apart only the form in two."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional as F


def grid_sample(input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool | None) -> Tensor:
    """Rewrite it as a weighted sum of the gathered neighbours of each point."""
    if input.dim() != 5:
        return F.grid_sample(input, grid, mode, padding_mode, align_corners)
    neighbours = []
    for axis in (2, 3, 4):  # the grid names the last axis first
        place = _place(grid[..., 4 - axis], input.shape[axis], padding_mode, bool(align_corners))
        below = place.floor()
        both = [(below, below + 1 - place), (below + 1, place - below)]
        neighbours.append([(place.round(), torch.ones_like(place))] if mode == "nearest" else both)
    batch = torch.arange(input.shape[0])[:, None, None, None]
    channels_last = input.movedim(1, -1)
    terms = []
    for corner in itertools.product(*neighbours):
        inside = [place.clamp(0, size - 1) for (place, _), size in zip(corner, input.shape[2:], strict=True)]
        depth, height, width = (share * (place == own) for (place, share), own in zip(corner, inside, strict=True))
        terms.append(channels_last[(batch, *(own.long() for own in inside))] * (depth * height * width)[..., None])
    return sum(terms[1:], terms[0]).movedim(-1, 1)


def _place(coordinate: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Return a coordinate from -1 to 1 as a place along an axis of this size."""
    place = (coordinate + 1) / 2 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) / 2
    if padding_mode == "reflection":
        start, span = (0.0, size - 1) if align_corners else (-0.5, size)
        folded = (place - start).abs() % (2 * torch.sym_max(span, 1))
        place = start + torch.minimum(folded, 2 * span - folded)
    return place if padding_mode == "zeros" else place.clamp(0, size - 1)
