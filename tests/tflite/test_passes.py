"""Each pass leaves fewer or plainer ops, and the file computes what it did."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from harness.tflite import flatbuffer, passes, profile
from harness.tflite.ir import Tensor
from harness.tflite.shape_checks import add_shape_checks
from tests.tflite.graphs import WINDOW, Writer, inputs_for, ints, kinds, number, opened, weights

RELU = schema.ActivationFunctionType.RELU


def convolved(w, x, **fields):
    return w.op("CONV_2D", [x, weights(3, 1, 1, 2), weights(3)], (*x.shape[:3], 3), "Conv2D", **WINDOW, **fields)


def norm_behind_a_squeeze(w, is_read_too=False):
    h = w.op("SQUEEZE", [convolved(w, w.input(-1, 1, -1, 2))], (-1, -1, 3), "Squeeze", squeezeDims=[-3])
    y = w.op("ADD", [w.op("MUL", [h, weights(3, seed=1)], options="Mul"), weights(3, seed=2)], options="Add")
    y = w.op("EXPAND_DIMS", [w.op("RELU", [y]), ints(1)], (-1, 1, -1, 3))
    return [w.op("TANH", [y]), h] if is_read_too else [w.op("TANH", [y])]


def bias_along_another_axis(w):
    return [w.op("ADD", [w.reshape(w.dense(w.input(3, 2), 3), 3, 3), weights(3, 1)], options="Add")]


def scale_after_a_relu(w):
    return [w.op("MUL", [w.dense(w.input(3, 2), 3, fusedActivationFunction=RELU), number(-2.0)], options="Mul")]


def flattened_dense(w):
    x = w.input(-1, -1, 2)
    shape = w.op("SHAPE", [x], [3], "Shape", dtype="int32", outType=schema.TensorType.INT32)
    leading = w.op("GATHER", [shape, ints(0, 1)], [2], "Gather", dtype="int32")
    restored = w.op("CONCATENATION", [leading, ints([5])], [3], "Concatenation", dtype="int32")
    return [w.op("TANH", [w.op("RESHAPE", [w.dense(w.reshape(x, -1, 2), 5), restored], (-1, -1, 5))])]


def computed_shape(w):
    x = w.input(-1, 2, 3)
    shape = w.op("SHAPE", [x], [3], "Shape", dtype="int32", outType=schema.TensorType.INT32)
    rows = w.op("GATHER", [shape, ints(0)], [], "Gather", dtype="int32")
    rest = w.op("GATHER", [shape, ints(1, 2)], [2], "Gather", dtype="int32")
    width = w.op("REDUCE_PROD", [rest, ints([0])], [], "Reducer", dtype="int32")
    return [w.op("RESHAPE", [x, w.op("PACK", [rows, width], [2], "Pack", dtype="int32", valuesCount=2)], (-1, 6))]


def transposed_product(w):
    keys, queries = w.transpose(w.input(1, 5, 2, 3), 0, 2, 1, 3), w.transpose(w.input(1, 4, 2, 3), 0, 2, 3, 1)
    return [w.transpose(w.op("BATCH_MATMUL", [keys, queries], (1, 2, 5, 4), "BatchMatMul"), 0, 1, 3, 2)]


def there_and_back(w):
    return [w.transpose(w.transpose(w.op("TANH", [w.input(2, 3, 4)]), 1, 2, 0), 2, 0, 1)]


def flattened_channels_first(w):
    return [w.dense(w.reshape(w.transpose(w.input(2, 3, 4, 5), 0, 3, 1, 2), 2, 60), 3)]


def six_axes(w):
    h = w.transpose(w.reshape(w.input(1, 4, 36), 1, 2, 2, 3, 3, 4), 0, 1, 3, 4, 2, 5)
    h = w.op("MUL", [h, weights(3, 3, 1, 1)], options="Mul")
    h = w.op("MEAN", [h, ints(-1, -2)], (1, 2, 3, 3, 1, 1), "Reducer", keepDims=True)
    return [w.reshape(h, 2, 9)]


def padded_pool(w, activation=RELU, amount=1):
    h = convolved(w, w.input(1, 4, 4, 2), fusedActivationFunction=activation)
    size = 4 + 2 * amount
    h = w.op("PADV2", [h, ints([[0, 0], [amount] * 2, [amount] * 2, [0, 0]]), number(-np.inf)], (1, size, size, 3))
    return [w.op("MAX_POOL_2D", [h], (1, size - 1, size - 1, 3), "Pool2D", **WINDOW, filterWidth=2, filterHeight=2)]


def corrected_variance(w):
    x, axes = w.input(2, 5), ints([1])

    def mean(values):
        return w.op("MEAN", [values, axes], (2, 1), "Reducer", keepDims=True)

    centred = w.op("SUB", [x, mean(x)], options="Sub")
    terms = [mean(w.op("SQUARE", [centred])), w.op("SQUARE", [mean(centred)])]
    return [w.op("SUB", terms, options="Sub", fusedActivationFunction=RELU)]


def rare_ops(w):
    h = w.op("UNPACK", [w.input(1, 1, 3)], (1, 3), "Unpack", num=1)
    h = w.op("TILE", [h, ints(2, 1)], (2, 3))
    return [w.op("SELECT", [Tensor.constant(np.eye(2, 3, dtype=bool)), h, weights(2, 3)])]


def guarded(w):
    """It refuses values over 100, in the form that Keras and the converter give a guard."""
    x = w.input(2, 3)
    refused = w.op("GREATER", [x, number(100.0)], dtype="bool")
    refused = w.op("REDUCE_ANY", [refused, ints(0, 1)], (), "Reducer", dtype="bool")
    index = w.op("MUL", [w.op("CAST", [refused], dtype="int32"), ints(2)], options="Mul", dtype="int32")
    wrapped = w.op("ADD", [index, ints(1)], options="Add", dtype="int32")
    index = w.op("SELECT", [w.op("LESS", [index, ints(0)], dtype="bool"), wrapped, index], dtype="int32")
    zero = w.op("CAST", [w.op("GATHER", [ints([0]), index], (), "Gather", dtype="int32")])
    return [w.op("ADD", [w.op("TANH", [x]), zero], options="Add")]


CASES = {
    norm_behind_a_squeeze: "CONV_2D TANH",
    (lambda w: norm_behind_a_squeeze(w, is_read_too=True)): "CONV_2D SQUEEZE MUL ADD RELU EXPAND_DIMS TANH",
    bias_along_another_axis: "FULLY_CONNECTED RESHAPE ADD",
    scale_after_a_relu: "FULLY_CONNECTED MUL",
    flattened_dense: "FULLY_CONNECTED TANH",
    computed_shape: "RESHAPE",
    transposed_product: "TRANSPOSE TRANSPOSE BATCH_MATMUL",
    there_and_back: "TANH",
    flattened_channels_first: "RESHAPE FULLY_CONNECTED",
    six_axes: "RESHAPE TRANSPOSE RESHAPE MUL RESHAPE MEAN RESHAPE",
    padded_pool: "CONV_2D PAD MAX_POOL_2D",
    (lambda w: padded_pool(w, activation=0)): "CONV_2D PADV2 MAX_POOL_2D",
    (lambda w: padded_pool(w, amount=2)): "CONV_2D PADV2 MAX_POOL_2D",
    corrected_variance: "MEAN SUB SQUARE MEAN",
    rare_ops: "RESHAPE MUL SELECT_V2",
    guarded: "GREATER CAST SUM GREATER CAST GATHER TANH",
}


def lean(write):
    w = Writer()
    model = w.model(*write(w))
    changed = flatbuffer.read(flatbuffer.write(model))
    passes.make_lean(changed)
    return model, changed


@pytest.mark.parametrize("write", CASES, ids=[each.__name__ for each in CASES])
def test_the_passes_keep_what_a_file_computes(write):
    model, changed = lean(write)
    assert " ".join(kinds(changed)) == CASES[write]
    assert max(len(x.shape) for x in changed.main.tensors()) <= 4
    for (inputs,) in (inputs_for(model, free=3), inputs_for(model, free=5)):
        found = opened(changed)(inputs)
        for name, expected in opened(model)(inputs).items():
            np.testing.assert_allclose(found[name], expected, rtol=1e-5, atol=1e-5)


def test_every_pass_is_in_the_list():
    files = {path.stem for path in Path(passes.__file__).parent.glob("[!_]*.py")}
    assert files == {each.__name__ for each in passes.PASSES}


def test_a_guard_that_no_output_reads_still_refuses():
    with pytest.raises(RuntimeError, match="GATHER"):
        opened(lean(guarded)[1])({"in0": np.eye(2, 3, dtype=np.float32) * 101})


def test_shape_checks_refuse_only_a_fixed_axis():
    w = Writer()
    model = w.model(w.op("TANH", [w.input(-1, 3)]))
    add_shape_checks(model)
    assert opened(model)({"in0": np.ones((5, 3), np.float32)})["out0"].shape == (5, 3)
    for width in (2, 4):
        with pytest.raises(RuntimeError, match="GATHER"):
            opened(model)({"in0": np.ones((5, width), np.float32)})


def test_weights_are_stored_once_and_aligned_as_a_microcontroller_needs():
    w = Writer()
    content = flatbuffer.write(w.model(w.dense(w.dense(w.dense(w.input(1, 3), 3), 3), 5)))
    for stored in (weights(3, 3), weights(3), weights(5, 3), weights(5)):
        assert content.count(stored.value.tobytes()) == 1 and content.find(stored.value.tobytes()) % 16 == 0


def test_the_profile_counts_what_xnnpack_leaves_and_finds_the_layer_with_the_work():
    w = Writer()
    h = w.op("CUMSUM", [w.op("TANH", [w.input(64, 8)]), ints(1)], options="Cumsum")
    w.layer = "huge"
    model = w.model(w.dense(w.dense(h, 1024), 1024))
    found = profile.profile(model, list(inputs_for(model)[0].values()))
    assert found["counts"] == {"FULLY_CONNECTED": 2, "TANH": 1, "CUMSUM": 1}
    assert found["outside_xnnpack"] == {"CUMSUM": 1} and found["highest_rank"] == 2
    assert (found["slowest"][0]["op"], found["slowest"][0]["layer"]) == ("FULLY_CONNECTED", "huge")
