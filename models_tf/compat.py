"""Every use of a private API of TensorFlow or Keras, each with the reason why no public one will do.

When a new release of either breaks twinbench, look here first: each function has a direct test. Every worker imports
this module, so the converter's internals, which are slow to import, are imported by the functions that need them.
"""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import Any, NamedTuple
from unittest import mock

import keras
import tensorflow as tf


def is_onednn_enabled() -> bool:
    """Return whether TensorFlow uses oneDNN. Unless told, it decides that by the processor, and only logs it."""
    from tensorflow.python.util import _pywrap_util_port

    return bool(_pywrap_util_port.IsMklEnabled())


# Layers and optimisers


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layer and every layer inside it, at any depth. `layers` exists only on models, and goes one deep."""
    return list(layer._flatten_layers())


def inner_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layers that this one holds directly. `layers` exists only on models."""
    return list(layer._layers)


def own_trainable_variables(layer: keras.Layer) -> list[keras.Variable]:
    """Return the trainable variables that the layer made itself. The public list adds those of its inner layers."""
    return list(layer._trainable_variables)


def own_variables(layer: keras.Layer) -> list[keras.Variable]:
    """Return the weights that the layer made itself. The public list adds those of its inner layers."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def call_takes(layer: keras.Layer, argument: str) -> bool:
    """Return whether Keras hands `training` or `mask` to the layer's `call`. It decides that when the layer is made."""
    return bool(layer._call_has_training_arg if argument == "training" else layer._call_has_mask_arg)


def building_eagerly() -> contextlib.AbstractContextManager[Any]:
    """Return a context in which a layer without `build` has its inner layers built by its first call.

    Keras would first trace that call, which takes minutes for a long Python loop, and has no switch for it.
    """
    return mock.patch("keras.src.layers.layer.might_have_unbuilt_state", lambda layer: False)


def has_mask(x: Any) -> bool:
    """Return whether a tensor carries a mask. Keras keeps it in a private attribute."""
    return getattr(x, "_keras_mask", None) is not None


class AttentionCall(NamedTuple):
    """What multi-head attention attends with, after its projections."""

    query: tf.Tensor
    key: tf.Tensor
    value: tf.Tensor
    attention_mask: tf.Tensor | None = None
    training: Any = None
    return_attention_scores: bool = False
    use_causal_mask: bool = False


def wrapping_attention(
    layer: keras.layers.MultiHeadAttention, wrapper: Callable[[Callable[[], Any], AttentionCall], Any]
) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which the wrapper gets the step between the layer's projections, which is private."""
    step = layer._compute_attention

    def wrapped(*args: Any, **named: Any) -> Any:
        return wrapper(lambda: step(*args, **named), AttentionCall(*args, **named))

    return mock.patch.object(layer, "_compute_attention", wrapped)


def backend_module(name: str) -> Any:
    """Return a module, such as `nn`, of the functions behind `keras.ops`. Stock layers bypass the public names."""
    backend = importlib.import_module("keras.src.backend")
    return getattr(getattr(backend, "ops", backend), name)  # older releases have no `ops` in between


def loss_as_in_fit(model: keras.Model, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: Any) -> Any:
    """Return the model's `compute_loss`. An override of that may or may not take `training`."""
    return model._compute_loss(x, y, y_pred, sample_weight, training)


def schedule_of(optimiser: keras.optimizers.Optimizer) -> Any:
    """Return its schedule, or None. The public `learning_rate` gives only the current value."""
    return optimiser._learning_rate if callable(optimiser._learning_rate) else None


def excludes_from_decay(optimiser: keras.optimizers.Optimizer) -> bool:
    """Return whether `exclude_from_weight_decay` has been called. Not even the optimiser's config says so."""
    return hasattr(optimiser, "_exclude_from_weight_decay")


def decays(optimiser: keras.optimizers.Optimizer, variable: keras.Variable) -> bool:
    """Return whether weight decay applies to the variable. `exclude_from_weight_decay` can only be set."""
    return bool(optimiser._use_weight_decay(variable))


