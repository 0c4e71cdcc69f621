"""Each private API that twinbench uses still does what `models_tf.compat` says."""

import numpy as np
import pytest

from harness.comparing.mode_check import CheckModes
from harness.workers.launcher import Launcher
from tests.frameworks import inside


@inside("tf")
def test_inner_layers_and_own_variables(framework):
    import keras

    from models_tf import compat

    outer = keras.layers.Layer()
    outer.middle = keras.layers.Layer()
    outer.middle.dense = keras.layers.Dense(2)
    outer.middle.dense.build((None, 3))
    gain = outer.add_weight(shape=(2,), name="gain")
    outer.add_weight(shape=(2,), trainable=False)
    assert compat.all_layers(outer) == [outer, outer.middle, outer.middle.dense]
    assert compat.inner_layers(outer) == [outer.middle]
    (own,) = compat.own_trainable_variables(outer)
    assert own is gain


@inside("tf")
def test_adam_moments(framework):
    import keras
    import tensorflow as tf

    from models_tf import compat

    variables = [keras.Variable(np.zeros(size, np.float32)) for size in (1, 2)]
    adam = keras.optimizers.Adam(beta_1=0.5, beta_2=0.5)
    adam.apply([tf.fill([1], 4.0), tf.fill([2], 6.0)], variables)
    first, second = compat.adam_moments(adam)
    assert [each.numpy().tolist() for each in first] == [[2], [3, 3]]
    assert [each.numpy().tolist() for each in second] == [[8], [18, 18]]


@inside("tf")
def test_accept_any_input_shape(framework):
    import keras

    from models_tf import compat

    x = keras.Input((5, 3))
    for model in (keras.Model(x, keras.layers.Dense(2)(x)), keras.Sequential([x, keras.layers.Dense(2)])):
        compat.accept_any_input_shape(model)
        assert model(np.ones((1, 7, 3), np.float32)).shape == (1, 7, 2)
    dense = model.layers[0]
    compat.accept_any_input_shape(dense)
    assert dense.input_spec is not None


@inside("tf")
def test_origin_and_recorded_calls(framework):
    import keras

    from models_tf import compat

    first, second = keras.Input((3,)), keras.Input((3,))
    dense = keras.layers.Dense(2)
    dense(first)
    origin = compat.origin_of(dense(second))
    assert origin.operation is dense and origin.input_tensors[0] is second
    assert compat.origin_of(keras.ops.multiply(first, 7)).arguments[1] == 7
    calls = compat.replace_recorded_calls(dense, [])
    dense(second)
    assert len(calls) == 2 and dense.input is second
    compat.replace_recorded_calls(dense, calls)
    assert dense.input is first


@inside("tf")
def test_operations_are_recognised_with_their_arguments(framework):
    import keras
    from keras import ops

    from models_tf import compat

    x = keras.Input(batch_shape=(4,))
    results = {
        "ADD": x + 1,
        "ARGMAX": ops.argmax(x, 0),
        "ARGMIN": ops.argmin(x, -1),
        "ARGSORT": ops.argsort(x),
        "BINCOUNT": ops.bincount(ops.cast(x, "int32")),
        "EXPM1": ops.expm1(x),
        "LOG1P": ops.log1p(x),
        "NONZERO": ops.nonzero(x)[0],
        "ONES_LIKE": ops.ones_like(x),
        "SCATTER_UPDATE": ops.scatter_update(x, np.zeros((1, 1), np.int32), np.ones(1, np.float32), reduction="max"),
        "SUM": ops.sum(x),
    }
    operations = {name: compat.origin_of(result).operation for name, result in results.items()}
    assert {name: compat.operation_kind(each) for name, each in operations.items()} == compat.OperationKind.__members__
    assert compat.operation_kind(keras.layers.Add()) is None
    assert compat.operation_kind(compat.origin_of(x - 1).operation) is None
    assert [compat.operation_axis(operations[name]) for name in ("ARGMAX", "ARGMIN")] == [0, -1]
    assert compat.scatter_reduction(operations["SCATTER_UPDATE"]) == "max"


@inside("tf")
def test_traced_functions(framework):
    import tensorflow as tf

    from models_tf import compat

    inner = tf.function(lambda x: tf.sin(x), jit_compile=True, autograph=False)
    outer = tf.function(lambda x: tf.while_loop(lambda x: x < 1, lambda x: [inner(x)], [x]), autograph=False)
    assert type(outer) is compat.function_class()
    graph = outer.get_concrete_function(tf.constant(0.0)).graph
    ops = [op for each in compat.called_graphs(graph).values() for op in each.get_operations()]
    assert {"Less", "Sin"} <= {op.type for op in ops}
    assert [op.type for op in ops if compat.is_compiled_by_xla(op)] == ["PartitionedCall"]


