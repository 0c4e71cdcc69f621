"""The torch form of a loop: a plain `for` over the frames."""

from typing import Any

from harness.graph.ir import Node, Ref
from models_torch.convert.generate.statements import Statement
from models_torch.convert.generate.writer import Writer, form


def _moved_axis(dims: list[int]) -> int | None:
    """Return the axis that a permute moves to the front, or None if it does more than that."""
    return dims[0] if dims[1:] == sorted(dims[1:]) else None


def _frames(w: Writer, sequence: Ref, frame: Node) -> str:
    """Return what the `for` runs over to get the frames of a sequence, whose first axis is time."""
    made = w.nodes[sequence.node]
    if frame.outputs[0].size is not None:
        return f"range({w(made.args['end'])})"
    if made.op == "flip" and made.args["dims"] == [0]:
        return f"reversed({_frames(w, made.args['x'], frame)})"
    if made.op == "permute" and (axis := _moved_axis(made.args["dims"])):
        return f"{w(made.args['x'])}.unbind({axis})"
    return f"{w(sequence)}.unbind()"


@form("loop")
def loop(w: Writer, count: Any, sequences: list[Ref], initial: list[Ref]) -> None:
    node, step = w.node, w.node.body
    assert step is not None
    frames, carried = step.inputs[: len(sequences)], step.inputs[len(sequences) :]
    results = list(step.outputs.values())
    for frame in frames:
        is_counter = frame.outputs[0].size is not None
        wish = "step" if is_counter else "present" if frame.outputs[0].dtype == "bool" else "frame"
        w.values[frame.ref] = w.block.variable(wish, keep=True)
    for at, (state, first) in enumerate(zip(carried, initial, strict=True)):
        w.values[state.ref] = w.values[Ref(node.name, at)] = w.block.variable("state", keep=True)
        w.add(w.values[state.ref], w(first), is_movable=False)
    lists = [w.block.variable("outputs", keep=True) for _ in results[len(carried) :]]
    for each in lists:
        w.add(each, "[]", is_movable=False)

    over = [_frames(w, sequence, frame) for sequence, frame in zip(sequences, frames, strict=True)]
    header = f"zip({', '.join(over)}, strict=True)" if len(over) > 1 else over[0] if over else f"range({w(count)})"
    outer, w.statements = w.statements, []
    w.write(step)
    for each, result in zip(lists, results[len(carried) :], strict=True):
        w.add("", f"{each}.append({w(result)})")
    if carried:
        states = ", ".join(w(state.ref) for state in carried)
        w.add(states, ", ".join(map(w, results[: len(carried)])), is_movable=False)
    outer.append(Statement(", ".join(w(frame.ref) for frame in frames) or "_", header, body=w.statements))
    w.statements = outer
    for at, each in enumerate(lists, len(carried)):
        w.lists[Ref(node.name, at)] = each
        w.values[Ref(node.name, at)] = w.block.variable(node.module or "stacked")
        w.add(w(Ref(node.name, at)), f"torch.stack({each})")
