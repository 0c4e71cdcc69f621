"""The FRAE's time loops in Numba, for one group of sequences at a time, with one sequence in each lane of a vector.

A group works on a tape: a flat array of vectors, with a row for each value of the network and, in each row, a slot for
each of `FRAMES` frames. A place on the tape is `row * STRIDE + slot`. The forward loop uses only slot 0. The backward
loop computes `FRAMES` frames again from the outputs, goes back through them, and then adds their weight gradients at
once.

Sizes are arguments, so one compilation serves every model. `first` is the number of the group's first sequence, and a
slope is an activation's derivative.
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
TABLE_COLUMNS = 7
# The columns of the table of layers: a layer's sizes, its activation, where its weights start among the matrices, and
# the rows of the tape at which its inputs, outputs and slopes start.
INPUTS, OUTPUTS, ACTIVATION, WEIGHTS, INPUT_ROW, OUTPUT_ROW, SLOPE_ROW = range(TABLE_COLUMNS)

Array = np.ndarray
Vector = Any
# Without reference counts, which would cost more than a small layer does.
_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
_inlined = numba.njit(error_model="numpy", _nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@_inlined
def _tanh(a: Vector) -> Vector:
    """Return tanh, by the rational approximation of Eigen and XLA. It errs by a few units of float32's last place."""
    a = where_less(a, -7.9988117, -7.9988117, where_less(7.9988117, a, 7.9988117, a))
    square = a * a
    numerator = square * -2.76076847742355e-16 + 2.00018790482477e-13
    numerator = (numerator * square - 8.60467152213735e-11) * square + 5.12229709037114e-08
    numerator = (numerator * square + 1.48572235717979e-05) * square + 6.37261928875436e-04
    numerator = numerator * square + 4.89352455891786e-03
    denominator = (square * 1.19825839466702e-06 + 1.18534705686654e-04) * square + 2.26843463243900e-03
    return numerator * a / (denominator * square + 4.89352518554385e-03)


@_inlined
def _activate(tape: Array, at: int, slopes: int, count: int, activation: int) -> None:
    """Apply the activation in place to `count` rows from `at` on, and write its slopes from `slopes` on."""
    for step in range(0, count * STRIDE, STRIDE):
        a = load(tape, at + step)
        if activation == TANH:
            value = _tanh(a)
            slope = 1.0 - value * value
        elif activation in (SIGMOID, SWISH):
            sigmoid = 0.5 + 0.5 * _tanh(0.5 * a)
            value = sigmoid if activation == SIGMOID else a * sigmoid
            slope = value * (1.0 - sigmoid) + (0.0 if activation == SIGMOID else 1.0) * sigmoid
        elif activation == RELU:
            value = where_less(a, 0.0, 0.0, a)
            slope = where_less(0.0, a, 1.0, 0.0)
        elif activation == ELU:
            half = _tanh(where_less(0.0, a, 0.0, 0.5 * a))
            below = 2.0 * half / (1.0 - half)  # expm1(a)
            value = where_less(0.0, a, a, below)
            slope = 1.0 + below
        else:
            value = a
            slope = spread(1.0)
        store(tape, at + step, value)
        store(tape, slopes + step, slope)


@_inlined
def _product(tape: Array, source: int, inputs: int, target: int, outputs: int, matrix: Array, at: int) -> None:
    """Apply a dense layer to `inputs` rows from `source` on, and write `outputs` rows from `target` on.

    The layer starts at `matrix[at]`. For each tile of outputs it holds their biases, and then their weights for each
    input. The indices are unsigned, which spares Numba's test for negative ones.
    """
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
    """Copy `count` rows. The last goes first, so that a state can be shifted in place."""
    for step in range((count - 1) * STRIDE, -1, -STRIDE):
        store(tape, target + step, load(tape, source + step))


@_inlined
def _read(series: Array, first: int, time: int, tape: Array, target: int, ahead: int) -> None:
    """Copy one frame of each sequence into its lane, in the rows from `target` on.

    Lanes past the batch's end, and frames before the first, become zero. `ahead` is the offset to prefetch.
    """
    sequences = min(LANES, series.shape[0] - first) if time >= 0 else 0
    if sequences < LANES:
        for channel in range(series.shape[2]):
            store(tape, target + channel * STRIDE, spread(0.0))
    for lane in range(sequences):
        frame = series[first + lane, time]
        at = np.uint64(target * LANES + lane)
        prefetch(frame, ahead)
        for channel in range(len(frame)):
            tape[at + np.uint64(channel * STRIDE * LANES)] = frame[channel]


