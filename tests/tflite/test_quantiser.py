"""Each integer kernel, and how the quantiser joins them. The files are held to their float32 form."""

import numpy as np
import pytest

from harness.numerics import rms_error
from harness.tflite import flatbuffer
from harness.tflite.ir import BODY, CONDITION, Op, Tensor, options_of
from harness.tflite.modes import Mode
from harness.tflite.quantising.kernels import COMPARISONS, KERNELS
from harness.tflite.quantising.quantiser import Quantiser
from harness.workloads.signatures import INPUT_GUARD
from tests.tflite.graphs import WINDOW, Writer, inputs_for, ints, kinds, number, opened, weights

SHAPE = (1, 4, 4, 4)
POOL = {**WINDOW, "filterWidth": 2, "filterHeight": 2}
SIDES = ints([[0, 0], [1, 1], [0, 2], [0, 0]])
NO_SIDES = ints([[0, 0], [0, 0]])


def positive(w, x):
    return w.op("ADD", [w.op("ABS", [x]), number(0.5)], options="Add")


def larger(w, x, y):
    return w.op("GREATER", [x, y], dtype="bool")


def truths():
    return Tensor.constant(np.arange(64).reshape(SHAPE) % 3 == 0)


def unary(kind, options=None, **fields):
    return lambda w, x, y: w.op(kind, [x], options=options, **fields)


def binary(kind, options=None, **fields):
    return lambda w, x, y: w.op(kind, [x, y], options=options, **fields)


def with_operands(kind, operands, shape, options=None, **fields):
    return lambda w, x, y: w.op(kind, [x, *operands], shape, options, **fields)


def reduction(kind):
    return with_operands(kind, [ints([1])], (1, 4, 4), "Reducer")


def of_positive(kind):
    return lambda w, x, y: w.op(kind, [positive(w, x)])


def in_loop(w, x, y):
    """Three steps of state = tanh(dense(state) + y)."""
    condition, body = Writer(), Writer()
    count, _, _ = condition.input(dtype="int32"), condition.input(*SHAPE), condition.input(*SHAPE)
    condition.model(condition.op("LESS", [count, ints(3)], dtype="bool"))
    count, state, added = body.input(dtype="int32"), body.input(*SHAPE), body.input(*SHAPE)
    halved = body.op("MUL", [body.dense(state, 4), number(0.3)], options="Mul")
    state = body.op("TANH", [body.op("ADD", [halved, added], options="Add")])
    body.model(body.op("ADD", [count, ints(1)], options="Add", dtype="int32"), state, added)
    results = [Tensor("int32", ()), Tensor("float32", SHAPE), Tensor("float32", SHAPE)]
    called = {CONDITION: condition.graph, BODY: body.graph}
    w.graph.ops.append(Op("WHILE", [ints(0), x, y], results, options_of("While"), "loop", subgraphs=called))
    return results[1]


