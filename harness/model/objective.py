"""A user's model together with its loss: one function from a batch to the outputs and the loss.

A job captures this in the place of the model, so the generated twin computes the loss too.
"""

from dataclasses import dataclass, field
from pathlib import Path

from harness.workloads.recorded_job import Recording
from harness.workloads.signatures import Tensors

LOSS_OUTPUT = "loss"


@dataclass(frozen=True)
class Objective:
    """What a worker needs besides the factory to make that function. It gives the float outputs, and the loss last."""

    path: Path
    stock_loss: str | None
    """The `--loss` that is taken of the first output, or None for the factory's own."""
    recording: Recording = field(compare=False)

    @classmethod
    def on(cls, recording: Recording, stock_loss: str | None) -> "Objective":
        return cls(recording.path, stock_loss, recording)

    def example(self) -> Tensors:
        return self.recording.read([0])[0]
