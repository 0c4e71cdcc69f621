"""The FRAE's loops in Numba, for a group of sequences at a time: one in each lane.

A group works on a tape of rows, each one value of the network, with a slot for each of a few frames. The backward
loop computes those frames again from the outputs, goes back through them, and then adds their weight gradients at
once. Sizes are arguments, so one compilation serves every model.
"""

import math
from typing import Any

import numba
import numpy as np

from models_torch.twins.fused.lanes import LANES, load, prefetch, spread, store, where_less
from models_torch.twins.fused.network import ELU, LINEAR, RELU, SIGMOID, SWISH, TANH

FRAMES = 12
STRIDE = FRAMES + 1
"""Vectors from one row to the next. It is odd, so that rows do not compete for the same lines of the cache."""
AHEAD = 32
"""Values fetched ahead in each sequence: there are more sequences than the CPU follows by itself."""
TILE = 4
"""Layers are padded to whole tiles of outputs, whose sums stay in registers."""
# The columns of the table of layers. A layer's inputs, outputs and gradients start at these rows of the tape.
INPUTS, OUTPUTS, ACTIVATION, WEIGHTS, INPUT_ROW, OUTPUT_ROW, SLOPE_ROW = range(7)

Array = np.ndarray
Vector = Any
# Without reference counts, which would cost more than a small layer does.
_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
_inlined = numba.njit(error_model="numpy", _nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@_inlined
def _tanh(a: Vector) -> Vector:
    """The rational approximation that Eigen and XLA use, within a few units of float32's last place."""
    a = where_less(a, -7.9988117, -7.9988117, where_less(7.9988117, a, 7.9988117, a))
    square = a * a
    above = square * -2.76076847742355e-16 + 2.00018790482477e-13
    above = (above * square - 8.60467152213735e-11) * square + 5.12229709037114e-08
    above = ((above * square + 1.48572235717979e-05) * square + 6.37261928875436e-04) * square + 4.89352455891786e-03
    below = (square * 1.19825839466702e-06 + 1.18534705686654e-04) * square + 2.26843463243900e-03
    return above * a / (below * square + 4.89352518554385e-03)


@_inlined
def _activate(tape: Array, at: int, slopes: int, count: int, activation: int) -> None:
    """In place, from vector `at` on. The slopes go to vector `slopes` on."""
    for step in range(0, count * STRIDE, STRIDE):
        a = load(tape, at + step)
        if activation == TANH:
            value = _tanh(a)
            slope = 1.0 - value * value
        elif activation in (SIGMOID, SWISH):
            chance = 0.5 + 0.5 * _tanh(0.5 * a)
            value = chance if activation == SIGMOID else a * chance
            slope = value * (1.0 - chance) + (0.0 if activation == SIGMOID else 1.0) * chance
        elif activation == RELU:
            value, slope = where_less(a, 0.0, 0.0, a), where_less(0.0, a, 1.0, 0.0)
        elif activation == ELU:
            half = _tanh(where_less(0.0, a, 0.0, 0.5 * a))
            below = 2.0 * half / (1.0 - half)  # expm1(a)
            value, slope = where_less(0.0, a, a, below), 1.0 + below
        else:
            value, slope = a, spread(1.0)
        store(tape, at + step, value)
        store(tape, slopes + step, slope)


@_inlined
def _product(tape: Array, source: int, inputs: int, target: int, outputs: int, matrix: Array, at: int) -> None:
    """Each tile of the matrix is its bias, and then its weights for each input."""
    for first in range(target, target + outputs * STRIDE, TILE * STRIDE):
        k = np.uint64(at)
        a, b = spread(matrix[k]), spread(matrix[k + np.uint64(1)])
        c, d = spread(matrix[k + np.uint64(2)]), spread(matrix[k + np.uint64(3)])
        for row in range(inputs):
            k += np.uint64(TILE)
            value = load(tape, source + row * STRIDE)
            a, b = a + value * matrix[k], b + value * matrix[k + np.uint64(1)]
            c, d = c + value * matrix[k + np.uint64(2)], d + value * matrix[k + np.uint64(3)]
        store(tape, first, a)
        store(tape, first + STRIDE, b)
        store(tape, first + 2 * STRIDE, c)
        store(tape, first + 3 * STRIDE, d)
        at += TILE * (inputs + 1)


@_inlined
def _copy(tape: Array, source: int, target: int, count: int) -> None:
    """Last row first, so that a state can be shifted in place."""
    for step in range((count - 1) * STRIDE, -1, -STRIDE):
        store(tape, target + step, load(tape, source + step))


@_inlined
def _read(series: Array, first: int, time: int, tape: Array, target: int, ahead: int) -> None:
    """One frame of each sequence into its lane. Lanes past the batch's end and frames before its start are zero."""
    sequences = min(LANES, series.shape[0] - first) if time >= 0 else 0
    for channel in range(series.shape[2] if sequences < LANES else 0):
        store(tape, target + channel * STRIDE, spread(0.0))
    for lane in range(sequences):
        frame, at = series[first + lane, time], np.uint64(target * LANES + lane)
        prefetch(frame, ahead)
        for channel in range(len(frame)):
            tape[at + np.uint64(channel * STRIDE * LANES)] = frame[channel]


@_inlined
def _write(series: Array, first: int, time: int, tape: Array, source: int) -> None:
    for lane in range(min(LANES, series.shape[0] - first)):
        frame, at = series[first + lane, time], np.uint64(source * LANES + lane)
        prefetch(frame, AHEAD)
        for channel in range(len(frame)):
            frame[channel] = tape[at + np.uint64(channel * STRIDE * LANES)]


@_inlined
def _quantise(tape: Array, code: int, spare: int, codebook: Array, indices: Array, search: bool) -> None:
    """Put codebook vectors in the place of the latents. Without `search`, the indices are those found before."""
    if search:
        least, nearest = spread(math.inf), spread(0.0)
        for index in range(len(codebook)):
            distance = spread(0.0)
            for row in range(codebook.shape[1]):
                gap = load(tape, code + row * STRIDE) - codebook[index, row]
                distance = distance + gap * gap
            nearest = where_less(distance, least, index, nearest)
            least = where_less(distance, least, distance, least)
        store(tape, spare, nearest)
        for lane in range(LANES):
            indices[lane] = tape[spare * LANES + lane]
    for row in range(codebook.shape[1]):
        for lane in range(LANES):
            at = (code + row * STRIDE) * LANES + lane
            tape[at] = codebook[indices[lane], row] + (tape[at] - tape[at])  # a NaN stays one


@_inlined
def _frame(
    tape: Array, slot: int, layers: Array, matrices: Array, codebook: Array, indices: Array, search: bool
) -> None:
    """Through the layers, from the frame and the state in the first layer's inputs. Going back needs no output."""
    channels, decoder = layers[-1, OUTPUTS], len(layers) // 2
    for at in range(len(layers)):
        layer = layers[at]
        source, target = layer[INPUT_ROW] * STRIDE + slot, layer[OUTPUT_ROW] * STRIDE + slot
        if at == decoder:
            latent, state = layers[at - 1, OUTPUTS], layers[0, INPUTS] - channels
            _copy(tape, (layers[0, INPUT_ROW] + channels) * STRIDE + slot, source + latent * STRIDE, state)
            if len(codebook):
                _quantise(tape, source, target, codebook, indices, search)
        if at == len(layers) - 1 and not search:
            break
        _product(tape, source, layer[INPUTS], target, layer[OUTPUTS], matrices, layer[WEIGHTS])
        if layer[ACTIVATION] != LINEAR or not search:
            _activate(tape, target, layer[SLOPE_ROW] * STRIDE + slot, layer[OUTPUTS], layer[ACTIVATION])


@_kernel
def forward(
    first: int, tape: Array, layers: Array, matrices: Array, codebook: Array, indices: Array, x: Array, y: Array
) -> None:
    """The sequences from `first` on. `tape` must be zero."""
    channels = x.shape[2]
    frame, output = layers[0, INPUT_ROW] * STRIDE, layers[-1, OUTPUT_ROW] * STRIDE
    state = frame + channels * STRIDE
    for time in range(x.shape[1]):
        _read(x, first, time, tape, frame, AHEAD)
        _frame(tape, 0, layers, matrices, codebook, indices[time % len(indices)], True)
        _write(y, first, time, tape, output)
        _copy(tape, state, state + channels * STRIDE, layers[0, INPUTS] - 2 * channels)
        _copy(tape, output, state, channels)


@_inlined
def _add(tape: Array, source: int, target: int, count: int) -> None:
    for step in range(0, count * STRIDE, STRIDE):
        store(tape, target + step, load(tape, target + step) + load(tape, source + step))


@_inlined
def _frame_back(tape: Array, slot: int, layers: Array, transposes: Array, starts: Array, feedback: bool) -> None:
    """Turn each layer's slopes into the gradient of its sums. Row 0 on holds the state's gradient, then spare rows."""
    channels, decoder = layers[-1, OUTPUTS], len(layers) // 2
    state = layers[0, INPUTS] - channels
    spare = state * STRIDE
    _add(tape, 0, layers[-1, SLOPE_ROW] * STRIDE + slot, channels)
    for row in range(state):
        store(tape, row * STRIDE, load(tape, (row + channels) * STRIDE) if row + channels < state else spread(0.0))
    for at in range(len(layers) - 1, -1, -1):
        layer = layers[at]
        _product(tape, layer[SLOPE_ROW] * STRIDE + slot, layer[OUTPUTS], spare, layer[INPUTS], transposes, starts[at])
        if feedback and (at == 0 or at == decoder):
            _add(tape, spare + (layer[INPUTS] - state) * STRIDE, 0, state)
        slopes = layers[at - 1, SLOPE_ROW] * STRIDE + slot
        for step in range(0, layers[at - 1, OUTPUTS] * STRIDE if at else 0, STRIDE):
            store(tape, slopes + step, load(tape, slopes + step) * load(tape, spare + step))


@_inlined
def _add_weight_gradients(tape: Array, frames: int, layers: Array, sums: Array) -> None:
    """In tiles of two by two, lane by lane. A layer's row of sums is the bias's and then one for each input."""
    at = 0
    for number in range(len(layers)):
        layer = layers[number]
        width = 1 + layer[INPUTS] + layer[INPUTS] % 2
        for row in range(layer[SLOPE_ROW], layer[SLOPE_ROW] + layer[OUTPUTS], 2):
            a, b = spread(0.0), spread(0.0)
            for slot in range(row * STRIDE, row * STRIDE + frames):
                a, b = a + load(tape, slot), b + load(tape, slot + STRIDE)
            store(sums, at, load(sums, at) + a)
            store(sums, at + width, load(sums, at + width) + b)
            for column in range(1, width, 2):
                a, b, c, d = spread(0.0), spread(0.0), spread(0.0), spread(0.0)
                inputs = (layer[INPUT_ROW] + column - 1) * STRIDE
                for slot in range(frames):
                    upper, lower = load(tape, row * STRIDE + slot), load(tape, (row + 1) * STRIDE + slot)
                    left, right = load(tape, inputs + slot), load(tape, inputs + STRIDE + slot)
                    a, b, c, d = a + upper * left, b + upper * right, c + lower * left, d + lower * right
                place = at + column
                store(sums, place, load(sums, place) + a)
                store(sums, place + 1, load(sums, place + 1) + b)
                store(sums, place + width, load(sums, place + width) + c)
                store(sums, place + width + 1, load(sums, place + width + 1) + d)
            at += 2 * width


@_kernel
def backward(
    first: int,
    tape: Array,
    layers: Array,
    matrices: Array,
    codebook: Array,
    indices: Array,
    x: Array,
    y: Array,
    transposes: Array,
    starts: Array,
    feedback: bool,
    d_y: Array,
    d_x: Array,
    sums: Array,
) -> None:
    """Adds this group's weight gradients to `sums`, and writes its part of `d_x` unless that is empty."""
    channels = x.shape[2]
    state = layers[0, INPUTS] - channels
    for end in range(x.shape[1], 0, -FRAMES):
        frames = min(FRAMES, end)
        for slot in range(frames):
            time, inputs = end - 1 - slot, layers[0, INPUT_ROW] * STRIDE + slot
            _read(x, first, time, tape, inputs, -AHEAD)
            for past in range(1, state // channels + 1):
                _read(y, first, time - past, tape, inputs + past * channels * STRIDE, -AHEAD)
            _frame(tape, slot, layers, matrices, codebook, indices[time % len(indices)], False)
            _read(d_y, first, time, tape, layers[-1, SLOPE_ROW] * STRIDE + slot, -AHEAD)
            _frame_back(tape, slot, layers, transposes, starts, feedback)
            if len(d_x):
                _write(d_x, first, time, tape, state * STRIDE)
        _add_weight_gradients(tape, frames, layers, sums)