FORMS = {
    **{kind: unary(kind) for kind in ("ABS", "EXP", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH")},
    **{kind: unary(kind) for kind in ("ELU", "LOGISTIC", "TANH", "LOG_SOFTMAX", "SQUARE", "NEG")},
    **{kind: of_positive(kind) for kind in ("LOG", "RSQRT", "SQRT")},
    **{kind: binary(kind, kind.title()) for kind in ("ADD", "SUB", "MUL")},
    **{kind: binary(kind) for kind in ("SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM")},
    **{kind: binary(kind, dtype="bool") for kind in COMPARISONS},
    **{kind: reduction(kind) for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")},
    **{kind: with_operands(kind, [], (1, 3, 3, 4), "Pool2D", **POOL) for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D")},
    "FULLY_CONNECTED": lambda w, x, y: w.dense(x, 5),
    "CONV_2D": with_operands("CONV_2D", [weights(3, 2, 2, 4), weights(3)], (1, 3, 3, 3), "Conv2D", **WINDOW),
    "DEPTHWISE_CONV_2D": with_operands(
        "DEPTHWISE_CONV_2D", [weights(1, 2, 2, 4), weights(4)], (1, 3, 3, 4), "DepthwiseConv2D", **WINDOW
    ),
    "TRANSPOSE_CONV": lambda w, x, y: w.op(
        "TRANSPOSE_CONV",
        [ints(1, 5, 5, 3), weights(3, 2, 2, 4), x, weights(3)],
        (1, 5, 5, 3),
        "TransposeConv",
        **WINDOW,
    ),
    "BATCH_MATMUL": binary("BATCH_MATMUL", "BatchMatMul"),
    "LEAKY_RELU": unary("LEAKY_RELU", "LeakyRelu", alpha=0.1),
    "PRELU": with_operands("PRELU", [weights(4)], SHAPE),
    "GELU": unary("GELU", "Gelu"),
    "SOFTMAX": unary("SOFTMAX", "Softmax", beta=1.0),
    "L2_NORMALIZATION": unary("L2_NORMALIZATION", "L2Norm"),
    "ARG_MAX": with_operands("ARG_MAX", [ints(3)], (1, 4, 4), "ArgMax", dtype="int32", outputType=2),
    "ARG_MIN": with_operands("ARG_MIN", [ints(3)], (1, 4, 4), "ArgMin", dtype="int32", outputType=2),
    "CAST": lambda w, x, y: w.op("MUL", [x, w.op("CAST", [truths()])], options="Mul"),
    "SHAPE": lambda w, x, y: w.op("RESHAPE", [y, w.op("SHAPE", [x], [4], "Shape", dtype="int32", outType=2)]),
    "WHILE": in_loop,
    "ZEROS_LIKE": lambda w, x, y: w.op("SUB", [w.op("ZEROS_LIKE", [x]), y], options="Sub"),
    "RESHAPE": lambda w, x, y: w.reshape(x, 8, 8),
    "SQUEEZE": with_operands("SQUEEZE", [], (4, 4, 4), "Squeeze", squeezeDims=[0]),
    "EXPAND_DIMS": with_operands("EXPAND_DIMS", [ints(0)], (1, *SHAPE)),
    "TRANSPOSE": lambda w, x, y: w.transpose(x, 0, 3, 1, 2),
    "FILL": lambda w, x, y: w.op("ADD", [x, w.op("FILL", [ints(*SHAPE), number(0.7)], SHAPE)], options="Add"),
    "SLICE": with_operands("SLICE", [ints(0, 1, 0, 0), ints(1, 2, 4, 4)], (1, 2, 4, 4)),
    "STRIDED_SLICE": with_operands(
        "STRIDED_SLICE", [ints(0, 0, 0, 0), ints(*SHAPE), ints(1, 2, 1, 1)], (1, 2, 4, 4), "StridedSlice"
    ),
    "SPLIT": lambda w, x, y: w.op("SPLIT", [ints(3), x], (1, 4, 4, 2), "Split", outputs=2, numSplits=2),
    "SPLIT_V": with_operands("SPLIT_V", [ints(2, 2), ints(3)], (1, 4, 4, 2), "SplitV", outputs=2, numSplits=2),
    "UNPACK": with_operands("UNPACK", [], (1, 4, 4), "Unpack", outputs=4, num=4, axis=1),
    "CONCATENATION": lambda w, x, y: w.op("CONCATENATION", [x, w.op("TANH", [y])], (2, 4, 4, 4), "Concatenation"),
    "PACK": lambda w, x, y: w.op("PACK", [x, w.op("TANH", [y])], (2, *SHAPE), "Pack", valuesCount=2),
    "PAD": with_operands("PAD", [SIDES], (1, 6, 6, 4)),
    "PADV2": with_operands("PADV2", [SIDES, number(5.0)], (1, 6, 6, 4)),
    "MIRROR_PAD": with_operands("MIRROR_PAD", [SIDES], (1, 6, 6, 4), "MirrorPad"),
    "GATHER": with_operands("GATHER", [ints(3, 1)], (1, 2, 4, 4), "Gather", axis=1),
    "GATHER_ND": with_operands("GATHER_ND", [ints([[0, 1], [0, 3]])], (2, 4, 4)),
    "TILE": with_operands("TILE", [ints(1, 2, 1, 1)], (1, 8, 4, 4)),
    "BROADCAST_TO": with_operands("BROADCAST_TO", [ints(2, 4, 4, 4)], (2, 4, 4, 4)),
    "REVERSE_V2": with_operands("REVERSE_V2", [ints([1])], SHAPE),
    "SELECT": lambda w, x, y: w.op("SELECT", [truths(), x, w.op("TANH", [y])]),
    "SELECT_V2": lambda w, x, y: w.op("SELECT_V2", [truths(), x, number(4.0)]),
    "RESIZE_BILINEAR": with_operands("RESIZE_BILINEAR", [ints(8, 8)], (1, 8, 8, 4), "ResizeBilinear"),
    "RESIZE_NEAREST_NEIGHBOR": with_operands(
        "RESIZE_NEAREST_NEIGHBOR", [ints(8, 8)], (1, 8, 8, 4), "ResizeNearestNeighbor"
    ),
    "DYNAMIC_UPDATE_SLICE": lambda w, x, y: w.op(
        "DYNAMIC_UPDATE_SLICE",
        [x, w.op("MEAN", [y, ints([1])], (1, 1, 4, 4), "Reducer", keepDims=True), ints(0, 2, 0, 0)],
    ),
    "SPACE_TO_DEPTH": with_operands("SPACE_TO_DEPTH", [], (1, 2, 2, 16), "SpaceToDepth", blockSize=2),
    "DEPTH_TO_SPACE": with_operands("DEPTH_TO_SPACE", [], (1, 8, 8, 1), "DepthToSpace", blockSize=2),
    "SPACE_TO_BATCH_ND": with_operands("SPACE_TO_BATCH_ND", [ints(2, 2), NO_SIDES], (4, 2, 2, 4)),
    "BATCH_TO_SPACE_ND": lambda w, x, y: w.op(
        "BATCH_TO_SPACE_ND", [w.reshape(x, 4, 2, 2, 4), ints(2, 2), NO_SIDES], SHAPE
    ),
}


def top_two(w, x, y):
    values = w.op("TOPK_V2", [x, ints(2)], (1, 4, 4, 2), outputs=2)
    w.graph.ops[-1].outputs[1].dtype = "int32"
    return values


FORMS["TOPK_V2"] = top_two


def quantiser_of(model, mode, calls=None, states=None):
    stored = flatbuffer.read(flatbuffer.write(model))
    return Quantiser(stored, Mode(mode), inputs_for(model, 60) if calls is None else calls, states or {})


def error_of(quantised, model, calls=None):
    calls = calls or inputs_for(model, 20)  # the start of the calibration data, so that nothing saturates
    found, expected = (np.stack([file(call)["out0"] for call in calls]) for file in map(opened, (quantised, model)))
    return rms_error(found, expected) if expected.dtype.kind == "f" else np.mean(found != expected)


def float_tensors(model):
    return [x for graph in model.main.walk() for x in graph.tensors() if x.is_float]


@pytest.mark.parametrize(("mode", "dtype", "limit"), [("int8-full", "int8", 0.06), ("int16x8", "int16", 0.008)])
def test_each_listed_kernel_computes_in_integers_what_it_does_in_floats(mode, dtype, limit):
    assert FORMS.keys() == KERNELS.keys()
    errors = {}
    for kind in (kind for kind, kernel in KERNELS.items() if dtype in kernel.versions):
        w = Writer()
        model = w.model(FORMS[kind](w, w.input(*SHAPE), w.input(*SHAPE)))
        for op in model.main.ops:
            op.version = 2 if op.kind == "BROADCAST_TO" else 1
        quantised = quantiser_of(model, mode).quantised()
        assert not float_tensors(quantised), kind
        errors[kind] = error_of(quantised, model)
    assert {kind: error for kind, error in errors.items() if not error < limit} == {}


def three_layers():
    w = Writer()
    h = w.input(2, 40)
    for seed, w.layer in enumerate(("first", "second", "third")):
        h = w.dense(h if seed == 0 else w.op("RELU", [h]), 40, seed)
    return w.model(h)


@pytest.mark.parametrize(
    ("spared", "conversions", "integers"),
    [((), 0, {"in0", "out0"}), (["first"], 1, {"out0"}), (["second"], 2, {"in0", "out0"}), (["third"], 1, {"in0"})],
)
def test_a_spared_layer_is_float_and_so_is_an_input_or_output_beside_it(spared, conversions, integers):
    model = three_layers()
    quantised = quantiser_of(model, "int8-full").quantised(spared)
    assert sum("QUANTIZE" in kind for kind in kinds(quantised)) == conversions
    assert opened(quantised).scales.keys() == integers
    assert [op.layer for op in quantised.main.ops if op.kind == "FULLY_CONNECTED" and op.output.is_float] == [*spared]
    assert 0 < error_of(quantised, model) < 0.04


def test_int8_converts_once_around_a_run_of_layers_and_never_around_a_lone_dense_one():
    model = three_layers()
    quantised = quantiser_of(model, "int8").quantised()
    assert [kind for kind in kinds(quantised) if "QUANTIZE" in kind] == ["QUANTIZE", "DEQUANTIZE"]
    for op in model.main.ops:
        op.kind = op.kind.replace("RELU", "TANH")
    quantised = quantiser_of(model, "int8").quantised()
    assert kinds(quantised) == kinds(model) and not opened(quantised).scales
    assert [op.inputs[1].dtype for op in quantised.main.ops[::2]] == ["int8"] * 3
    assert 0 < error_of(quantised, model) < 0.15


@pytest.mark.parametrize(("mode", "dtype", "limit"), [("float16", "float16", 1e-3), ("dynamic", "int8", 0.03)])
def test_stored_weights_shrink_and_a_small_constant_stays(mode, dtype, limit):
    w = Writer()
    rows = w.op("GATHER", [weights(30, 40), ints(7, 2)], (2, 40), "Gather")
    h = w.dense(w.op("ADD", [w.input(2, 40), rows], options="Add"), 40)
    h = w.op("BATCH_MATMUL", [h, weights(40, 30)], (2, 30), "BatchMatMul")
    model = w.model(w.op("ADD", [h, number(1e-12)], options="Add"))
    quantised = quantiser_of(model, mode).quantised()
    constants = {x.value.size: x.dtype for x in quantised.main.tensors() if x.value is not None and x.dtype != "int32"}
    assert constants == {1200: dtype, 1600: dtype, 40: "float32", 1: "float32"}
    assert 0 < error_of(quantised, model) < limit


def test_what_must_stay_float_is_named_with_its_reason_and_keeps_its_nan():
    w = Writer()
    x = w.input(2, 8)
    w.layer = "cleaning"
    h = w.op("SELECT_V2", [w.op("NOT_EQUAL", [x, x], dtype="bool"), number(0.0), x], (2, 8))
    w.layer = "dense"
    h = w.dense(h, 8)
    w.layer = "wave"
    h = w.op("SIN", [h])
    w.layer = "mask"
    h = w.op("SOFTMAX", [w.op("ADD", [h, number([0] * 7 + [-1e30])], options="Add")], options="Softmax", beta=1.0)
    model = w.model(h)
    quantiser = quantiser_of(model, "int8-full")  # it sees no NaN
    quantised = quantiser.quantised()
    reasons = quantiser.float_layers(quantised)
    assert list(reasons) == ["cleaning", "wave", "mask"]
    assert "NaN" in reasons["cleaning"] and "SIN" in reasons["wave"] and "1e+30" in reasons["mask"]
    calls = inputs_for(model, 5)
    for call in calls:
        call["in0"][0, :3] = np.nan
    assert error_of(quantised, model, calls) < 0.06


@pytest.mark.parametrize(
    ("layer", "spared", "is_kept"), [(INPUT_GUARD, (), False), (INPUT_GUARD, ["dense"], True), ("own", (), True)]
)
def test_a_guard_goes_only_if_an_integer_input_cannot_set_it_off(layer, spared, is_kept):
    w = Writer()
    x = w.input(1, 1)
    w.layer = layer
    index = w.op("CAST", [w.op("GREATER", [x, number(1e6)], dtype="bool")], dtype="int32")
    w.op("GATHER", [ints([0]), index], (1, 1), "Gather", dtype="int32")
    w.layer = "dense"
    quantised = quantiser_of(w.model(w.dense(x, 2)), "int8-full").quantised(spared)
    assert ("GATHER" in kinds(quantised)) == is_kept


def test_a_state_leaves_with_the_scale_with_which_it_enters():
    w = Writer()
    frame, state = w.input(1, 4), w.input(1, 4)
    model = w.model(w.op("TANH", [w.op("ADD", [w.dense(state, 4), frame], options="Add")]))
    scales = opened(quantiser_of(model, "int8-full", states={"in1": "out0"}).quantised()).scales
    assert scales["out0"] == scales["in1"] != opened(quantiser_of(model, "int8-full").quantised()).scales["out0"]


@pytest.mark.parametrize("mode", ["int8-full", "int16x8", "int8"])
@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 1.0), (0.0, 0.0), (0.0, 3.0), (1e4, 0.0), (1e-6, 0.0)])
def test_a_layer_with_extreme_weights_runs_and_keeps_its_bias(mode, factor, offset):
    w = Writer()
    operands = [w.input(2, 8), number(weights(4, 8).value * factor), number([offset] * 4)]
    h = w.op("FULLY_CONNECTED", operands, (2, 4), "FullyConnected")
    model = w.model(w.dense(w.op("ADD", [h, h], options="Add"), 3))
    assert error_of(quantiser_of(model, mode).quantised(), model) < 0.04


@pytest.mark.parametrize(("width", "taps", "channels"), [(12, 7, 6), (12, 4, 6), (13, 7, 3)])
def test_a_strided_convolution_of_an_image_takes_pairs_of_columns(width, taps, channels):
    w = Writer()
    operands = [w.input(-1, 8, width, 3), weights(4, 3, taps, 3), weights(4)]
    shape = (-1, 3, (width - taps) // 2 + 1, 4)
    model = w.model(w.op("CONV_2D", operands, shape, "Conv2D", **WINDOW | {"strideW": 2, "strideH": 2}))
    quantised = quantiser_of(model, "int8-full").quantised()
    assert quantised.main.ops[-1].inputs[0].shape[-1] == channels and error_of(quantised, model) < 0.02


def test_a_truth_value_can_be_compared_again_and_an_index_stays_exact():
    w = Writer()
    x = w.input(1, 4)
    is_positive = w.op("GREATER", [w.op("CAST", [larger(w, x, number(0.0))]), number(0.0)], dtype="bool")
    w.layer = "places"
    places = w.op("MUL", [w.op("CAST", [ints(0, 3, 7, 999)]), number(1.0)], options="Mul")
    rows = w.op("GATHER", [weights(1000), w.op("CAST", [places], dtype="int32")], [4], "Gather")
    w.layer = "choice"
    model = w.model(w.op("SELECT_V2", [is_positive, rows, x], (1, 4)))
    quantiser = quantiser_of(model, "int8-full")
    quantised = quantiser.quantised()
    assert quantiser.float_layers(quantised) == {"places": "its result becomes a whole number, such as an index"}
    assert error_of(quantised, model, [{"in0": np.array([[1, 0.5, -1, 2]], np.float32)}]) < 0.03