@inside("tf")
def test_the_stages_of_a_pipeline(framework):
    import tensorflow as tf

    from models_tf import compat

    numbers = tf.data.Dataset.range(8)
    stages = {
        "BATCH": numbers.batch(2),
        "UNBATCH": numbers.batch(2).unbatch(),
        "CACHE": numbers.cache(),
        "FLAT_MAP": numbers.flat_map(tf.data.Dataset.range),
        "SERIAL_MAP": numbers.map(tf.square),
        "PREFETCH": numbers.prefetch(1),
        "RECORD_READER": tf.data.TFRecordDataset([]),
        "REPEAT": numbers.repeat(3),
        "SHUFFLE": numbers.shuffle(5),
        "PARALLEL_MAP": numbers.map(tf.square, 2),
        "OPTIONS": numbers.with_options(tf.data.Options()),
        "PART": numbers.take(2),
        "FILTER": numbers.filter(lambda x: x > 1),
        "RANGE": numbers,
        "ZIP": tf.data.Dataset.zip(numbers, numbers),
        "OTHER": tf.data.Dataset.from_tensors(1),
    }
    assert {name: compat.dataset_kind(each) for name, each in stages.items()} == compat.DatasetKind.__members__
    by_window = numbers.group_by_window(lambda x: x % 2, lambda _, window: window.batch(2), 2)
    assert compat.dataset_kind(by_window) is compat.dataset_kind(numbers.padded_batch(2)) is compat.DatasetKind.BATCH
    assert compat.dataset_inputs(stages["CACHE"]) == [numbers]
    (graph,) = compat.dataset_graphs(stages["SERIAL_MAP"])
    assert "Square" in [op.type for op in graph.get_operations()] and not compat.dataset_graphs(numbers)
    assert (compat.repeat_count(stages["REPEAT"]), compat.repeat_count(numbers.repeat())) == (3, -1)
    assert compat.shuffle_buffer_size(stages["SHUFFLE"]) == 5
    one, same, other = (compat.shuffle_seed(numbers.shuffle(5, seed)) for seed in (1, 1, 2))
    assert one == same != other
    assert compat.reshuffles(stages["SHUFFLE"]) and not compat.reshuffles(numbers.shuffle(5, 0, False))
    assert (compat.batch_size(numbers.padded_batch(3)), compat.batch_size(numbers)) == (3, None)
    assert compat.map_function(stages["PARALLEL_MAP"]) is tf.square
    parts = [
        compat.same_part_of(each, tf.data.Dataset.range(4))
        for each in (numbers.take(1), numbers.skip(3), numbers.shard(2, 1))
    ]
    assert [list(part.as_numpy_iterator()) for part in parts] == [[0], [3], [1, 3]]


@inside("tf")
def test_a_global_seed_and_custom_gradients_are_seen(framework):
    import tensorflow as tf

    from models_tf import compat

    for seed in (1, None):
        tf.random.set_seed(seed)
        assert compat.has_global_seed() == bool(seed)

    def double(x):
        return 2 * x, lambda upstream: 2 * upstream

    decorated, seen = tf.custom_gradient(double), []
    with compat.watching_custom_gradients(lambda function, args, named: seen.append((function, float(args[0])))):
        assert decorated(tf.constant(3.0)) == 6
    decorated(tf.constant(4.0))
    assert seen == [(double, 3.0)]


def converter_of(function):
    import tensorflow as tf

    traced = tf.function(function, autograph=False)
    return tf.lite.TFLiteConverter.from_concrete_functions([traced.get_concrete_function(tf.ones([4, 4]))], traced)


def interpreter_of(model):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=model)
    interpreter.allocate_tensors()
    return interpreter


@inside("tf")
def test_a_slice_is_updated_in_a_converted_file(framework):
    import tensorflow as tf

    from models_tf import compat

    converter = converter_of(lambda x: compat.dynamic_update_slice(x, tf.ones([1, 4]), tf.constant([2, 0])))
    interpreter = interpreter_of(converter.convert())
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.zeros((4, 4), np.float32))
    interpreter.invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).sum(1).tolist() == [0, 0, 4, 0]


