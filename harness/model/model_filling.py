"""Giving a hand-written model the weights and buffers of another, and saying why if it then computes otherwise."""

import dataclasses
from dataclasses import dataclass

from harness.errors import listed
from harness.model.axis_orders import AxisMove, input_moves
from harness.model.buffer_transfer import BufferPair, move_buffers, pair_buffers
from harness.model.cases import Case, CaseSet
from harness.model.layer_matching import Inspected, Layer, pair_layers
from harness.model.weight_transfer import LayerMatch, Transfer, transfer_weights


@dataclass(frozen=True)
class Filled:
    transfer: Transfer | None = None
    """None if the weights could not even be moved."""
    problem: str | None = None


def fill_model(
    model: Inspected, title: str, layers: list[Layer], buffers: list[Layer], probe: Case, cases: CaseSet
) -> Filled:
    """Give the model called `title` these weights, and hold it to the cases. The layers were watched on `probe`."""
    pairs = pair_layers(layers, model.layers(model.example))
    # What one model trains, the other may only store.
    sources = [*buffers, *(source for source, target in pairs if source and not target)]
    targets = [*model.buffers(), *(target for source, target in pairs if target and not source)]
    stored = pair_buffers(*([each for each in side if "value" in each.shapes] for side in (sources, targets)))
    moved = {layer for pair in stored for layer in pair}
    matched, unmatched = [], []
    for source, target in pairs:
        if source and target and source.signature == target.signature:
            matched.append((source, target))
        elif moved.isdisjoint((source, target)):
            unmatched.append(f"{source or 'nothing'} against {target or 'nothing'}")
    if unmatched:
        odd = listed(unmatched, 4)
        return Filled(problem=f"The models' layers do not match: {odd}. 'twinbench doctor' on both shows all.")
    ways = input_moves(probe.inputs, model)
    if not ways or len(model.run(model.example)) != len(probe.outputs):
        shapes = listed(x.shape for x in probe.inputs.values())
        wanted = f"the source's inputs, {shapes}, in any layout, and give as many outputs"
        return Filled(problem=f"{title} must take {wanted}.")
    transfer = _transfer(matched, stored, model, ways, probe, cases)
    return Filled(transfer, f"{transfer.problem} {_where(transfer)}" if transfer.problem else None)


def _transfer(
    layers: list[tuple[Layer, Layer]],
    buffers: list[BufferPair],
    model: Inspected,
    ways: list[list[AxisMove]],
    probe: Case,
    cases: CaseSet,
) -> Transfer:
    """Move the buffers too. If the outputs then differ, try with the target's own, which may mean other things."""
    own = {target.name: model.read(target.name) for _, target in buffers}
    move_buffers(buffers, model)
    transfer = transfer_weights(layers, model, ways, probe, cases)
    if transfer.problem and buffers:
        for name, tensors in own.items():
            model.write(name, tensors)
        without = transfer_weights(layers, model, ways, probe, cases)
        if not without.problem:
            return without
        move_buffers(buffers, model)
    matches = [LayerMatch(source.name, target.name, "buffer", None) for source, target in buffers]
    return dataclasses.replace(transfer, matches=[*transfer.matches, *matches])


def _where(transfer: Transfer) -> str:
    if transfer.difference is None:
        return "Every layer agrees, so the difference lies after the last one: an activation, a pooling or a reshape."
    source, target, reason = transfer.difference
    return (
        f"The first layer whose output differs is {target.name} ({source.name} in the source). Likely reason: {reason}."
    )
