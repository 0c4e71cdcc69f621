"""Turning a few columns of `LANES` sequences into as many vectors and back, by shuffles instead of single floats."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from models_torch.loops.cpu.lanes import FLOAT, LANES, VECTOR, floats_of, frame_address

BLOCK = 4
"""The number of columns."""
_PIECE = ir.VectorType(FLOAT, BLOCK)
_INDEX = ir.IntType(64)


def _shuffled(builder: Any, a: Any, b: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(places))(places))


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Return four vectors with each of their 4 x 4 blocks transposed. No value leaves its 128 bits."""

    def in_blocks(a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
        places = [start + at % BLOCK + at // BLOCK * LANES for start in range(0, LANES, BLOCK) for at in pattern]
        return _shuffled(builder, a, b, places)

    low = [in_blocks(rows[at], rows[at + 1], (0, 4, 1, 5)) for at in (0, 2)]
    high = [in_blocks(rows[at], rows[at + 1], (2, 6, 3, 7)) for at in (0, 2)]
    return [in_blocks(a, b, pattern) for a, b in (low, high) for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]


def _addresses(context: Any, builder: Any, signature: Any, values: Any) -> tuple[list[Any], list[Any]]:
    """Emit code for the address of each sequence's columns, and for that of each vector."""
    series, time, first, column, tape, at = values
    pieces = []
    for lane in range(LANES):
        frame = frame_address(context, builder, signature.args[0], series, time, builder.add(first, _INDEX(lane)))
        pieces.append(builder.bitcast(builder.gep(frame, [column]), _PIECE.as_pointer()))
    vectors = builder.bitcast(floats_of(context, builder, signature.args[4], tape), VECTOR.as_pointer())
    return pieces, [builder.gep(vectors, [builder.add(at, _INDEX(row))]) for row in range(BLOCK)]


@intrinsic
def gather_block(typing: Any, series: Any, time: Any, first: Any, column: Any, tape: Any, at: Any) -> Any:
    """Copy `series[time, first : first + LANES, column : column + BLOCK]` to the tape's vectors from `at` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pieces, vectors = _addresses(context, builder, signature, values)
        rows = []
        for row in range(BLOCK):
            parts = [builder.load(piece, align=4, typ=_PIECE) for piece in pieces[row::BLOCK]]
            while len(parts) > 1:
                places = list(range(2 * parts[0].type.count))
                parts = [_shuffled(builder, a, b, places) for a, b in zip(parts[::2], parts[1::2], strict=True)]
            rows += parts
        for vector, address in zip(_transposed(builder, rows), vectors, strict=True):
            builder.store(vector, address, align=4)

    index = types.int64
    return types.void(series, index, index, index, tape, index), generate


@intrinsic
def scatter_block(typing: Any, series: Any, time: Any, first: Any, column: Any, tape: Any, at: Any) -> Any:
    """Do the reverse of `gather_block`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pieces, vectors = _addresses(context, builder, signature, values)
        rows = _transposed(builder, [builder.load(address, align=4, typ=VECTOR) for address in vectors])
        for lane, piece in enumerate(pieces):
            start, row = lane // BLOCK * BLOCK, rows[lane % BLOCK]
            builder.store(_shuffled(builder, row, row, list(range(start, start + BLOCK))), piece, align=4)

    index = types.int64
    return types.void(series, index, index, index, tape, index), generate
