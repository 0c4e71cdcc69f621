"""From a user's Keras model to its graphs, with all that the user should know about them."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

from harness.errors import listed
from harness.graph.ir import TORCH_GRAPH, Graph
from harness.model.capture import Capture
from harness.model.inputs import Axes
from harness.model.source import Conversion
from models_tf.convert.capture.tracer import KerasTracer
from models_tf.convert.capture.weights import named_variables
from models_tf.convert.user_model import UserModel


def save_graph(
    model: UserModel, supported: Collection[str], found: Axes, asked: Axes, cautious: bool, folder: Path
) -> Conversion:
    """Capture the model into the folder twice: for converted files, and with every axis free that can be, for torch.

    TFLite runs a fixed length faster, whereas a torch model is expected to take whatever its Keras source does.
    """
    tracer = KerasTracer(model)
    narrow = capture = Capture(tracer, found, asked, cautious)
    graph = narrow.graph()
    dataclasses.replace(graph, is_from_keras=True).save(folder)
    has_more_axes = bool(found.keys() - narrow.free.keys() - {"batch"})
    if has_more_axes and not (cautious or narrow.rolled_loops or narrow.notes):  # a loop's free length takes long runs
        wide = Capture(tracer, found, narrow.free, optional=list(found))
        graph = wide.graph()
        capture = dataclasses.replace(wide, asked=asked)
    graph.save(folder, TORCH_GRAPH)
    training_only = _training_only(tracer)
    capture.notes += _notes(model, graph, training_only)
    if "batch" in found and "batch" not in capture.free and not cautious:
        capture.notes.append("It could be traced only at its example's batch size. Take sizes with keras.ops.shape.")
    return dataclasses.replace(capture.conversion(graph), training_only=training_only, free_in_keras=narrow.free)


def _training_only(tracer: KerasTracer) -> list[str]:
    found = list(tracer.stand_ins.not_ported)
    if any(variable.constraint for variable in tracer.program.model.weights):
        found.append("the constraints on weights")
    if tracer.has_own_gradient:
        found.append("a tf.custom_gradient")
    return found


def _notes(program: UserModel, graph: Graph, training_only: list[str]) -> list[str]:
    notes = []
    used = {name[1:] for name in graph.tensors}
    weights = named_variables(program.model)
    if unused := [name for name, variable in weights.items() if variable.trainable and name not in used]:
        notes.append(f"No output depends on {listed(unused, 4)}, so the port leaves them out.")
    if training_only:
        notes.append(f"These act only in training, and are NOT ported: {listed(training_only, 8)}.")
    if program.has_own_losses:
        notes.append("The losses of its regularisers and of add_loss are NOT ported. Add them to your torch loss.")
    return notes


def tracer_of(model: UserModel, supported: Collection[str]) -> KerasTracer:
    return KerasTracer(model)
