"""Capturing a user's model for one example, and rewriting it to take a chunk of frames and a state."""

import math
from collections.abc import Mapping
from pathlib import Path

from harness.errors import InputError
from harness.graph.ir import Graph
from harness.graph.passes import PassManager, Stage
from harness.graph.passes.prune import prune
from harness.graph.streaming.rewrite import to_stream, with_constants_for_fills
from harness.graph.streaming.signature import ChunkSignature
from harness.graph.streaming.timeline import ChunkTooShort, NotCausal
from harness.model.capture import Capture, Tracer
from harness.model.inputs import Axes, resized, size_of
from harness.workloads.signatures import Tensors

# With fewer frames, a slice of the last few could not be told from one that drops the first few.
_LEAST_FRAMES = 16


def no_stream(reason: object) -> InputError:
    return InputError(
        f"The model cannot stream: {reason}\nA stream needs layers that look only back, such as recurrent ones and "
        "convolutions that are padded on the left. Change that layer, or leave out --stream."
    )


def one_example(inputs: Tensors, axes: Axes) -> Tensors:
    return resized(inputs, axes, {"batch": 1} if "batch" in axes else {})


def save_stream(tracer: Tracer, found: Axes, asked_chunk: int | None, folder: Path) -> ChunkSignature:
    """Save the stream's graph into the folder. Unless the user has chosen, a chunk is as short as the strides allow."""
    example = one_example(tracer.example, found)
    time_axes = _time_axes(example, found)
    given = size_of(example, list(time_axes.items()))
    chunk, graphs = asked_chunk or 1, {}
    while True:
        length = math.ceil(max(given, _LEAST_FRAMES, 4 * chunk) / chunk) * chunk if "time" in found else given
        if length % chunk:
            raise InputError(
                f"The model takes exactly {length} frames, which are no whole number of chunks of {chunk}, so its "
                "stream cannot be verified. Choose a --chunk that divides them, or let the model take any length."
            )
        if length not in graphs:
            graphs[length] = _captured(
                tracer, found, resized(example, {"time": list(time_axes.items())}, {"time": length})
            )
        try:
            graph, layout = to_stream(graphs[length], time_axes, chunk)
        except NotCausal as reason:
            raise no_stream(reason) from None
        except ChunkTooShort as short:
            chunk *= short.factor
            continue
        if asked_chunk and chunk != asked_chunk:
            raise InputError(f"The model's strides do not divide a chunk of {asked_chunk}. Pass --chunk {chunk}.")
        prune(graph)
        graph.save(folder)
        return ChunkSignature.of(graph, layout)


def _time_axes(example: Tensors, found: Axes) -> Mapping[str, int]:
    """A model that fixes its length, as many in Keras do, is taken to have time next to its batch."""
    if "time" in found:
        if len(dict(found["time"])) < len(found["time"]):
            raise no_stream("one of its inputs has time along two axes, as an attention mask does")
        return dict(found["time"])
    first = next(iter(example.values()))
    if first.ndim < 2 or (first.ndim == 2 and first.dtype.kind == "f"):
        raise InputError("--stream needs an input with an axis of time, and the model has none. Leave it out.")
    axis = 1 - dict(found.get("batch", ())).get(next(iter(example)), 0)
    return {name: axis for name, x in example.items() if x.shape[:2] == first.shape[:2]}


def _captured(tracer: Tracer, found: Axes, example: Tensors) -> Graph:
    graph = Capture(tracer, found, asked={}, optional=(), inputs=example).graph()
    with_constants_for_fills(graph)
    PassManager(tracer.evaluator).run(graph, Stage.FOLD)
    return graph
