"""The torch twin of a user's model in float64, as the reference that parity holds both twins to."""

from typing import Any

import torch
from torch import Tensor

from harness.data.windows import Batch
from harness.model.generated_workload import GeneratedSettings, GeneratedWorkload
from harness.workloads.contract import Slot
from harness.workloads.reference import Pass, near_zero
from harness.workloads.signatures import Tensors
from models_torch import layer_map
from models_torch.convert.one_precision import OnePrecision


class ModelReference:
    def __init__(self, workload: GeneratedWorkload, settings: GeneratedSettings) -> None:
        self.factory = workload.factory
        self.twin = workload.twin("torch", settings.changed(workload.parity_changes), "eager")

    def run(self, weights: Tensors, batch: Batch, training: bool, trace: bool) -> Pass:
        """Run one pass in the precision of the weights."""
        twin = self.twin
        assert twin.slots is not None and twin.trace is not None
        dtype = next(torch.tensor(value).dtype for value in weights.values() if value.dtype.kind == "f")
        twin.model.to(dtype).train(training).zero_grad()
        slots = twin.slots()
        layer_map.write(slots, weights)
        inputs = twin.model_input({name: torch.tensor(value) for name, value in batch.items()})
        with self.factory.blamed(f"Training it in {dtype}"), _InPrecision(dtype) as watched:
            outputs = twin.model(inputs)
            judged = twin.outputs(inputs) if twin.outputs and not training else outputs.detach().numpy()
            calls = twin.trace(inputs) if trace else []
        loss = twin.loss(outputs, {})
        if training:
            loss.backward()
        trained = {name: slot for name, slot in slots.items() if slot.variable.requires_grad}
        return Pass(
            loss=loss.item(),
            outputs=judged,
            gradients=layer_map.read({name: _gradient(slot) for name, slot in trained.items()}),
            statistics=layer_map.read({name: slot for name, slot in slots.items() if name not in trained}),
            near_ties=watched.near_ties,
            layer_outputs={call.layer: call.outputs for call in calls},
        )


def _gradient(slot: Slot) -> Slot:
    gradient = slot.variable.grad
    return Slot(torch.zeros_like(slot.variable) if gradient is None else gradient.to_dense(), slot.layout)


class _InPrecision(OnePrecision):
    """Keeps a model that casts to float32 in the wanted precision, and counts its ReLUs that are near zero."""

    near_ties = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "relu" in getattr(func, "__name__", "") and isinstance(args[0], Tensor):
            self.near_ties += near_zero(args[0].detach().numpy())
        if self.dtype == torch.float32:  # as the arms run it, with whatever it computes in float64 by itself
            return func(*args, **(kwargs or {}))
        return super().__torch_function__(func, types, args, kwargs)