def batches_as_in_fit(data: keras.utils.PyDataset) -> Iterator[Any]:
    """Yield its batches without end, through the threads or processes that it asks for. Only `fit` starts those."""
    from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

    adapter = PyDatasetAdapter(data)
    while True:
        adapter.on_epoch_begin()
        yield from adapter.get_numpy_iterator()
        adapter.on_epoch_end()


def adam_moments(optimiser: keras.optimizers.Adam) -> tuple[list[keras.Variable], list[keras.Variable]]:
    """Return a built Adam's first and second moments, each in the order of the variables that it trains.

    The public `variables` mixes them with the step count and the learning rate, in an order that is not documented.
    """
    return list(optimiser._momentums), list(optimiser._velocities)


def accept_any_input_shape(layer: keras.Layer) -> None:
    """Stop a functional or sequential model from checking inputs against its `Input`. Leave other layers as they are.

    A Sequential checks in a functional model of its own, which it does not expose.
    """
    model = getattr(layer, "_functional", None) or layer
    if isinstance(model, keras.Function):
        model.input_spec = None


# The graph of a functional model


class Origin(NamedTuple):
    """The call that made a symbolic Keras tensor."""

    operation: keras.Operation
    arguments: list[Any]
    """Its positional arguments, constants included."""
    input_tensors: list[keras.KerasTensor]


def origin_of(x: keras.KerasTensor) -> Origin:
    """Return the call that made `x`. Keras has no public way from a tensor back to its inputs."""
    operation, call_number, _ = x._keras_history
    call = operation._inbound_nodes[call_number]
    return Origin(operation, list(call.arguments.args), list(call.input_tensors))


def input_structure(model: keras.Model) -> Any:
    """Return a model's inputs in the list or dict that it was made with. The public `inputs` is flat."""
    return (getattr(model, "_functional", None) or model)._inputs_struct


def is_called_on(layer: keras.Layer, x: keras.KerasTensor) -> bool:
    """Return whether any call of the layer takes `x` itself. The public `input` knows only the first call."""
    return any(each is x for call in layer._inbound_nodes for each in call.input_tensors)


def replace_recorded_calls(layer: keras.Layer, calls: list[Any]) -> list[Any]:
    """Replace the layer's record of its symbolic calls with `calls`, and return the record that it had.

    Saving and loading number a layer's calls by this record, and Keras has no public way to leave some out.
    """
    # This function is copied into the stand-alone model.py, so it may use nothing else from its module.
    attributes = vars(layer)  # assigning an attribute would make Keras track the list
    previous: list[Any] = attributes["_inbound_nodes"]
    attributes["_inbound_nodes"] = calls
    return previous


class OperationKind(Enum):
    """The functions of `keras.ops` that we recognise in a model, by the name of the private class that records each."""

    ADD = "Add"
    ARGMAX = "Argmax"
    ARGMIN = "Argmin"
    ARGSORT = "Argsort"
    BINCOUNT = "Bincount"
    EXPM1 = "Expm1"
    LOG1P = "Log1p"
    NONZERO = "Nonzero"
    ONES_LIKE = "OnesLike"
    SCATTER_UPDATE = "ScatterUpdate"
    SUM = "Sum"


def operation_kind(operation: keras.Operation) -> OperationKind | None:
    """Return which function of `keras.ops` made the operation, or None for any other. Their classes are not public."""
    if isinstance(operation, keras.Layer):  # there are layers called Add and Multiply too
        return None
    return next((kind for kind in OperationKind if kind.value == type(operation).__name__), None)


def operation_axis(operation: keras.Operation) -> int | None:
    """Return the `axis` that an argmax or argmin was called with. Only its private class keeps it."""
    return operation.axis


def scatter_reduction(operation: keras.Operation) -> str | None:
    """Return the `reduction` that a scatter_update was called with. Only its private class keeps it."""
    return operation.reduction


# Traced functions


def function_class() -> type:
    """Return the class of what `tf.function` makes. TensorFlow exports only its abstract base."""
    return type(tf.function(lambda: None))


def called_graphs(graph: tf.Graph) -> dict[str, tf.Graph]:
    """Return the graphs of the loops, branches and functions inside a graph, at any depth, by function name.

    The public `as_graph_def` gives copies, whose ops have lost their tracebacks.
    """
    functions = graph._functions.items()
    return {name: function.graph for name, function in functions if getattr(function, "graph", None) is not None}


