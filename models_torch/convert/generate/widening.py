"""Having a graph compute in float64 between its float32 inputs and outputs."""

import dataclasses

from harness.graph.ir import Graph, Ref


def widen(graph: Graph) -> None:
    """Change the graph in place. Its stored tensors keep their type: the module converts them."""
    specs, inputs = graph.specs(), graph.inputs
    for node in graph.walk():
        if not any(node is each for each in inputs):
            node.outputs = [
                dataclasses.replace(s, dtype="float64") if s.dtype == "float32" else s for s in node.outputs
            ]
    casts = {
        node.ref: node.derived(f"{node.name}.wide", "cast", specs[node.ref].shape, "float64", x=node.ref)
        for node in inputs
        if specs[node.ref].dtype == "float32"
    }

    def widened(ref: Ref) -> Ref:
        return casts[ref].ref if ref in casts else ref

    graph.redirect(widened)
    graph.nodes = [*inputs, *casts.values(), *(node for node in graph.nodes if node.op != "input")]
    specs = graph.specs()
    for name, ref in graph.outputs.items():
        if specs[ref].dtype == "float64":
            graph.nodes.append(inputs[0].derived(f"{name}.narrow", "cast", specs[ref].shape, "float32", x=ref))
            graph.outputs[name] = graph.nodes[-1].ref
