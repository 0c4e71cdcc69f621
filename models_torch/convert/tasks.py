"""Inside a worker: capturing a user's model, and running its state dict."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.errors import InputError, listed
from harness.graph.ir import Graph
from harness.model.cases import GIVEN, Cases, make_cases, save_cases, save_groups, tolerance_for
from harness.model.factory_source import UserSource
from harness.model.inputs import Axes, chosen_axes, find_axes
from harness.model.user_data import given_inputs
from harness.porting.user.running import run_cases
from harness.workers.task_loop import Context
from harness.workloads.description import Tensors
from models_torch.convert.capture import Capture
from models_torch.convert.user_model import UserModel, load_user_model


def capture(
    context: Context,
    source: dict[str, Any],
    work: str,
    dynamic: Sequence[str] = (),
    cautious: bool = False,
    state_dict: bool = False,
) -> dict[str, Any]:
    program = load_user_model(UserSource(**source))
    context.emit({})
    if state_dict:
        torch.save(dict(program.model.state_dict()), Path(work, "model.pt"))
    return capture_into(Path(work), program, context.receive()["ops"], dynamic, cautious)


def capture_into(
    work: Path, program: UserModel, supported: Collection[str], dynamic: Sequence[str] = (), cautious: bool = False
) -> dict[str, Any]:
    """Write the graph, the cases to verify on, and each module's output on the example."""
    found = find_axes(program.run, program.example)
    asked = chosen_axes(dynamic, found, program.example)
    taken = {place for places in asked.values() for place in places}
    tried = {name: places for name, places in found.items() if not taken & set(places)} | asked
    given = given_inputs(work / "data.npz", program.example, found) if (work / "data.npz").exists() else []
    cases = make_cases(program.run, program.example, tried, given)
    _check_cases(cases, asked, given)
    captured = Capture(program, supported, found, asked, cautious)
    graph = captured.graph()
    if any(captured.doubts.values()):
        cases = make_cases(program.run, program.example, tried, given, captured.doubts)
    cases = _within_limits(graph, cases, captured.notes)
    graph.save(work)
    save_cases(work, cases)
    save_groups(work / "modules.npz", {"outputs": _module_outputs(program)})
    parameters = dict(program.model.named_parameters())
    count = sum(parameter.numel() for parameter in parameters.values())
    notes = [*program.notes, *captured.notes]
    used = {node.name[1:] for node in graph.nodes if node.op == "parameter"}
    if unused := [name for name in parameters if name not in used]:
        notes.append(f"No output depends on {listed(unused, 4)}, so the port leaves them out.")
    return {
        "asked": asked,
        "free": captured.free,
        "parameters": count,
        "tolerance": tolerance_for(count, len(parameters)),
        "loops": sum(node.op == "loop" for node in graph.nodes),
        "notes": notes,
    }


def _check_cases(cases: Cases, asked: Axes, given: list[Tensors]) -> None:
    for axis in asked:
        if not any(axis in case.changed for case in cases.values()):
            raise InputError(
                f"The model ran with no other size of {axis}, so it cannot be freed. Leave it out of --dynamic."
            )
    if given and not any(name.startswith(GIVEN) for name in cases):
        raise InputError("The model fails on --data, or gives NaN. Check that it holds what the model takes.")


def _within_limits(graph: Graph, cases: Cases, notes: list[str]) -> Cases:
    """A model's slices, or a branch on a size, can bound a free axis."""
    for node in graph.inputs:
        for axis, (least, most) in enumerate(node.args["limits"]):
            if any(case.inputs[node.name].shape[axis] < least for case in cases.values()):
                cases = {name: case for name, case in cases.items() if case.inputs[node.name].shape[axis] >= least}
                notes.append(f"The files need at least {least} entries along axis {axis} of {node.name}.")
            if most is not None:
                notes.append(f"The files hold ONLY up to {most:,} entries along axis {axis} of {node.name}.")
    return cases


def _module_outputs(program: UserModel) -> Tensors:
    """Of each module without children, at its first call."""
    outputs: Tensors = {}
    names = {module: name for name, module in program.model.named_modules() if not [*module.children()]}

    def record(module: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.is_floating_point() and names[module] not in outputs:
            outputs[names[module]] = np.array(output.float().numpy())

    hooks = [module.register_forward_hook(record) for module in names]
    program.run(program.example)
    for hook in hooks:
        hook.remove()
    return outputs


def run_state_dict(context: Context, work: str, file: str, cases: list[str], factory: str) -> float:
    """In the factory's model, loaded as a user would."""
    program = load_user_model(UserSource(factory))
    program.model.load_state_dict(torch.load(Path(work, file), weights_only=True))
    return run_cases(
        lambda **inputs: program.run(dict(zip(program.example, inputs.values(), strict=True))), Path(work), cases
    )