@_inlined
def _write(series: Array, first: int, time: int, tape: Array, source: int) -> None:
    """Copy the rows from `source` on into one frame of each sequence."""
    for lane in range(min(LANES, series.shape[0] - first)):
        frame = series[first + lane, time]
        at = np.uint64(source * LANES + lane)
        prefetch(frame, AHEAD)
        for channel in range(len(frame)):
            frame[channel] = tape[at + np.uint64(channel * STRIDE * LANES)]


@_inlined
def _quantise(tape: Array, code: int, spare: int, codebook: Array, indices: Array, search: bool) -> None:
    """Replace the latents from `code` on with codebook vectors.

    With `search`, it finds the nearest and writes their `indices`, by way of the place `spare`. Without, it reads the
    indices that were found before.
    """
    if search:
        least = spread(math.inf)
        nearest = spread(0.0)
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
    """Run the layers on one frame, which must stand in the first layer's inputs together with the state.

    `search` is true in the forward loop. The backward loop knows the codebook indices already, and needs no output.
    """
    channels = layers[-1, OUTPUTS]
    decoder = len(layers) // 2
    for at in range(len(layers)):
        layer = layers[at]
        source = layer[INPUT_ROW] * STRIDE + slot
        target = layer[OUTPUT_ROW] * STRIDE + slot
        if at == decoder:
            latent = layers[at - 1, OUTPUTS]
            state = layers[0, INPUTS] - channels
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
    """Write this group's outputs into `y`, and its codebook indices into `indices`. `tape` must be zero."""
    channels = x.shape[2]
    frame = layers[0, INPUT_ROW] * STRIDE
    output = layers[-1, OUTPUT_ROW] * STRIDE
    state = frame + channels * STRIDE
    for time in range(x.shape[1]):
        _read(x, first, time, tape, frame, AHEAD)
        _frame(tape, 0, layers, matrices, codebook, indices[time % len(indices)], True)
        _write(y, first, time, tape, output)
        _copy(tape, state, state + channels * STRIDE, layers[0, INPUTS] - 2 * channels)
        _copy(tape, output, state, channels)


@_inlined
def _add(tape: Array, source: int, target: int, count: int) -> None:
    """Add `count` rows from `source` on to those from `target` on."""
    for step in range(0, count * STRIDE, STRIDE):
        store(tape, target + step, load(tape, target + step) + load(tape, source + step))


@_inlined
def _frame_back(tape: Array, slot: int, layers: Array, transposes: Array, starts: Array, feedback: bool) -> None:
    """Go back through one frame, turning each layer's slopes into the gradient of its sums.

    The last layer's slopes must hold the output's gradient. The tape begins with the state's gradient, which is
    updated. Spare rows follow that, and end up with the gradient of the first layer's inputs.
    """
    channels = layers[-1, OUTPUTS]
    decoder = len(layers) // 2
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
        if at > 0:
            slopes = layers[at - 1, SLOPE_ROW] * STRIDE + slot
            for step in range(0, layers[at - 1, OUTPUTS] * STRIDE, STRIDE):
                store(tape, slopes + step, load(tape, slopes + step) * load(tape, spare + step))


@_inlined
def _add_weight_gradients(tape: Array, frames: int, layers: Array, sums: Array) -> None:
    """Add the weight gradients of the tape's first `frames` slots to `sums`, for each lane apart.

    It works in tiles of two outputs by two inputs. For each output, `sums` has the bias's entry and then one for each
    input.
    """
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
    """Add this group's weight gradients to `sums`, and write its part of `d_x` unless that is empty."""
    channels = x.shape[2]
    state = layers[0, INPUTS] - channels
    for end in range(x.shape[1], 0, -FRAMES):
        frames = min(FRAMES, end)
        for slot in range(frames):
            time = end - 1 - slot
            inputs = layers[0, INPUT_ROW] * STRIDE + slot
            _read(x, first, time, tape, inputs, -AHEAD)
            for past in range(1, state // channels + 1):
                _read(y, first, time - past, tape, inputs + past * channels * STRIDE, -AHEAD)
            _frame(tape, slot, layers, matrices, codebook, indices[time % len(indices)], False)
            _read(d_y, first, time, tape, layers[-1, SLOPE_ROW] * STRIDE + slot, -AHEAD)
            _frame_back(tape, slot, layers, transposes, starts, feedback)
            if len(d_x):
                _write(d_x, first, time, tape, state * STRIDE)
        _add_weight_gradients(tape, frames, layers, sums)
