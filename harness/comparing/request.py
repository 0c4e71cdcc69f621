"""A request for a comparison: all that decides what is measured, and the command line that says the same."""

import dataclasses
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.data.file_source import Source, flags_text
from harness.measure.schedule import SHORTEST_SAMPLE_S, Schedule
from harness.model.source import JobRequest
from harness.model.sources import FactoryLike
from harness.results.phrases import setting_text
from harness.results.statistics import MIN_SAMPLES
from harness.workers.launcher import Launcher


@dataclass(frozen=True)
class Request:
    """The fields are `compare`'s arguments. A sweep names its folders by a hash of them, so keep their names."""

    workload: FactoryLike = "frae"
    data: Source | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    arms: str | Sequence[str] | None = None
    device: str = "cpu"
    threads: int | None = None
    precision: str = "float32"
    loss: str | None = None
    framework: str | None = None
    profile: bool = False
    rounds: int = MIN_SAMPLES
    budget: float | None = None
    quick: bool = False
    target_loss: float | None = None
    max_epochs: int = 50
    timeout: float | None = 900
    python: Mapping[str, str] = dataclasses.field(default_factory=dict)
    tune: bool = False
    explain: bool = False
    against: FactoryLike | None = None
    allow_different: bool = False
    inference: bool = False

    @property
    def is_training(self) -> bool:
        """Whether a model is trained with its own loss."""
        return not (self.inference or self.loss)

    @property
    def is_plain(self) -> bool:
        """Whether `compare` would search for the best switches without being asked."""
        return self.arms is None and not self.quick

    def launcher(self) -> Launcher:
        return Launcher(self.device, self.threads, self.timeout, self.python, precision=self.precision)

    def job_request(self) -> JobRequest:
        epochs = None if self.target_loss is None else max(1, self.max_epochs)
        return JobRequest(self.settings, self.data, self.loss, epochs)

    def schedule(self) -> Schedule:
        return Schedule(1, self.budget, SHORTEST_SAMPLE_S) if self.quick else Schedule(self.rounds, self.budget)

    def command(self) -> str:
        """Return the command line that runs this comparison again. A live object has to be put into a file for that."""
        words = ["twinbench", "compare"]
        for source in (self.workload,) if self.against is None else (self.workload, self.against):
            words.append(str(source) if isinstance(source, str | os.PathLike) else "FILE.py:FACTORY")
        return f"{shlex.join(words)} {flags_text(self._options())}".rstrip()

    def _options(self) -> dict[str, Any]:
        """Return the options that are not at their defaults, by name."""
        defaults = Request(tune=self.is_plain)
        options = {}
        for name, value in vars(self).items():
            if name not in ("workload", "against", "data", "settings") and value != getattr(defaults, name):
                options[name] = value
        if self.arms:
            options["arms"] = setting_text(self.arms)
        if self.python:
            options["python"] = [f"{name}={path}" for name, path in self.python.items()]
        if self.data:
            options["data"] = self.data.given_paths()
            options |= self.data.options()
        options["set"] = [f"{name}={setting_text(value)}" for name, value in self.settings.items()]
        return options
