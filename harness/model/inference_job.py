"""The job of `--inference`: answering inputs with a model, or with a file that it was ported to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.data.descriptions import DataDescription
from harness.data.plan import Plan
from harness.data.windows import Batch
from harness.model.source import ModelSource
from harness.workloads.description import Workload
from harness.workloads.job import Job
from harness.workloads.recorded_job import Recording
from harness.workloads.settings import Settings
from harness.workloads.signatures import Run

FAMILY = "inference"


@dataclass(frozen=True, eq=False)
class ServedModel(Workload):
    source: ModelSource
    layer_names: Mapping[str, str] | None = None
    """For one side of a pair: by its own name for a layer, A's."""

    name = "model"
    summary = "a model that answers inputs"
    family = FAMILY
    defaults = Settings()

    def describe(self, settings: Settings) -> dict[str, Any]:
        return {**self.source.described(), "batch_size": settings.batch_size}

    def step_values(self, settings: Settings) -> int:
        return 0  # the source has run on these inputs


@dataclass(frozen=True)
class InferenceJob(Job):
    """A step is one call, from NumPy inputs to NumPy outputs. `folder` holds the twin that the source has generated."""

    workload: ServedModel
    description: DataDescription = field(kw_only=True)
    inputs: Recording = field(kw_only=True)
    open_file: Callable[[], Run] | None = None
    """For an arm that runs a ported file."""
    file: Path | None = None

    @property
    def has_model(self) -> bool:
        return True

    @property
    def data_description(self) -> DataDescription:
        return self.description

    @cached_property
    def plan(self) -> Plan:
        return Plan(len(self.inputs) * self.settings.batch_size, self.settings.batch_size, shuffle="never")

    def first_batches(self, count: int) -> list[Batch]:
        return self.inputs.read(range(min(count, len(self.inputs))))
