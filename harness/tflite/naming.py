"""Naming each op of a converted file after the layer of the source that it computes."""

from harness.graph.layer_names import WHOLE, NumberedLayers, number_in
from harness.tflite.ir import WEIGHTED, Model, Op, Subgraph, Tensor


def name_ops(model: Model, numbered: NumberedLayers) -> None:
    outputs = dict(zip(model.output_names, model.main.outputs, strict=True))
    known = {outputs[name]: number for name, number in numbered.of_outputs.items() if name in outputs}
    _name_in(model.main, numbered, known, WHOLE)


def _name_in(graph: Subgraph, numbered: NumberedLayers, known: dict[Tensor, int], outer: str) -> None:
    """An op that the converter has made up belongs to the layer that it reads from."""
    producers = graph.producers()
    for op in graph.ops:
        number = _number_of(op, known)
        earlier = next((producers[x].layer for x in op.inputs if x in producers), outer)
        op.layer = earlier if number is None else numbered.layers[number].name
        for called in op.subgraphs.values():
            _name_in(called, numbered, known, op.layer)


def _number_of(op: Op, known: dict[Tensor, int]) -> int | None:
    by_weights = number_in(f"{op.inputs[1].name};{op.layer}", is_weights=True) if op.kind in WEIGHTED else None
    numbers = (by_weights, number_in(op.layer), known.get(op.output))
    return next((number for number in numbers if number is not None), None)