@pytest.mark.parametrize("value", ["0", "1"])
def test_onednn_follows_its_variable(value, monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", value)
    with Launcher().start("tf") as worker:
        worker.call(CheckModes([]))
    assert worker.started.framework.onednn == (value == "1")


@inside("tf")
def test_host_events_hold_a_call_its_stretches_and_its_ops(framework, tmp_path):
    import tensorflow as tf

    from models_tf import compat

    product = tf.function(lambda x: tf.matmul(x, x, name="product"))
    with tf.profiler.experimental.Profile(str(tmp_path)):
        product(tf.ones([200, 200]))
    events = [event for thread in compat.host_events(next(tmp_path.rglob("*.pb")).read_bytes()) for event in thread]
    (op,) = [event for event in events if event.is_op and event.name == "product"]
    around = [each for each in events if each.name == compat.EXECUTOR_EVENT and each.start <= op.start < each.end]
    assert around[0].run_id in {each.run_id for each in events if each.name == compat.FUNCTION_EVENT} - {None}


@inside("tf")
def test_a_layers_variables_arguments_and_masks(framework):
    import keras

    from models_tf import compat

    norm, dense = keras.layers.BatchNormalization(), keras.layers.Dense(2)
    norm.build((None, 2))
    assert [each.name for each in compat.own_variables(norm)] == ["gamma", "beta", "moving_mean", "moving_variance"]
    assert (
        compat.call_takes(norm, "training") and compat.call_takes(norm, "mask") and not compat.call_takes(dense, "mask")
    )
    tokens = np.array([[1, 0]])
    assert [compat.has_mask(keras.layers.Embedding(2, 2, mask_zero=flag)(tokens)) for flag in (True, False)] == [
        True,
        False,
    ]


@inside("tf")
def test_a_models_inputs_and_who_reads_them(framework):
    import keras

    from models_tf import compat

    first, second, dense = keras.Input((2,)), keras.Input((2,)), keras.layers.Dense(2)
    model = keras.Model({"a": first, "b": second}, dense(-first) + dense(second))
    assert compat.input_structure(model).keys() == {"a", "b"}
    assert compat.is_called_on(dense, second) and not compat.is_called_on(dense, first)


@inside("tf")
def test_attention_and_the_backends_functions_can_be_wrapped(framework):
    from unittest import mock

    import keras

    from models_tf import compat

    layer, x, calls = keras.layers.MultiHeadAttention(2, 3), np.ones((1, 5, 4), np.float32), []
    nn = compat.backend_module("nn")
    with (
        compat.wrapping_attention(layer, lambda step, call: calls.append(call) or step()),
        mock.patch.object(nn, "dot_product_attention", wraps=nn.dot_product_attention) as function,
    ):
        layer(x, x)
    assert [tuple(call.query.shape) for call in calls] == [(1, 5, 2, 3)] and function.call_count == 1


@inside("tf")
def test_building_eagerly_traces_no_call(framework):
    import keras
    import tensorflow as tf

    from models_tf import compat

    modes = []

    class Outer(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(2)

        def call(self, x):
            modes.append(tf.executing_eagerly())
            return self.dense(x)

    model = Outer()
    with compat.building_eagerly():
        model(np.ones((1, 3), np.float32))
    assert modes == [True] and model.built and len(model.weights) == 2


@inside("tf")
def test_looking_into_and_calling_traced_functions(framework):
    import tensorflow as tf

    from models_tf import compat

    gain = tf.Variable(3.0)
    inner = tf.function(tf.custom_gradient(lambda x: (tf.tanh(x), lambda gradient: gradient)), autograph=False)
    outer = tf.function(lambda x: {"y": inner(x) + gain}, autograph=False).get_concrete_function(tf.TensorSpec([]))
    (call,) = [op for op in outer.graph.get_operations() if op.type.endswith("PartitionedCall")]
    called = compat.function_graph(outer.graph, call.get_attr("f").name)
    assert [op.type for op in called.get_operations() if compat.has_custom_gradient(op)] == ["IdentityN"]
    assert compat.unchecked_call(outer)(tf.constant(0.0))["y"] == 3.0
    seen, x = [], tf.constant([1.0])
    with compat.watching_ops(lambda op, inputs, outputs: seen.append(op)):
        tf.exp(x)
    tf.tanh(x)
    assert seen == ["Exp"]


@inside("tf")
def test_an_optimisers_schedule_and_exclusions(framework):
    import keras

    from models_tf import compat

    schedule = keras.optimizers.schedules.CosineDecay(0.1, 5)
    plain, scheduled = keras.optimizers.AdamW(), keras.optimizers.AdamW(schedule)
    variables = [keras.Variable(0.0, name=name) for name in ("kernel", "bias")]
    scheduled.exclude_from_weight_decay(var_names=["bias"])
    scheduled.build(variables)
    assert (compat.schedule_of(plain), compat.schedule_of(scheduled)) == (None, schedule)
    assert (compat.excludes_from_decay(plain), compat.excludes_from_decay(scheduled)) == (False, True)
    assert [compat.decays(scheduled, variable) for variable in variables] == [True, False]


@inside("tf")
def test_loss_and_batches_as_in_fit(framework):
    import itertools

    import keras

    from models_tf import compat

    class Counting(keras.utils.PyDataset):
        epoch = 0

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return (np.array([10 * self.epoch + index]),)

        def on_epoch_end(self):
            self.epoch += 1

    class WithoutTraining(keras.Model):
        def compute_loss(self, x, y, y_pred, sample_weight):
            return y - y_pred

    assert [x.item() for (x,) in itertools.islice(compat.batches_as_in_fit(Counting()), 4)] == [0, 1, 10, 11]
    assert compat.loss_as_in_fit(WithoutTraining(), None, 5, 3, None, True) == 2


@inside("tf")
def test_call_with_captures(framework):
    import tensorflow as tf

    from models_tf import compat

    factor = tf.range(1000.0)  # a small one would become a constant
    function = tf.function(lambda x: [x * factor]).get_concrete_function(tf.TensorSpec([]))
    assert compat.call_with_captures(function, [tf.constant(2.0)], [factor + 1])[0][0] == 2
