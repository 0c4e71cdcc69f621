"""What generated Triton kernels call. A vector is padded to a power of two, and its padding may hold anything."""

import triton
import triton.language as tl

# How many rows of a codebook are compared at once.
SEARCHED = tl.constexpr(32)


@triton.jit
def load(start: tl.tensor, COUNT: tl.constexpr, PADDED: tl.constexpr) -> tl.tensor:
    return tl.load(start + tl.arange(0, PADDED), tl.arange(0, PADDED) < COUNT, 0.0)


@triton.jit
def store(start: tl.tensor, x: tl.tensor, COUNT: tl.constexpr) -> None:
    tl.store(start + tl.arange(0, x.shape[0]), x, tl.arange(0, x.shape[0]) < COUNT)


@triton.jit
def padded_with(x: tl.tensor, COUNT: tl.constexpr, PADDING: tl.constexpr) -> tl.tensor:
    return tl.where(tl.arange(0, x.shape[0]) < COUNT, x, PADDING)


@triton.jit
def load_matrix(
    start: tl.tensor,
    ROWS: tl.constexpr,
    PADDED_ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PADDED_COLUMNS: tl.constexpr,
    AXIS: tl.constexpr,
) -> tl.tensor:
    """Load a matrix, padded with zeros, with its columns along `AXIS`."""
    rows = tl.expand_dims(tl.arange(0, PADDED_ROWS), AXIS)
    columns = tl.expand_dims(tl.arange(0, PADDED_COLUMNS), 1 - AXIS)
    return tl.load(start + rows * COLUMNS + columns, (rows < ROWS) & (columns < COLUMNS), 0.0)


@triton.jit
def product(matrix: tl.tensor, x: tl.tensor, COUNT: tl.constexpr, AXIS: tl.constexpr) -> tl.tensor:
    return tl.sum(matrix * tl.expand_dims(padded_with(x, COUNT, 0.0), 1 - AXIS), AXIS)


@triton.jit
def placed(whole: tl.tensor, x: tl.tensor, START: tl.constexpr, COUNT: tl.constexpr, AT: tl.constexpr) -> tl.tensor:
    """Return `whole` with the `COUNT` values of `x` from `START` on in its places from `AT` on."""
    places = tl.arange(0, whole.shape[0]) - AT
    is_inside = (places >= 0) & (places < COUNT)
    if x.shape[0] > 1:
        x = tl.gather(x, tl.where(is_inside, places + START, 0), 0)
    return tl.where(is_inside, x, whole)


@triton.jit
def nearest(x: tl.tensor, codebook: tl.tensor, SIZE: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    """Return the nearest of the codebook's `SIZE` rows, each of `WIDTH` values."""
    columns = tl.arange(0, x.shape[0])[None, :]
    least, chosen = tl.full((), float("inf"), tl.float32), tl.zeros((), tl.int32)
    for first in range(0, SIZE, SEARCHED):
        rows = first + tl.arange(0, SEARCHED)
        gaps = tl.load(codebook + rows[:, None] * WIDTH + columns, (rows[:, None] < SIZE) & (columns < WIDTH), 0.0)
        gaps = tl.where(columns < WIDTH, gaps - x[None, :], 0.0)
        distances = tl.where(rows < SIZE, tl.sum(gaps * gaps, 1), float("inf"))
        distance = tl.min(distances, 0)
        chosen = tl.where(distance < least, first + tl.argmin(distances, 0).to(tl.int32), chosen)
        least = tl.minimum(distance, least)
    return load(codebook + chosen * WIDTH, WIDTH, x.shape[0])


# Triton has these only in each vendor's library, which its interpreter lacks. Near 0, the plain formulas would cancel.


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    square = x * x
    series = x * (1 + square * (-1 / 3 + square * (2 / 15 - square * (17 / 315))))
    return tl.where(square < 0.04, series, 2 * tl.sigmoid(2 * x) - 1)


@triton.jit
def expm1(x: tl.tensor) -> tl.tensor:
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    return tl.where(x * x < 0.04, series, tl.exp(x) - 1)


@triton.jit
def log1p(x: tl.tensor) -> tl.tensor:
    ratio = x / (2 + x)
    square = ratio * ratio
    return tl.where(x * x < 0.04, 2 * ratio * (1 + square * (1 / 3 + square * (1 / 5 + square / 7))), tl.log(1 + x))


@triton.jit
def round(x: tl.tensor) -> tl.tensor:
    """Return the nearest whole number, or the even one of two."""
    below = tl.floor(x)
    is_even = below == 2 * tl.floor(below / 2)
    return tl.where((x - below < 0.5) | ((x - below == 0.5) & is_even), below, below + 1)
