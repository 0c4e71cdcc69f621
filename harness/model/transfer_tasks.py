"""Inside workers: look into one hand-written model, and fill another with its weights."""

import dataclasses
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.errors import InputError, listed
from harness.model.cases import (
    EXAMPLE,
    Cases,
    Outputs,
    judge,
    load_cases,
    make_cases,
    save_cases,
    save_groups,
    tolerance_for,
)
from harness.model.factory_source import UserSource
from harness.model.layer_matching import Inspected, load_layers, pair, save_layers
from harness.model.weight_transfer import WeightTransfer, arranged, arrangements, as_laid_in
from harness.workers.task_loop import Context
from harness.workloads.description import Tensors

# Masks aside, an example of zeros would hide most differences.
PROBE = "random input 1"


def inspected(framework: str, source: UserSource, returned: Any = None) -> Inspected:
    model: Inspected = importlib.import_module(f"models_{framework}.convert.inspection").inspected(source, returned)
    return model


def probe_of(cases: Cases) -> Tensors:
    return cases.get(PROBE, cases[EXAMPLE]).inputs


def survey(context: Context, source: dict[str, Any], work: str) -> dict[str, Any]:
    model = inspected(context.framework, UserSource(**source))
    cases = make_cases(model.run, model.example, {}, [])
    layers = [dataclasses.replace(layer, tensors=model.read(layer.name)) for layer in model.layers(probe_of(cases))]
    if not layers:
        raise InputError(f"The model of {source['factory']} has no weights to move.")
    save_cases(Path(work), cases)
    save_layers(Path(work), layers)
    count = sum(layer.parameters for layer in layers)
    return {
        "parameters": count,
        "tolerance": tolerance_for(count, sum(len(layer.shapes) for layer in layers)),
        "notes": model.notes,
    }


def outputs_on(cases: Cases, model: Inspected, arrangement: Sequence[Sequence[int]]) -> Outputs:
    """Under the source's names, and in its layout."""
    found = {name: model.run(arranged(case.inputs, arrangement, model.example)) for name, case in cases.items()}
    return {
        title: {
            name: as_laid_in(output, case.outputs[name])
            for name, output in zip(case.outputs, found[title].values(), strict=True)
        }
        for title, case in cases.items()
    }


def fill(context: Context, factory: str, work: str, tolerance: float) -> dict[str, Any]:
    model, cases, sources = (
        inspected(context.framework, UserSource(factory)),
        load_cases(Path(work)),
        load_layers(Path(work)),
    )
    pairs = pair(sources, model.layers(model.example))
    matched = [(a, b) for a, b in pairs if a and b and a.signature == b.signature]
    if len(matched) < len(pairs):
        odd = (f"{a or 'nothing'} against {b or 'nothing'}" for a, b in pairs if (a, b) not in matched)
        return {"problem": f"The models' layers do not match: {listed(odd, 4)}. 'twinbench doctor' on both shows all."}
    ways, outputs = arrangements(probe_of(cases), model), len(model.run(model.example))
    if not ways or outputs != len(cases[EXAMPLE].outputs):
        shapes = listed(x.shape for x in cases[EXAMPLE].inputs.values())
        return {
            "problem": f"{factory} must take the source's inputs, {shapes}, in any layout, and give as many outputs."
        }
    failures = []
    for way in ways:
        move = WeightTransfer(matched, model, arranged(probe_of(cases), way, model.example), tolerance)
        move.run()
        rows = [{"source": a.name, "target": b.name, "kind": a.kind, "error": move.error(a, b)} for a, b in move.pairs]
        answer = {"layers": rows, "arrangement": way, "notes": _notes(move, way)}
        if not (problem := judge(cases, outputs_on(cases, model, way), tolerance).problem):
            return answer | {"files": model.save(Path(work)), "problem": None}
        if first := move.first_difference():
            problem += (
                f" The first layer whose output differs is {first[1].name} ({first[0].name} in the source). "
                f"Likely reason: {first[2]}."
            )
        else:
            problem += (
                " Every layer agrees, so the difference lies after the last one: an activation, a pooling or a reshape."
            )
        failures.append(answer | {"problem": problem, "first_wrong_layer": first and first[1].name})
    return failures[0]


def _notes(move: WeightTransfer, way: list[tuple[int, int]]) -> list[str]:
    notes = ["The two models take their inputs with the axes in another order."] * any(a != b for a, b in way)
    targets = [target.name for source, target in move.pairs if source.name in move.reordered]
    return notes + [f"The flatten order differs before {name}, so its weights were reordered." for name in targets]


def run_filled(context: Context, factory: str, work: str, file: str, arrangement: list[list[int]]) -> None:
    """In a fresh model from the factory, loaded as a user would."""
    model = inspected(context.framework, UserSource(factory, str(Path(work, file))))
    save_groups(Path(work, "found.npz"), outputs_on(load_cases(Path(work)), model, arrangement))
