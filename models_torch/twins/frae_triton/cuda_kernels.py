"""The FRAE's time loops in Triton. One program runs each sequence, and keeps all weights in its registers.

The sizes are compile-time constants. `OUTPUTS` is each layer's width, `PADDED` is that width as a power of two,
`STARTS` is where each layer lies in one frame of the tape, `KINDS` is each layer's activation, and `STATE` is the
state's width.

Even layers take their input along axis 1 and odd ones along axis 0, so that no vector is transposed between layers.
"""

import triton
import triton.language as tl

from models_torch.loops.gpu.functions import load, nearest, store
from models_torch.twins.frae_triton import network

TANH, RELU, SIGMOID = tl.constexpr(network.TANH), tl.constexpr(network.RELU), tl.constexpr(network.SIGMOID)
SWISH, ELU = tl.constexpr(network.SWISH), tl.constexpr(network.ELU)


@triton.jit
def _activated(a: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    if KIND == TANH:
        a = 2 * tl.sigmoid(2 * a) - 1
    elif KIND == RELU:
        a = tl.where(a < 0, 0.0, a)
    elif KIND == SIGMOID:
        a = tl.sigmoid(a)
    elif KIND == SWISH:
        a = a * tl.sigmoid(a)
    elif KIND == ELU:
        a = tl.where(a > 0, a, tl.exp(tl.minimum(a, 0.0)) - 1)
    return a


@triton.jit
def _slope(a: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    """Return the activation's derivative at `a`."""
    value, slope = _activated(a, KIND), tl.full(a.shape, 1.0, tl.float32)
    if KIND == TANH:
        slope = 1 - value * value
    elif KIND == RELU:
        slope = tl.where(a > 0, 1.0, 0.0)
    elif KIND == SIGMOID:
        slope = value * (1 - value)
    elif KIND == SWISH:
        slope = value + tl.sigmoid(a) * (1 - value)
    elif KIND == ELU:
        slope = tl.where(a > 0, 1.0, value + 1)
    return slope


@triton.jit
def _matrix(
    kernel: tl.tensor,
    ROWS: tl.constexpr,
    PADDED_ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PADDED_COLUMNS: tl.constexpr,
    STRIDE: tl.constexpr,
    AXIS: tl.constexpr,
) -> tl.tensor:
    """Load a block of a layer's weights, padded with zeros, with its inputs along `AXIS`."""
    rows, columns = (
        tl.expand_dims(tl.arange(0, PADDED_ROWS), AXIS),
        tl.expand_dims(tl.arange(0, PADDED_COLUMNS), 1 - AXIS),
    )
    return tl.load(kernel + rows * STRIDE + columns, (rows < ROWS) & (columns < COLUMNS), 0.0)


@triton.jit
def _matrices(kernels: tl.tuple, OUTPUTS: tl.constexpr, PADDED: tl.constexpr, STATE: tl.constexpr) -> tl.tuple:
    """Load all weights that the loop needs, and return them in two parts.

    The first has each layer's weights on the layer before it; for the first layer, those on the state. The second is
    the weights of the decoder's first layer on the state.
    """
    LAST: tl.constexpr = len(OUTPUTS) - 1
    DECODER: tl.constexpr = len(OUTPUTS) // 2
    matrices: tl.tuple = (
        _matrix(kernels[0] + OUTPUTS[LAST], OUTPUTS[0], PADDED[0], STATE, PADDED[LAST], OUTPUTS[LAST] + STATE, 1),
    )
    for at in tl.static_range(1, LAST + 1):
        matrices += (
            _matrix(
                kernels[at],
                OUTPUTS[at],
                PADDED[at],
                OUTPUTS[at - 1],
                PADDED[at - 1],
                OUTPUTS[at - 1] + STATE * (at == DECODER),
                1 - at % 2,
            ),
        )
    LATENT: tl.constexpr = OUTPUTS[DECODER - 1]
    remembered = _matrix(
        kernels[DECODER] + LATENT, OUTPUTS[DECODER], PADDED[DECODER], STATE, PADDED[LAST], LATENT + STATE, 1
    )
    return matrices, remembered


@triton.jit
def _product(matrix: tl.tensor, values: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Return the matrix times the vector, summed along `AXIS`."""
    return tl.sum(matrix * tl.expand_dims(values, 1 - AXIS), AXIS)


@triton.jit
def _shifted(values: tl.tensor, BY: tl.constexpr, COUNT: tl.constexpr) -> tl.tensor:
    """Return the first `COUNT` values moved up by `BY` places, or down if that is negative, with zeros elsewhere."""
    places = tl.arange(0, values.shape[0])
    moved = (places[:, None] == places[None, :] + BY) & (places[:, None] < COUNT) & (places[None, :] < COUNT)
    return tl.sum(tl.where(moved, values[None, :], 0.0), 1)


@triton.jit(do_not_specialize=["length"])
def forward(
    projected: tl.tensor,
    kernels: tl.tuple,
    biases: tl.tuple,
    codebook: tl.tensor,
    tape: tl.tensor,
    y: tl.tensor,
    length: tl.tensor,
    OUTPUTS: tl.constexpr,
    PADDED: tl.constexpr,
    STARTS: tl.constexpr,
    KINDS: tl.constexpr,
    STATE: tl.constexpr,
    CODES: tl.constexpr,
) -> None:
    """Write one sequence's outputs into `y`, and each frame's sums and then its code onto the tape.

    `projected` is the first layer applied to the frames alone, without the state. `CODES` is the codebook's size, or 0.
    """
    LAST: tl.constexpr = len(OUTPUTS) - 1
    DECODER: tl.constexpr = len(OUTPUTS) // 2
    WIDTH: tl.constexpr = PADDED[LAST]
    matrices, remembered = _matrices(kernels, OUTPUTS, PADDED, STATE)
    offsets: tl.tuple = ()
    for at in tl.static_range(LAST + 1):
        offsets += (load(biases[at], OUTPUTS[at], PADDED[at]),)
    first = tl.program_id(0).to(tl.int64) * length
    state = tl.zeros((WIDTH,), tl.float32)
    coming = load(projected + first * OUTPUTS[0], OUTPUTS[0], PADDED[0])
    time = 0
    while time < length:  # the interpreter of Triton 3.6 cannot take range(length) with NumPy 2.4
        values, row = coming + _product(matrices[0], state, 1), tape + (first + time) * STARTS[LAST + 2]
        # A frame ahead, so that the loop never waits for memory.
        coming = load(projected + (first + tl.minimum(time + 1, length - 1)) * OUTPUTS[0], OUTPUTS[0], PADDED[0])
        for at in tl.static_range(LAST + 1):
            if at == DECODER:
                if CODES > 0:
                    values = nearest(values, codebook, CODES, OUTPUTS[at - 1]) + (values - values)  # a NaN stays one
                store(row + STARTS[LAST + 1], values, OUTPUTS[at - 1])
            if at > 0:
                values = offsets[at] + _product(matrices[at], values, 1 - at % 2)
            if at == DECODER:
                values += _product(remembered, state, 1)
            store(row + STARTS[at], values, OUTPUTS[at])
            values = _activated(values, KINDS[at])
        store(y + (first + time) * OUTPUTS[LAST], values, OUTPUTS[LAST])
        if OUTPUTS[LAST] < STATE:
            values += _shifted(state, OUTPUTS[LAST], STATE)
        state = values
        time += 1


@triton.jit
def _frame_of(
    tape: tl.tensor, d_y: tl.tensor, frame: tl.tensor, OUTPUTS: tl.constexpr, PADDED: tl.constexpr, STARTS: tl.constexpr
) -> tl.tensor:
    """Load one frame's sums for each layer. For the last, which is linear, load the output's gradient instead."""
    LAST: tl.constexpr = len(OUTPUTS) - 1
    loaded: tl.tuple = ()
    for at in tl.static_range(LAST):
        loaded += (load(tape + frame * STARTS[LAST + 2] + STARTS[at], OUTPUTS[at], PADDED[at]),)
    return loaded + (load(d_y + frame * OUTPUTS[LAST], OUTPUTS[LAST], PADDED[LAST]),)  # noqa: RUF005


@triton.jit(do_not_specialize=["length"])
def backward(
    d_y: tl.tensor,
    kernels: tl.tuple,
    tape: tl.tensor,
    d_tape: tl.tensor,
    length: tl.tensor,
    OUTPUTS: tl.constexpr,
    PADDED: tl.constexpr,
    STARTS: tl.constexpr,
    KINDS: tl.constexpr,
    STATE: tl.constexpr,
    FEEDBACK: tl.constexpr,
) -> None:
    """Write the gradient of each layer's sums into `d_tape`, going back through one sequence."""
    LAST: tl.constexpr = len(OUTPUTS) - 1
    DECODER: tl.constexpr = len(OUTPUTS) // 2
    WIDTH: tl.constexpr = PADDED[LAST]
    matrices, remembered = _matrices(kernels, OUTPUTS, PADDED, STATE)
    first = tl.program_id(0).to(tl.int64) * length
    d_state = tl.zeros((WIDTH,), tl.float32)
    coming = _frame_of(tape, d_y, first + length - 1, OUTPUTS, PADDED, STARTS)
    back = 0
    while back < length:
        frame, loaded = first + length - 1 - back, coming
        coming = _frame_of(tape, d_y, tl.maximum(frame - 1, first), OUTPUTS, PADDED, STARTS)
        # The last layer's padded rows are zero, so the older part of the state's gradient does not pass it.
        upstream, d_met = loaded[LAST] + d_state, tl.zeros_like(d_state)
        if OUTPUTS[LAST] < STATE:
            d_met = _shifted(d_state, -OUTPUTS[LAST], STATE)
        for at in tl.static_range(LAST, -1, -1):
            if at < LAST:
                upstream *= _slope(loaded[at], KINDS[at])
            store(d_tape + frame * STARTS[LAST + 2] + STARTS[at], upstream, OUTPUTS[at])
            if at == DECODER:
                d_met += _product(remembered, upstream, 0)
            upstream = _product(matrices[at], upstream, at % 2)
        if FEEDBACK:
            d_state = d_met + upstream
        back += 1
