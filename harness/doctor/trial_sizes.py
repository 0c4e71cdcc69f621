"""The small inputs on which a model is examined."""

from dataclasses import dataclass

import numpy as np

from harness.doctor.findings import Examination
from harness.model.inputs import Axes, Run, attempt, find_axes, fresh, resized, shrunk, size_of
from harness.workloads.description import Tensors

_SMALL, _LARGEST_BATCH = 12, 256
_LEAST_LENGTHS = (2, 8, 16, 32, 64)


@dataclass(frozen=True)
class Sizes:
    example: Tensors
    """At the user's real sizes."""
    small: Tensors
    axes: Axes
    least: int
    """The shortest length that the model takes. One that takes no short length has no time axis here."""

    @classmethod
    def of(cls, run: Run, example: Tensors, examination: Examination) -> "Sizes":
        with examination.stage("Running the model"):
            run(small := shrunk(run, example, _SMALL))
            axes = find_axes(run, small)
            lengths = _LEAST_LENGTHS if "time" in axes else ()
            least = next((each for each in lengths if attempt(run, resized(small, axes, {"time": each}))), 0)
        return cls(example, small, {name: places for name, places in axes.items() if least or name != "time"}, least)

    def real(self, axis: str) -> int:
        return size_of(self.example, self.axes[axis])

    def at(self, seed: int = 0, **sizes: int) -> Tensors:
        """Fresh values. An axis that the model does not let change keeps its size."""
        sizes |= {"time": max(sizes["time"], self.least)} if "time" in sizes else {}
        wanted = {axis: size for axis, size in ({"batch": 3} | sizes).items() if axis in self.axes}
        return fresh(resized(self.small, self.axes, wanted), np.random.default_rng(seed))

    def timed(self, length: int) -> Tensors:
        return self.at(time=length, batch=min(self.real("batch"), _LARGEST_BATCH) if "batch" in self.axes else 1)