def unchecked_call(function: Any) -> Callable[..., Any]:
    """Return a concrete function that takes exactly its flat tensors. Half of a public call is checks."""
    return lambda *tensors: function._call_flat(list(tensors), function.captured_inputs)


def function_graph(graph: tf.Graph, name: str) -> tf.Graph:
    """Return the graph of a function that an op of this graph calls, with its tracebacks; see `called_graphs`."""
    return graph._get_function(name).graph


def has_custom_gradient(op: tf.Operation) -> bool:
    """Return whether `tf.custom_gradient` has marked the op. Only a private attribute says so."""
    return "_gradient_op_type" in op.node_def.attr


@contextlib.contextmanager
def watching_ops(watch: Callable[[str, Any, Any], None]) -> Iterator[None]:
    """Call `watch` with the type, inputs and outputs of each eager op. Only TensorFlow's debugger has such a hook."""
    from tensorflow.python.framework import op_callbacks

    def callback(op_type: Any, inputs: Any, attributes: Any, outputs: Any, *names: Any, **named: Any) -> None:
        watch(str(op_type), inputs, outputs)

    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def watching_custom_gradients(watch: Callable[[Any, Any, Any], None]) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which `watch` gets the function and arguments of each eager call under `tf.custom_gradient`.

    The decorator may have been applied long before, so it is too late to wrap that.
    """
    from tensorflow.python.ops import custom_gradient

    run = custom_gradient._eager_mode_decorator

    def watched(function: Any, args: Any, named: Any) -> Any:
        watch(function, args, named)
        return run(function, args, named)

    return mock.patch.object(custom_gradient, "_eager_mode_decorator", watched)


def is_compiled_by_xla(op: tf.Operation) -> bool:
    """Return whether the op calls a function with `jit_compile=True`. Only a private attribute says so."""
    return "_XlaMustCompile" in op.node_def.attr


# tf.data has no public way to look into a pipeline.


class DatasetKind(Enum):
    """The stages of a pipeline that the doctor tells apart."""

    BATCH = "batch"
    """Any stage that puts examples together."""
    UNBATCH = "unbatch"
    CACHE = "cache"
    FILTER = "filter"
    FLAT_MAP = "flat_map"
    SERIAL_MAP = "map"
    """A map without `num_parallel_calls`."""
    PARALLEL_MAP = "parallel map"
    OPTIONS = "options"
    PART = "part"
    """A take, a skip or a shard."""
    PREFETCH = "prefetch"
    RECORD_READER = "records"
    REPEAT = "repeat"
    SHUFFLE = "shuffle"
    RANGE = "range"
    ZIP = "zip"
    OTHER = "other"


_DATASET_KINDS = {
    "Cache": DatasetKind.CACHE,
    "Filter": DatasetKind.FILTER,
    "FlatMap": DatasetKind.FLAT_MAP,
    "GroupByWindow": DatasetKind.BATCH,
    "Map": DatasetKind.SERIAL_MAP,
    "Options": DatasetKind.OPTIONS,
    "ParallelMap": DatasetKind.PARALLEL_MAP,
    **dict.fromkeys(["Take", "Skip", "Shard"], DatasetKind.PART),
    "Prefetch": DatasetKind.PREFETCH,
    "Repeat": DatasetKind.REPEAT,
    "Shuffle": DatasetKind.SHUFFLE,
    "Range": DatasetKind.RANGE,
    "Unbatch": DatasetKind.UNBATCH,
    "Zip": DatasetKind.ZIP,
}


def dataset_kind(dataset: tf.data.Dataset) -> DatasetKind:
    """Return what the last stage of a pipeline does. Only the name of its private class says so."""
    name = type(dataset).__name__.strip("_").removesuffix("Dataset")
    if name in _DATASET_KINDS:
        return _DATASET_KINDS[name]
    if "batch" in name.lower():
        return DatasetKind.BATCH
    return DatasetKind.RECORD_READER if "Record" in name else DatasetKind.OTHER


def dataset_inputs(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    """Return the datasets that the last stage reads from."""
    return list(dataset._inputs())


def dataset_graphs(dataset: tf.data.Dataset) -> list[tf.Graph]:
    """Return the traced graphs of the functions that the last stage applies, such as a map's."""
    return [wrapper.function.graph for wrapper in dataset._functions()]


