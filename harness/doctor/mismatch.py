"""Two models that are meant to be the same. The first is surveyed in its worker, and the second judged in its own."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.doctor.findings import Examination
from harness.doctor.trial_sizes import Sizes
from harness.model.cases import DEEP_TOLERANCE, EXAMPLE, Case, judge, load_cases, save_cases
from harness.model.inputs import size_of
from harness.model.layer_matching import Inspected, Layer, Pair, load_layers, pair, save_layers
from harness.model.transfer_tasks import outputs_on
from harness.model.weight_transfer import WeightTransfer, arranged, arrangements, same_setting
from harness.results.phrases import significant
from harness.workloads.description import Tensors

_MOST_MOVED, _LONGEST = 50_000_000, 600
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_CURE = "Make them alike, if the difference is not meant."


def probe(sizes: Sizes) -> Tensors:
    """Two examples, at the real length unless that is very long."""
    length = {"time": min(sizes.real("time"), _LONGEST)} if "time" in sizes.axes else {}
    return sizes.at(batch=2, **length)


def survey_first(model: Inspected, sizes: Sizes, work: Path) -> None:
    inputs = probe(sizes)
    layers = model.layers(inputs)
    if sum(layer.parameters for layer in layers) <= _MOST_MOVED:
        layers = [dataclasses.replace(layer, tensors=model.read(layer.name)) for layer in layers]
    save_layers(work, layers)
    save_cases(work, {EXAMPLE: Case(inputs, model.run(inputs), [])})
    (work / "first.json").write_text(json.dumps({"dropout": model.dropout_rates(), "batch": _batch(inputs, sizes)}))


def _batch(inputs: Tensors, sizes: Sizes) -> int:
    return size_of(inputs, sizes.axes["batch"]) if "batch" in sizes.axes else len(next(iter(inputs.values())))


def judge_second(examination: Examination, model: Inspected, sizes: Sizes, work: Path) -> None:
    cases, first, facts = load_cases(work), load_layers(work), json.loads((work / "first.json").read_text())
    ways = arrangements(cases[EXAMPLE].inputs, model)
    inputs = arranged(cases[EXAMPLE].inputs, ways[0], model.example) if ways else probe(sizes)
    second = model.layers(inputs)
    pairs, scale = pair(first, second), 1.0 if ways else facts["batch"] / _batch(inputs, sizes)
    work_of = [sum(layer.multiply_adds for layer in side) for side in (first, second)]
    ratio = scale * work_of[1] / work_of[0] if min(work_of) else 1.0
    before = len(examination.findings)

    def find(evidence: str, layer: Layer | None, **figures: Any) -> None:
        place = (layer and layer.place) or examination.factory.definition()
        examination.find(
            "model-mismatch", evidence, place, _CURE, layer=layer and layer.name, cost_ratio=ratio, **figures
        )

    unlike = [(a, b) for a, b in pairs if not (a and b and a.signature == b.signature)]
    # The layer that explains most of the cost comes first.
    for rank, (a, b) in enumerate(sorted(unlike, key=lambda pair: -_extra_work(pair, scale))):
        counts = [sum(layer.parameters for layer in side) for side in (first, second)]
        cost = f" In all, {counts[0]:,} parameters stand against {counts[1]:,}, and {_cost(ratio)}." * (not rank)
        find(_unlike(a, b, first, second) + cost, b or a, other_layer=a and a.name, other_place=a and a.place)
    for a, b in ((a, b) for a, b in pairs if a and b and (a, b) not in unlike):
        if differences := list(_setting_differences(a, b)):
            find(
                f"{_title(a, first)} ({a.name} and {b.name}) differs in {'; '.join(differences)}.",
                b,
                other_layer=a.name,
            )
    if (rates := model.dropout_rates()) != facts["dropout"]:
        find(
            f"The dropout rates are {facts['dropout'] or 'none'} in the first model, "
            f"and {rates or 'none'} in the second.",
            None,
        )
    if not ways:
        find(f"The second model does not take the first's inputs, in any layout; on its own, {_cost(ratio)}.", None)
    elif not unlike and all(layer.tensors for layer in first):
        matched = [(a, b) for a, b in pairs if a and b]
        if (problem := _arithmetic(matched, model, ways, work)) and problem[1] not in (
            finding.figures["layer"] for finding in examination.findings[before:] if finding.figures["layer"]
        ):
            layer = next((layer for layer in second if layer.name == problem[1]), None)
            find(problem[0] + f" In all, {_cost(ratio)}." * (abs(ratio - 1) > 0.05), layer)
    elif not unlike:
        examination.notes.append(
            "The models are too large to run on the same weights, so only their layers were compared."
        )


def _arithmetic(
    pairs: list[tuple[Layer, Layer]], model: Inspected, ways: Sequence[Any], work: Path
) -> tuple[str, str | None] | None:
    cases, problems = load_cases(work), list[tuple[str, str | None]]()
    for way in ways:
        move = WeightTransfer(pairs, model, arranged(cases[EXAMPLE].inputs, way, model.example), DEEP_TOLERANCE)
        move.run()
        same_count = len(model.run(move.inputs)) == len(cases[EXAMPLE].outputs)
        if same_count and not judge(cases, outputs_on(cases, model, way), DEEP_TOLERANCE).problem:
            return None
        if first := move.first_difference():
            evidence = (
                "On the same weights, "
                f"the outputs first differ at {first[1].name} ({first[0].name} in the first model): {first[2]}."
            )
            problems.append((evidence.replace("the source", "the first"), first[1].name))
        else:
            problems.append(
                ("On the same weights every layer agrees, but the outputs differ: look after the last layer.", None)
            )
    return problems[0]


def _setting_differences(a: Layer, b: Layer) -> Any:
    """Padding may be a layer of its own in one model, so only running them can tell."""
    for key in a.settings:
        if key != "padding" and not same_setting(a.settings[key], b.settings.get(key, a.settings[key])):
            yield f"{key}: {a.settings[key]} against {b.settings[key]}" + " (as torch counts it)" * (key == "momentum")
    for role in sorted((a.shapes.keys() ^ b.shapes.keys()) - {"recurrent_bias"}):
        yield f"{role}: only the {'first' if role in a.shapes else 'second'} has one"


def _extra_work(pair: Pair, scale: float) -> float:
    return abs((pair[0].multiply_adds if pair[0] else 0) - scale * (pair[1].multiply_adds if pair[1] else 0))


def _title(layer: Layer, layers: Sequence[Layer]) -> str:
    at = [each for each in layers if each.kind == layer.kind].index(layer)
    kind = layer.kind + " layer" * (layer.kind in ("dense", "lstm", "gru", "rnn", "attention"))
    return f"The {_ORDINALS[at]} {kind}" if at < len(_ORDINALS) else f"{kind.capitalize()} number {at + 1}"


def _unlike(a: Layer | None, b: Layer | None, first: Sequence[Layer], second: Sequence[Layer]) -> str:
    if a and b:
        taps = [layer.shapes["kernel"][:-2] for layer in (a, b) if layer.kind.endswith("convolution")]
        sizes = ["x".join(map(str, each)) for each in taps]
        kernel = f" Its kernel size is {sizes[0]} against {sizes[1]}." if len(set(taps)) == 2 else ""
        return f"{_title(a, first)} is {a} in the first model, and {b} in the second.{kernel}"
    only, side, layers = (a, "first", first) if a else (b, "second", second)
    assert only is not None
    return f"{_title(only, layers)} of the {side} model, {only}, has no partner in the other."


def _cost(ratio: float) -> str:
    dearer, cheaper = ("second", "first") if ratio >= 1 else ("first", "second")
    return (
        f"the {dearer} model is predicted to cost {significant(max(ratio, 1 / ratio))} times as much as the {cheaper}"
    )
