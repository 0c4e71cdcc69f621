"""From the graph of a whole sequence, at one fixed length, to that of one chunk with its states.

Each node is visited once, with what is known of its operands in time. A node that treats each frame alone is kept, with
fewer frames. One that looks back gets a state, by its rule. One that looks ahead is refused.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.graph.ir import Graph, Node, Ref, Spec, map_refs
from harness.graph.streaming import recurrent_rules, window_rules  # noqa: F401  (they fill the table)
from harness.graph.streaming.builder import StreamBuilder, resized
from harness.graph.streaming.rules import RULES, each_frame
from harness.graph.streaming.timeline import FOR_EARLIER_FRAMES, LATER_FRAMES, NotCausal, Result, Summary, Timed
from harness.naming import unique_names
from harness.results.port_report import Stream, StreamOutput

_FILLED = {"zeros_like": 0, "new_zeros": 0, "ones_like": 1, "new_ones": 1, "full_like": None, "new_full": None}


def with_constants_for_fills(graph: Graph) -> None:
    """Make constants of ops such as `zeros_like`, which seem to read the frames but need only a shape."""
    for node in graph.nodes:
        value = node.args.get("fill_value", _FILLED[node.op]) if node.op in _FILLED else None
        if value is not None and not isinstance(value, Ref):
            shape: Any = node.outputs[0].shape
            graph.tensors[node.name] = np.full(shape, value, node.outputs[0].dtype)
            node.op, node.args = "constant", {}


def to_stream(whole: Graph, time_axes: Mapping[str, int], chunk: int) -> tuple[Graph, Stream]:
    """Return the stream's graph, and how it is called. The whole graph's length must be a multiple of `chunk`."""
    name, axis = next(iter(time_axes.items()))
    length = int(whole.specs()[Ref(name)].shape[axis])
    b = StreamBuilder(whole, length // chunk)
    results: dict[Ref, Result] = {}
    for node in whole.nodes:
        b.node = node
        if node.op == "input" and node.name in time_axes:
            axis, spec = time_axes[node.name], node.outputs[0]
            b.append(Node(node.name, "input", node.args, [Spec(resized(spec.shape, axis, chunk), spec.dtype)]))
            results[node.ref] = Timed(node.ref, axis, length, chunk)
        else:
            results |= {Ref(node.name, at): x for at, x in enumerate(_rewrite(b, node, results, length))}
    outputs = {name: _add_output(b, name, results.get(ref, ref)) for name, ref in whole.outputs.items()}
    names = unique_names([*whole.outputs, *(f"next_{name}" for name in b.next_states)])[len(whole.outputs) :]
    b.graph.outputs |= dict(zip(names, b.next_states.values(), strict=True))
    states = dict(zip(b.next_states, names, strict=True))
    b.graph.nodes.sort(key=lambda node: node.op != "input")
    return b.graph, Stream(chunk=chunk, time_axes=dict(time_axes), states=states, outputs=outputs)


def _rewrite(b: StreamBuilder, node: Node, results: Mapping[Ref, Result], length: int) -> list[Result]:
    operands = [results[ref] for ref in node.refs() if ref in results]
    summaries = [x for x in operands if isinstance(x, Summary)]
    is_timed = any(isinstance(x, Timed) for x in operands)
    if summaries and ((is_timed and node.op != "cat") or _spreads_over_time(b, node, length)):
        raise NotCausal(summaries[0].origin, FOR_EARLIER_FRAMES)
    if node.body and any(isinstance(results.get(ref), Timed) for ref in node.body.refs()):
        raise NotCausal(node, "reads the whole sequence in each step")
    b.node = copy.deepcopy(node)
    b.node.redirect(lambda ref: ref if isinstance(results.get(ref), Timed) else _plain(results.get(ref, ref)))
    if not is_timed:
        b.append(b.node)
        return (
            [Summary(Ref(node.name, at), summaries[0].origin) for at in range(len(node.outputs))] if summaries else []
        )
    args = map_refs(node.args, lambda ref: results.get(ref, ref))
    found = (RULES[node.op](b, **args) if node.op in RULES else None) or each_frame(b, **args)
    return [_settled(b, x) if isinstance(x, Timed) else x for x in found]


def _plain(result: Result) -> Ref:
    return result if isinstance(result, Ref) else result.ref


def _spreads_over_time(b: StreamBuilder, node: Node, length: int) -> bool:
    """Return whether it repeats a summary once for each frame, as an autoencoder does before its decoder."""
    if node.op == "loop":
        return bool(node.args["count"] == length)
    if node.op not in ("expand", "repeat", "tile"):
        return False
    return node.outputs[0].shape.count(length) > b.whole.specs()[node.args["x"]].shape.count(length)


def _settled(b: StreamBuilder, x: Timed) -> Timed:
    """Note where a tensor has begun to look ahead. Delay one that has lost its last frames, so that it ends in time."""
    surplus = x.surplus(b.calls)
    if surplus < 0 and x.padding:  # padded on the left and cut on the right, it is shifted
        x = b.unpadded(x)
        surplus = x.surplus(b.calls)
    if surplus < 0:
        x = b.delayed(x, -surplus)
    return x.changed(looks_ahead=(x.looks_ahead or b.node) if surplus > 0 else None)


def _add_output(b: StreamBuilder, name: str, result: Result) -> StreamOutput:
    if not isinstance(result, Timed):
        b.graph.outputs[name] = _plain(result)
        return StreamOutput(axis=None, warm_up=0)
    x = b.unpadded(result)
    if x.surplus(b.calls) > 0:
        raise NotCausal(x.looks_ahead or b.node, LATER_FRAMES if x.looks_ahead else "gives more frames than it takes")
    b.graph.outputs[name] = x.ref
    return StreamOutput(axis=x.axis, warm_up=x.delay)