def repeat_count(dataset: tf.data.Dataset) -> int:
    """Return the count of a `repeat` stage, which is -1 if it has no end."""
    return int(dataset._count)


def shuffle_buffer_size(dataset: tf.data.Dataset) -> int:
    """Return the buffer size of a `shuffle` stage."""
    return int(dataset._buffer_size)


def shuffle_seed(dataset: tf.data.Dataset) -> int | None:
    """Return a number that is the same for two `shuffle` stages with the same seeds, or None if it has none."""
    seeds = int(dataset._seed), int(dataset._seed2)
    return hash(seeds) % 2**31 if any(seeds) else None


def reshuffles(dataset: tf.data.Dataset) -> bool:
    """Return whether a `shuffle` stage takes another order in each pass."""
    return dataset._reshuffle_each_iteration is not False


def batch_size(dataset: tf.data.Dataset) -> int | None:
    """Return the size of a `batch` or `padded_batch` stage, or None for any other."""
    return int(dataset._batch_size) if hasattr(dataset, "_batch_size") else None


def same_part_of(dataset: tf.data.Dataset, other: tf.data.Dataset) -> tf.data.Dataset:
    """Apply the last stage of `dataset`, which is a take, a skip or a shard, to `other`."""
    if hasattr(dataset, "_num_shards"):
        return other.shard(dataset._num_shards, dataset._index)
    return other.take(dataset._count) if "Take" in type(dataset).__name__ else other.skip(dataset._count)


def map_function(dataset: tf.data.Dataset) -> Callable[..., Any]:
    """Return the Python function that a `map` stage was given."""
    function: Callable[..., Any] = dataset._map_func._func
    return function


def has_global_seed() -> bool:
    """Return whether `tf.random.set_seed` has been called. The seed can be set, but not read."""
    from tensorflow.python.eager import context

    return context.global_seed() is not None


# The profiler. Its file is a protocol buffer whose class is not exported, with events that are not documented.

FUNCTION_EVENT = "FunctionRun"
"""The call of a traced function."""
EXECUTOR_EVENT = "ExecutorState::Process"
"""A stretch in which one thread runs that function's ops."""


class HostEvent(NamedTuple):
    name: str
    start: float
    end: float
    is_op: bool
    run_id: int | None
    """The same for a function's call and all of its stretches."""


def host_events(profile: bytes) -> list[list[HostEvent]]:
    """Return the events of each of the host's threads in an `.xplane.pb` file, with times in seconds."""
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    (plane,) = [each for each in xplane_pb2.XSpace.FromString(profile).planes if each.name == "/host:CPU"]
    id_keys = {key for key, metadata in plane.stat_metadata.items() if metadata.name == "id"}
    # An op's event is called NAME:TYPE, and is displayed as TYPE.
    names = {key: each.name.removesuffix(f":{each.display_name}") for key, each in plane.event_metadata.items()}
    op_keys = {key for key, each in plane.event_metadata.items() if names[key] != each.name and "::" not in each.name}
    first_ns = min(line.timestamp_ns for line in plane.lines)
    threads = []
    for line in plane.lines:
        events = []
        for event in line.events:
            start = (line.timestamp_ns - first_ns) * 1e-9 + event.offset_ps * 1e-12
            end = start + event.duration_ps * 1e-12
            run_id = next((stat.int64_value for stat in event.stats if stat.metadata_id in id_keys), None)
            events.append(HostEvent(names[event.metadata_id], start, end, event.metadata_id in op_keys, run_id))
        threads.append(events)
    return threads


# The TFLite converter


def dynamic_update_slice(x: tf.Tensor, update: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """Return `x` with `update` written at the indices `start`. No public op becomes TFLite's op for this."""
    from tensorflow.compiler.tf2xla.python import xla

    return xla.dynamic_update_slice(x, update, start)


def call_with_captures(function: Any, arguments: Sequence[tf.Tensor], captured: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Call a concrete function with other tensors in the place of those that it has captured.

    Only so can a tape inside a graph loop take the gradients of the tensors that a step reads from outside.
    """
    return list(function._call_flat(list(arguments), list(captured)))
