"""Matching the models of two factories, A and B: their layers, their settings, and where each keeps a weight."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from harness.errors import listed
from harness.model.alignment import Alignment, LastStep, OutputForm
from harness.model.axis_orders import MOVES, NO_MOVE, AxisMove, moved_inputs
from harness.model.cases import EXAMPLE, Case, CaseSet
from harness.model.factory_source import FactorySource
from harness.model.generated_workload import PLACES_FILE, WEIGHTS_FILE, Variable
from harness.model.inputs import fresh
from harness.model.layer_matching import Inspected, Layer, Place, pair_layers
from harness.model.layer_trace import layer_error
from harness.model.model_filling import fill_model
from harness.model.pair_workloads import SideMatch
from harness.model.source_outputs import check_repeatable
from harness.model.weight_transfer import Transfer, differing_settings, layers_with_weights
from harness.numerics import PARITY_TOLERANCES
from harness.workers.task import Context, Task
from harness.workloads.signatures import Tensors

_TOLERANCE = PARITY_TOLERANCES["float32"]
# By kind of layer and setting: each framework's default, in torch's terms.
_DEFAULTS = {
    ("batch norm", "momentum"): {"tf": 0.01, "torch": 0.1},
    **{(f"{kind} norm", "epsilon"): {"tf": 1e-3, "torch": 1e-5} for kind in ("batch", "layer", "group")},
}


@dataclass(frozen=True)
class Survey:
    """Model A, as far as B needs to know it."""

    framework: str
    layers: list[Layer]
    buffers: list[Layer]
    places: dict[str, dict[str, Place]]
    """By layer and role."""
    probe: Case
    dropout_rates: list[float]
    augmentations: list[str]


@dataclass(frozen=True)
class SurveyModel(Task[Survey]):
    source: FactorySource

    def run(self, context: Context) -> Survey:
        model = self.source.inspect(context)
        check_repeatable(model.run, model.example)
        is_blank = not any(x.any() for x in model.example.values())  # zeros would hide most differences
        inputs = fresh(model.example, np.random.default_rng(0)) if is_blank else model.example
        layers = layers_with_weights(model, model.layers(inputs))
        return Survey(
            framework=context.framework,
            layers=layers,
            buffers=layers_with_weights(model, model.buffers()),
            places={layer.name: model.places(layer.name) for layer in layers},
            probe=Case(inputs, model.run(inputs)),
            dropout_rates=model.dropout_rates(),
            augmentations=model.augmentations(),
        )


@dataclass
class Match:
    first: SideMatch = field(default_factory=SideMatch)
    second: SideMatch = field(default_factory=SideMatch)
    input_moves: list[AxisMove] = field(default_factory=list)
    """How each of A's inputs becomes B's."""
    aligned: list[str] = field(default_factory=list)
    """The frameworks' own differences, and what was done about each."""
    differences: list[str] = field(default_factory=list)
    """The user's differences that change the outputs."""
    training_differences: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class MatchModel(Task[Match]):
    """Give model B the weights of A, align what is the frameworks' doing, and name the rest."""

    source: FactorySource
    survey: Survey
    folders: tuple[Path, Path]

    def run(self, context: Context) -> Match:
        model, survey, match = self.source.inspect(context), self.survey, Match()
        check_repeatable(model.run, model.example)
        changes = self._align_settings(model, context.framework, match)
        cases = CaseSet({EXAMPLE: survey.probe}, _TOLERANCE)
        filled = fill_model(model, "B", survey.layers, survey.buffers, survey.probe, cases)
        transfer = filled.transfer
        if transfer is None or transfer.adapter is None or not self._outputs_agree(model, transfer, match):
            problem = str(filled.problem).replace("the source", "A").replace(" here,", " in B,")
            return Match(differences=[f"With A's weights, B is another model. {problem}"])
        match.input_moves = transfer.adapter.moves
        self._share_weights(model, transfer, match)
        names = [*(target.name for _, target in transfer.pairs), *(buffer.name for buffer in model.buffers())]
        match.second.alignment = Alignment.of(model, names, changes, self.folders[1] / "aligned.safetensors")
        self._compare_training(model, transfer, match)
        if any(move != NO_MOVE for move in match.input_moves):
            match.aligned.append("B takes its inputs with the axes in another order.")
        match.aligned += [
            f"The flatten order differs before {name}, so its weights were reordered." for name in transfer.reordered
        ]
        return match

    def _align_settings(self, model: Inspected, framework: str, match: Match) -> dict[str, dict[str, Any]]:
        """Give B's layers those of A's settings in which the two differ only by their frameworks' defaults."""
        changes: dict[str, dict[str, Any]] = {}
        for first, second in pair_layers(self.survey.layers, model.layers(model.example)):
            if framework == self.survey.framework or not (first and second):
                continue
            for key in differing_settings(first, second):
                if _is_the_frameworks_doing(key, {self.survey.framework: first, framework: second}):
                    changes.setdefault(second.name, {})[key] = first.settings[key]
        by_change: dict[str, list[str]] = {}
        for name, settings in changes.items():
            model.change(name, settings)
            for key, value in settings.items():
                by_change.setdefault(f"{key} of {value}", []).append(name)
        for change, names in by_change.items():
            match.aligned.append(
                f"B's {listed(names, 3)} got A's {change} (in torch's terms) for its framework's default."
            )
        return changes

    def _outputs_agree(self, model: Inspected, transfer: Transfer, match: Match) -> bool:
        """Find the form in which each pair of outputs agrees. One model may leave its softmax to the loss."""
        assert transfer.adapter is not None
        probe = self.survey.probe
        found = model.run(moved_inputs(probe.inputs, transfer.adapter.moves, model.example))
        for expected, output in zip(probe.outputs.values(), found.values(), strict=True):
            if expected.dtype.kind != "f":
                continue
            forms = next(_agreeing_forms(expected, output), None)
            if forms is None or transfer.difference:
                return False
            match.first.output_forms.append(forms[0])
            match.second.output_forms.append(forms[1])
            for side, form in zip("AB", forms, strict=True):
                if form.last_step is not LastStep.NONE:
                    match.aligned.append(f"{side}'s outputs are compared after a {form.last_step.value}.")
        return True

    def _share_weights(self, model: Inspected, transfer: Transfer, match: Match) -> None:
        """Name the weights that both models have after A's, and save their values and each side's places."""
        weights: Tensors = {}
        all_places: tuple[Tensors, Tensors] = {}, {}
        for first, second in transfer.pairs:
            sides = [self.survey.places[first.name], model.places(second.name)]
            shared = [role for role in sides[0] if role in sides[1]]
            for role in shared:
                name = f"{first.name}.{role}"
                has_extra = [
                    role == "bias" and "recurrent_bias" in own and "recurrent_bias" not in shared for own in sides
                ]
                weights[name] = first.tensors[role] + (first.tensors["recurrent_bias"] if has_extra[0] else 0)
                for own, side, places, is_folded in zip(
                    sides, (match.first, match.second), all_places, has_extra, strict=True
                ):
                    tensor, places[name], is_trained = own[role]
                    folded = own["recurrent_bias"].tensor if is_folded else None
                    side.variables[name] = Variable(places[name].shape, tensor, is_trained, folded)
                if first.name in transfer.orders and role != "bias":
                    all_places[1][name] = all_places[1][name][np.argsort(transfer.orders[first.name])]
            match.first.layer_names[first.name] = match.second.layer_names[second.name] = first.name
        for folder, places in zip(self.folders, all_places, strict=True):
            save_file({name: np.array(x, order="C") for name, x in places.items()}, folder / PLACES_FILE)
            save_file({name: np.array(x, order="C") for name, x in weights.items()}, folder / WEIGHTS_FILE)
        if any(variable.folded for side in (match.first, match.second) for variable in side.variables.values()):
            match.aligned.append(
                "Where torch has two biases and Keras one, their sum is trained and the second is zero."
            )

    def _compare_training(self, model: Inspected, transfer: Transfer, match: Match) -> None:
        """Name what leaves the outputs alone, but changes a training step."""
        differences = match.training_differences
        for first, second in transfer.pairs:
            for side, own, other in (("A", first, second), ("B", second, first)):
                if lacking := [role for role in own.shapes if role not in (*other.shapes, "recurrent_bias")]:
                    differences.append(f"Only {side}'s {own.name} has a {listed(lacking)}. Give both one, or neither.")
            if "momentum" in differing_settings(first, second):
                differences.append(
                    f"The momentum of {first.name} is {first.settings['momentum']} against "
                    f"{second.settings['momentum']}, in torch's terms. Keras's is 1 minus that: make them agree."
                )
        own_layers = model.layers(model.example)
        for side, layers, names in (("A", self.survey.layers, match.first), ("B", own_layers, match.second)):
            if alone := [layer.name for layer in layers if layer.name not in names.layer_names]:
                differences.append(
                    f"Only {side} trains {listed(alone, 4)}. Make it a parameter in both, or in neither."
                )
        rates = model.dropout_rates()
        if rates != self.survey.dropout_rates:
            first_rates, second_rates = (listed(each) or "none" for each in (self.survey.dropout_rates, rates))
            differences.append(f"The dropout rate is {first_rates} against {second_rates}. Give both the same.")
        if model.augmentations() != self.survey.augmentations:
            of_a, of_b = (listed(each) or "none" for each in (self.survey.augmentations, model.augmentations()))
            differences.append(f"The augmentation in the model is {of_a} against {of_b}. Give both the same.")


