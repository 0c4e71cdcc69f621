"""Measuring how far rounding alone moves a source's outputs, by running it with other last bits."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from harness.model.cases import EXAMPLE, REPEATED, Case, CaseSet
from harness.model.inputs import jittered
from harness.model.source import Interface, ModelSource
from harness.model.thrift import run_each
from harness.model.workspace import Workspace
from harness.workers.task import Context, Task
from harness.workloads.signatures import Tensors

ROUNDING_TRIALS = 4


@dataclass(frozen=True)
class MeasureRounding(Task[dict[str, Tensors]]):
    """Return how far each case's outputs move in one trial. That is infinite where one is not finite."""

    source: ModelSource
    cases: dict[str, Case]
    trial: int
    side_by_side: bool

    def run(self, context: Context) -> dict[str, Tensors]:
        inputs = {}
        for title, case in self.cases.items():
            generator = np.random.default_rng(self.trial)
            inputs[title] = {name: jittered(x, generator) for name, x in case.inputs.items()}
        found = run_each(self.source.rounding_otherwise(context, self.trial), inputs, self.side_by_side)
        return {title: _distances(found.get(title, {}), case.outputs) for title, case in self.cases.items()}


def _distances(found: Tensors, expected: Tensors) -> Tensors:
    distances = {}
    for name, output in found.items():
        if output.shape == expected[name].shape:
            with np.errstate(invalid="ignore"):
                distance = np.abs(output.astype(np.float64) - expected[name])
            distances[name] = np.where(np.isnan(distance), np.inf, distance)
    return distances


@dataclass
class Rounding:
    """The trials of one source. Each is run once, for all files."""

    source: ModelSource
    interface: Interface
    _trials: dict[tuple[str, int], Tensors] = field(default_factory=dict)

    def added_to(self, cases: CaseSet, titles: Collection[str], trial: int, workspace: Workspace) -> CaseSet:
        """Return the set in which the rounding of these cases takes in one more trial."""
        same_as = {title: EXAMPLE if title == REPEATED else title for title in titles}
        missing = {title for title in same_as.values() if (title, trial) not in self._trials}
        is_thrifty = self.interface.thrift is not None
        if missing and is_thrifty:  # more rows cost next to nothing, and the next file may need them
            missing |= {title for title, case in cases.cases.items() if not case.changed and title != REPEATED}
        if missing:
            task = MeasureRounding(self.source, {title: cases.cases[title] for title in missing}, trial, is_thrifty)
            self._trials |= {
                (title, trial): moved for title, moved in workspace.call(self.interface.framework, task).items()
            }
        measured = dict(cases.cases)
        for title in titles:
            before = measured[title].rounding
            moved = {
                name: np.maximum(x, before.get(name, 0)) for name, x in self._trials[same_as[title], trial].items()
            }
            measured[title] = dataclasses.replace(measured[title], rounding={**before, **moved})
        return cases.with_cases(measured)
