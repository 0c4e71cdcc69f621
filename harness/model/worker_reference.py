"""A user's model, or the twin that was generated from it, as the reference that parity holds every arm to."""

from dataclasses import dataclass
from typing import Any

from harness.data.windows import Batch
from harness.frameworks import framework_module
from harness.model.generated_workload import GeneratedSettings, GeneratedWorkload
from harness.model.workspace import Workspace
from harness.workers.task import Context, Task
from harness.workloads.reference import Pass
from harness.workloads.signatures import Tensors


@dataclass(frozen=True)
class ReferencePass(Task[Pass]):
    """Run the model once, in the precision of the weights."""

    workload: GeneratedWorkload
    settings: GeneratedSettings
    weights: Tensors
    batch: Batch
    training: bool
    trace: bool

    def run(self, context: Context) -> Pass:
        make = framework_module(context.framework, "convert.model_reference").ModelReference
        reference = context.keep("reference", lambda: make(self.workload, self.settings))
        done: Pass = reference.run(self.weights, self.batch, self.training, self.trace)
        return done


@dataclass(frozen=True)
class WorkerReference:
    """A `Reference` that runs in a lasting worker."""

    workload: GeneratedWorkload
    workspace: Workspace
    framework: str = "torch"

    def run(self, settings: Any, weights: Tensors, batch: Batch, training: bool, trace: bool = False) -> Pass:
        return self.workspace.call(
            self.framework, ReferencePass(self.workload, settings, weights, batch, training, trace)
        )
