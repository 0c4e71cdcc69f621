"""What every task that runs one arm has in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

from safetensors.numpy import load_file

from harness.measure.serving import ServingRunner
from harness.model.inference_job import InferenceJob
from harness.workers.task import Context
from harness.workloads.contract import Runner, State, Trainer
from harness.workloads.job import Job


@dataclass(frozen=True)
class ArmTask:
    job: Job
    mode: str
    weights: Path
    """A file, so that no copy of them stays in the memory of a process that is measured."""

    def __str__(self) -> str:
        return f"{type(self).__name__} {self.mode}"

    def trainer(self, context: Context) -> Trainer:
        """Return the arm's trainer, at the first weights."""
        trainer = context.backend.trainer(self.job, self.mode)
        trainer.load(State(load_file(self.weights)))
        return trainer

    def uncounted_s(self, runner: Runner) -> float:
        """Return how much of the runner's set-up does not count as the arm's."""
        if isinstance(runner, ServingRunner):
            return runner.factory_s
        return cast(Trainer, runner).twin.factory_s if self.job.trains else 0.0

    def runner(self, context: Context) -> Runner:
        if isinstance(self.job, InferenceJob):
            return ServingRunner(self.job, self.mode, context)
        return self.trainer(context) if self.job.trains else context.backend.pipeline(self.job, self.mode)
