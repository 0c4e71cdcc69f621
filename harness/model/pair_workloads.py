"""The workloads that have no generated twin: a user's job as one side of a pair or alone, and a bare pipeline."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.frameworks import framework_module
from harness.model.alignment import Alignment, OutputForm, joined, named_operations
from harness.model.factory import Factory
from harness.model.generated_workload import GeneratedSettings, GeneratedWorkload, Variable
from harness.workloads.contract import Twin
from harness.workloads.description import Workload
from harness.workloads.settings import Settings


@dataclass
class SideMatch:
    """How one model takes part. Its `PLACES_FILE` and `WEIGHTS_FILE` lie in its folder."""

    variables: dict[str, Variable] = field(default_factory=dict)
    """By names that both sides share. Empty if the models could not be matched."""
    layer_names: dict[str, str] = field(default_factory=dict)
    """By its own name for a layer: A's."""
    output_forms: list[OutputForm] = field(default_factory=list)
    alignment: Alignment | None = None


@dataclass(frozen=True, eq=False)
class SideWorkload(GeneratedWorkload):
    """One factory's job as it stands, with its weights under the names that both sides share."""

    match: SideMatch = field(kw_only=True)
    frameworks: Collection[str] = field(kw_only=True)
    """Those of both sides."""

    summary = "a job of yours"
    caveat = ""
    adjustments = ()

    def twin(self, framework: str, settings: GeneratedSettings, mode: str) -> Twin:
        program, _ = self.users_program(framework)  # no twin is spared its factory, so that counts
        inspection = framework_module(framework, "convert.inspection").Inspection(program)
        if self.match.alignment:
            self.match.alignment.apply(inspection)
        twin: Twin = framework_module(framework, "convert.generated_twin").twin_of(program, self, settings, mode)
        modules = named_operations(inspection, self.match.layer_names)
        return dataclasses.replace(twin, modules=lambda: modules)

    @property
    def rolls_loops(self) -> bool:
        return len(self.frameworks) == 1  # a Keras side has no graph to be rolled in, and neither may get more help

    @property
    def unjudged_weights(self) -> tuple[str, ...]:
        return tuple(name for name in self.variables if len(self.frameworks) > 1 and name.endswith("moving_variance"))

    def optimiser_adjustments(self) -> list[str]:
        if self.training and self.training.optimiser:
            return self.training.optimiser.adjustments(self.frameworks)
        return super().optimiser_adjustments() if "tf" in self.frameworks else []

    def joined_outputs(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        return joined(outputs, self.match.output_forms)


@dataclass(frozen=True, eq=False)
class PipelineWorkload(Workload):
    """A factory's bare pipeline. A step is fetching one batch."""

    factory: Factory

    name = "pipeline"
    summary = "a pipeline of yours"
    family = "pipeline"
    defaults = Settings()

    def describe(self, settings: Settings) -> dict[str, Any]:
        return {"name": self.name, "factory": str(self.factory), "batch_size": settings.batch_size}

    def step_values(self, settings: Settings) -> int:
        return 0  # its batches have been seen to fit

    def own_pipeline(self, framework: str) -> Any:
        return framework_module(framework, "convert.user_model").call_factory(self.factory)
