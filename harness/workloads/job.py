"""A workload with its settings and data: all that a worker needs to build an arm."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.data.augmentation import Augmentation, Draws
from harness.data.examples import Examples
from harness.data.plan import Plan
from harness.data.windows import Windows
from harness.model.generated_workload import GENERATED_WORKLOAD
from harness.workloads import find_workload
from harness.workloads.description import TrainableWorkload, Workload

PARITY_STEPS = 10


@dataclass(frozen=True)
class Job:
    workload: Workload
    settings: Any
    folder: Path
    """Where `Examples.save` put the data."""
    shared_draws: bool = False
    """Whether augmentation takes the draws that both frameworks share, instead of its framework's generator."""

    def to_dict(self) -> dict[str, Any]:
        settings = dataclasses.asdict(self.settings)
        return {
            "workload": self.workload.name,
            "settings": settings,
            "folder": str(self.folder),
            "shared_draws": self.shared_draws,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Job":
        workload = (
            GENERATED_WORKLOAD if fields["workload"] == GENERATED_WORKLOAD.name else find_workload(fields["workload"])
        )
        return cls(
            workload, workload.defaults.changed(fields["settings"]), Path(fields["folder"]), fields["shared_draws"]
        )

    def with_settings(self, **changes: Any) -> "Job":
        return dataclasses.replace(self, settings=self.settings.changed(changes))

    @property
    def model(self) -> TrainableWorkload:
        assert isinstance(self.workload, TrainableWorkload)
        return self.workload

    @cached_property
    def examples(self) -> Examples:
        return Examples.load(self.folder)

    @cached_property
    def windows(self) -> Windows:
        """The training windows. Parity may ask for shorter ones than were saved."""
        return dataclasses.replace(self.examples.train, window=self.settings.window)

    @cached_property
    def plan(self) -> Plan:
        plan: Plan = self.settings.plan(len(self.windows))
        return plan

    @cached_property
    def augmentation(self) -> Augmentation | None:
        augmentation = Augmentation(self.settings.augment, self.examples.preprocessing.columns)
        return augmentation if augmentation.strengths else None

    def draws(self) -> Draws | None:
        if not (self.shared_draws and self.augmentation):
            return None
        shape = (self.settings.batch_size, self.settings.window, self.windows.values.shape[1])
        return self.augmentation.shared_draws(PARITY_STEPS, shape, self.settings.seed)