def _is_the_frameworks_doing(key: str, layers: dict[str, Layer]) -> bool:
    """Return whether two layers, by framework, differ in a setting although each was written the usual way."""
    values = {framework: layer.settings[key] for framework, layer in layers.items()}
    kind = layers["torch"].kind
    if key == "padding" and kind == "convolution":
        return _is_uneven_same(values["tf"], values["torch"], layers["torch"].settings["stride"])
    defaults = _DEFAULTS.get((kind, key))
    return defaults is not None and all(math.isclose(values[name] or 0, defaults[name]) for name in values)


def _is_uneven_same(in_keras: Any, in_torch: Any, strides: Sequence[int]) -> bool:
    """With a stride, Keras's `same` leaves out what no window reaches, where torch's number pads both sides."""
    if isinstance(in_keras, str) or isinstance(in_torch, str):
        return False
    for (before, after), (left, right), stride in zip(in_keras, in_torch, strides, strict=True):
        if not (left == right and after - before in (0, 1) and 0 <= left + right - before - after < stride):
            return False
    return any(map(any, in_keras))


def _agreeing_forms(expected: np.ndarray, found: np.ndarray) -> Iterator[tuple[OutputForm, OutputForm]]:
    """Yield the forms of A's and of B's output in which they agree, the plainest first."""
    steps = [(LastStep.NONE, step) for step in LastStep] + [(step, LastStep.NONE) for step in list(LastStep)[1:]]
    for (first_step, second_step), move in itertools.product(steps, MOVES if found.ndim > 2 else [NO_MOVE]):
        # The classes must come last before a softmax, so either side may be the one that moves.
        for forms in (
            (OutputForm(NO_MOVE, first_step), OutputForm(move, second_step)),
            (OutputForm(move if expected.ndim > 2 else NO_MOVE, first_step), OutputForm(NO_MOVE, second_step)),
        ):
            first, second = forms[0].apply(expected).squeeze(), forms[1].apply(found).squeeze()
            if layer_error(second, first) <= _TOLERANCE:
                yield forms
