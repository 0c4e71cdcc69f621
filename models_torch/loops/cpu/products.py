"""The kernels' matrix products, emitted as LLVM code for their fixed sizes so that a tile of sums stays in registers.

Places on the tape count whole vectors.
"""

from collections.abc import Iterator
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from models_torch.loops.cpu.lanes import FLOAT, LANES, VECTOR, floats_of, repeated

SUM_LANES = LANES if llvmlite.binding.get_host_cpu_features().get("avx512f") else LANES // 2
"""The lanes of one of the CPU's registers, in which each weight's gradient is summed."""
# With AVX2, each of these tiles takes 12 of the 16 registers.
_MOST_OUTPUTS = 6
_MOST_ROWS, _MOST_COLUMNS = 4, 3
_INDEX = ir.IntType(64)


def _tiles(builder: Any, count: int, most: int) -> Iterator[tuple[Any, int]]:
    """Emit loops over `count` things in tiles of nearly one size. Inside each, yield its tile's start and size."""
    number = -(-count // most)
    small, larger = divmod(count, number)
    for first, size, times in ((0, small + 1, larger), (larger * (small + 1), small, number - larger)):
        if times:
            with cgutils.for_range(builder, _INDEX(times)) as loop:
                yield builder.add(_INDEX(first), builder.mul(loop.index, _INDEX(size))), size


def _moved(builder: Any, floats: Any, index: Any, stride: int) -> Any:
    return builder.gep(floats, [builder.mul(_INDEX(index) if isinstance(index, int) else index, _INDEX(stride))])


def _load(builder: Any, floats: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(floats, kind.as_pointer()), align=4, typ=kind)


def _store(builder: Any, floats: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(floats, vector.type.as_pointer()), align=4)


def _multiply_add(builder: Any, a: Any, b: Any, total: Any) -> None:
    product = builder.fmul(a, b, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def _zeroed(builder: Any, kind: Any) -> Any:
    total = cgutils.alloca_once(builder, kind)
    builder.store(kind(None), total)
    return total


@intrinsic(prefer_literal=True)
def product(
    typing: Any,
    tape: Any,
    source: Any,
    target: Any,
    weights: Any,
    at: Any,
    outputs: Any,
    inputs: Any,
    down: Any,
    across: Any,
) -> Any:
    """Multiply `inputs` vectors from `source` on by a matrix, and write `outputs` vectors from `target` on.

    The matrix starts at `weights[at]`. Its next output is `down` further, and its next input `across`.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = floats_of(context, builder, tape, values[0])
        matrix = builder.gep(floats_of(context, builder, weights, values[3]), [values[4]])
        for first, size in _tiles(builder, outputs.literal_value, _MOST_OUTPUTS):
            totals = [_zeroed(builder, VECTOR) for _ in range(size)]
            with cgutils.for_range(builder, _INDEX(inputs.literal_value)) as loop:
                x = _load(builder, _moved(builder, start, builder.add(values[1], loop.index), LANES), VECTOR)
                column = _moved(
                    builder, _moved(builder, matrix, first, down.literal_value), loop.index, across.literal_value
                )
                for row, total in enumerate(totals):
                    weight = builder.load(_moved(builder, column, row, down.literal_value), typ=FLOAT)
                    _multiply_add(builder, x, repeated(builder, weight), total)
            written = _moved(builder, start, builder.add(values[2], first), LANES)
            for row, total in enumerate(totals):
                _store(builder, _moved(builder, written, row, LANES), builder.load(total))

    index = types.int64
    return types.void(tape, index, index, weights, index, outputs, inputs, down, across), generate


@intrinsic(prefer_literal=True)
def add_outer_products(
    typing: Any, tape: Any, left: Any, right: Any, frames: Any, sums: Any, at: Any, rows: Any, columns: Any, slot: Any
) -> Any:
    """Add the outer products of `rows` vectors from `left` on and `columns` from `right` on to `sums`, from `at` on.

    It does so for `frames` slots of the tape, each `slot` further. Each sum has `SUM_LANES` lanes.
    """
    part = ir.VectorType(FLOAT, SUM_LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = floats_of(context, builder, tape, values[0])
        matrix = builder.gep(floats_of(context, builder, sums, values[4]), [values[5]])
        width = columns.literal_value
        for top, height in _tiles(builder, rows.literal_value, _MOST_ROWS):
            for first, size in _tiles(builder, width, _MOST_COLUMNS):
                totals = [[_zeroed(builder, part) for _ in range(size)] for _ in range(height)]
                with cgutils.for_range(builder, values[3]) as loop:
                    frame = _moved(builder, start, loop.index, slot.literal_value * LANES)
                    for lane in range(0, LANES, SUM_LANES):
                        lanes = _moved(builder, frame, lane, 1)
                        down = _moved(builder, lanes, builder.add(values[1], top), LANES)
                        across = _moved(builder, lanes, builder.add(values[2], first), LANES)
                        factors = [_load(builder, _moved(builder, across, each, LANES), part) for each in range(size)]
                        for row, row_totals in enumerate(totals):
                            x = _load(builder, _moved(builder, down, row, LANES), part)
                            for factor, total in zip(factors, row_totals, strict=True):
                                _multiply_add(builder, x, factor, total)
                corner = _moved(builder, _moved(builder, matrix, top, width * SUM_LANES), first, SUM_LANES)
                for row, row_totals in enumerate(totals):
                    for column, total in enumerate(row_totals):
                        place = _moved(builder, corner, row * width + column, SUM_LANES)
                        _store(builder, place, builder.fadd(_load(builder, place, part), builder.load(total)))

    index = types.int64
    return types.void(tape, index, index, index, sums, index, rows, columns, slot), generate
