"""Training a twin with a plain loop, eagerly or through torch.compile."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.data.windows import Batch
from harness.workloads.contract import AfterStep, State, Trace, feed
from harness.workloads.description import Tensors
from harness.workloads.job import Job
from harness.workloads.recorded_job import RecordedJob
from models_torch import compat, layer_map
from models_torch.runtime.feeder import Feeder
from models_torch.runtime.job_updater import JobUpdater
from models_torch.runtime.recurrent_bfloat16 import keep_recurrent_layers_in_bfloat16
from models_torch.runtime.updater import PlainAdam, Updater, slots_beside


class LoopTrainer:
    """Takes training steps in a Python loop. With `mixed`, the forward pass computes in bfloat16."""

    def __init__(
        self,
        job: Job,
        mode: str,
        device: torch.device,
        mixed: bool = False,
        optimiser_options: Mapping[str, Any] | None = None,
    ) -> None:
        settings = job.settings
        torch.manual_seed(settings.seed)
        self.mode = mode
        self.device = device
        self.mixed = mixed
        self.twin = job.model.twin("torch", settings, mode)
        self.model: nn.Module = self.twin.model.to(device)
        if mixed and device.type == "cuda":
            keep_recurrent_layers_in_bfloat16(self.model)
        self.feeder = Feeder(job, settings.pipeline, device, mode == "compile", self.twin.pipeline)
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.slots = self.twin.slots() if self.twin.slots else layer_map.slots(self.model)
        self.updater: Updater
        if isinstance(job, RecordedJob):
            is_sparse = any(getattr(layer, "sparse", False) is True for layer in self.model.modules())
            fuses = mode != "eager" and not is_sparse  # XLA fuses the update, so the tuned arms do where torch can
            self.updater = JobUpdater(job, self.twin.own_optimiser, self.slots, fuses, optimiser_options)
        else:
            self.updater = PlainAdam(settings, self.parameters, self.slots, mode, optimiser_options)
        self.optimiser = self.updater.optimiser
        self.dynamic = None if job.shapes_vary else False
        self.input_wait_s: float | None = 0.0
        self.forward: Callable[[Any], Tensor] = self.twin.forward or self.model
        if mode == "compile" and not self.twin.forward:
            self.forward = torch.compile(self.model, dynamic=self.dynamic)

    def step(self, batch: dict[str, Any]) -> Tensor:
        return self.update(self.feeder.finish(batch))

    def _outputs(self, batch: dict[str, Any]) -> Tensor:
        x = self.twin.model_input(batch)
        if not self.mixed:
            return self.forward(x)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=self.mode != "cudagraph"):
            return self.forward(x).float()

    def update(self, batch: dict[str, Any]) -> Tensor:
        self.optimiser.zero_grad()
        loss: Tensor = self.twin.loss(self._outputs(batch), batch)
        loss.backward()
        self.optimiser.step()
        return loss.detach()

    def run(self, after_step: AfterStep, first_epoch: int = 0) -> None:
        feed(self, self.feeder.batches(first_epoch), self.step, after_step)

    def compilations(self) -> int:
        return compat.compiled_graph_count()

    def notes(self) -> list[str]:
        return [*dict.fromkeys(self.twin.notes), *(uncompiled_notes(self.model) if self.mode == "compile" else [])]

    def compiler_flags(self) -> dict[str, Any]:
        return {"dynamic": self.dynamic, **self.twin.flags} if self.mode == "compile" else {}

    def load(self, state: State) -> None:
        layer_map.write(self.slots, state.weights)
        self.updater.load(state)

    def state(self) -> State:
        return self.updater.state(layer_map.read(self.slots))

    def first_gradients(self) -> Tensors:
        return self.updater.first_gradients()

    def learning_rates(self, steps: Sequence[int]) -> Tensors:
        return self.updater.learning_rates(steps)

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters)

    def apply(self, gradients: Tensors) -> None:
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)
        layer_map.write(slots_beside(self.slots, {each: each.grad for each in self.parameters}), gradients)
        self.optimiser.step()

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> tuple[float, np.ndarray]:
        tensors = self._on_device(batch)
        self.model.eval()
        outputs = self._outputs(tensors)
        self.model.train()
        return float(self.twin.loss(outputs, tensors)), outputs.cpu().numpy()

    def outputs(self, batch: Batch) -> np.ndarray:
        if self.twin.outputs is None:
            return self.evaluate(batch)[1]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            return self.twin.outputs(self.twin.model_input(self._on_device(batch)))

    def trace(self, batch: Batch) -> Trace:
        x = self.twin.model_input(self._on_device(batch))
        self.model.eval()
        trace = self.twin.trace(x) if self.twin.trace else layer_map.layer_inputs(self.model, x)
        self.model.train()
        return trace

    def _on_device(self, batch: Batch) -> dict[str, Tensor]:
        return {name: torch.tensor(value, device=self.device) for name, value in batch.items()}

    def reseed(self, seed: int) -> None:
        torch.manual_seed(seed)


def uncompiled_notes(model: nn.Module) -> list[str]:
    """Return a note if torch.compile has left some of the model to run eagerly."""
    if not compat.uncompiled_reasons():
        return []
    recurrent = {f"nn.{type(layer).__name__}" for layer in model.modules() if isinstance(layer, nn.RNNBase)}
    reasons = {reason.strip().partition("\n")[0] for reason in compat.uncompiled_reasons()}
    return [f"torch.compile left part of the model uncompiled: {'; '.join(sorted(recurrent or reasons))}."]
