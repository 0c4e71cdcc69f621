"""A user's weights under their own names, for a job that shares them with no twin."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from harness.model.generated_workload import PLACES_FILE, WEIGHTS_FILE, Variable
from harness.model.source import ModelSource
from harness.workers.task import Context, Task


@dataclass(frozen=True)
class SaveOwnWeights(Task[dict[str, Variable]]):
    """Save the model's first weights and their places into the folder."""

    source: ModelSource
    folder: Path

    def run(self, context: Context) -> dict[str, Variable]:
        tensors, trained = self.source.inspect(context).own_tensors()
        save_file(tensors, self.folder / WEIGHTS_FILE)
        save_file({name: np.arange(x.size).reshape(x.shape) for name, x in tensors.items()}, self.folder / PLACES_FILE)
        return {name: Variable(x.shape, name, name in trained, folded=None) for name, x in tensors.items()}
