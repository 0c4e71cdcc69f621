"""From a user's torch model to its graph, with all that the user should know about that graph."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path

from harness.errors import listed
from harness.graph.free_length import LENGTHS
from harness.graph.ir import Graph
from harness.model.capture import Capture
from harness.model.inputs import Axes, attempt, resized
from harness.model.source import Conversion
from models_torch import compat
from models_torch.convert.call_log import log_calls, log_training_calls, own_backward_passes
from models_torch.convert.tracer import TorchTracer
from models_torch.convert.user_model import UserModel
from models_torch.twins.augmentation_layer import AugmentationLayer

# Calls that change no output, so that they are worth no note if only training makes them.
_BOOKKEEPING = {"__get__", "dim", "size", "add_", "__float__", compat.BATCH_NORM_INPUT_CHECK}


def save_graph(
    model: UserModel, supported: Collection[str], found: Axes, asked: Axes, cautious: bool, folder: Path
) -> Conversion:
    """Capture the model into the folder. `supported` has the ops that Keras can build; see `Capture` for the rest."""
    capture = Capture(tracer_of(model, supported), found, asked, cautious)
    graph = capture.graph()
    graph.save(folder)
    layers = {name: layer for name, layer in model.model.named_modules() if isinstance(layer, AugmentationLayer)}
    training_only = [f"the augmentation in {name}" for name in layers]
    if training_only:
        capture.notes.append(f"These act only in training, and are NOT ported: {listed(training_only)}.")
    with _turned_off(layers.values()):
        capture.notes += _training_differences(model, found)
    if unused := _unused_parameters(model, graph):
        capture.notes.append(f"No output depends on {listed(unused, 4)}, so the port leaves them out.")
    if any(node.args.get("scale_grad_by_freq") for node in graph.walk()):
        capture.notes.append(
            "scale_grad_by_freq is NOT ported. In training, Keras takes an embedding's plain gradient."
        )
    return dataclasses.replace(capture.conversion(graph), training_only=training_only)


@contextlib.contextmanager
def _turned_off(layers: Collection[AugmentationLayer]) -> Iterator[None]:
    for layer in layers:
        layer.is_enabled = False
    try:
        yield
    finally:
        for layer in layers:
            layer.is_enabled = True


def _training_differences(model: UserModel, found: Axes) -> list[str]:
    """Return a note for each part of the model's training that the graph does not hold."""
    notes = []
    inputs = resized(model.example, found, {"batch": 3} if "batch" in found else {})
    if training := log_training_calls(model, inputs):
        only_in_training = set(training.names) - set(log_calls(model, inputs).names) - _BOOKKEEPING
        if only_in_training:
            notes.append(
                f"In training mode the model also calls {listed(sorted(only_in_training), 5)}. The Keras model "
                "has what inference mode computes, with its dropout and batch norm."
            )
    # torch overflows its stack when it frees the graph of a very long loop whose nodes Python has seen.
    short = resized(inputs, found, {"time": LENGTHS[1]} if "time" in found else {})
    if functions := own_backward_passes(model, inputs if attempt(model.run, short) is None else short):
        notes.append(
            f"The backward pass of {listed(functions)} is NOT ported. In training, Keras takes the plain gradient "
            "of its forward pass."
        )
    return notes


def _unused_parameters(model: UserModel, graph: Graph) -> list[str]:
    used = {node.name[1:] for node in graph.nodes if node.op == "parameter"}
    return [name for name, _ in model.model.named_parameters() if name not in used]


def tracer_of(model: UserModel, supported: Collection[str]) -> TorchTracer:
    return TorchTracer(model, supported)
