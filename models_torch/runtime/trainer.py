"""Training a twin with a plain loop, eagerly or through torch.compile."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.data.windows import Batch
from harness.workloads.contract import AfterStep, Slot, State, Trace, feed
from harness.workloads.description import Tensors
from harness.workloads.job import Job
from models_torch import compat, layer_map
from models_torch.runtime.feeder import Feeder
from models_torch.runtime.recurrent_bfloat16 import keep_recurrent_layers_in_bfloat16

_MOMENTS = ("exp_avg", "exp_avg_sq")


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
        self.feeder = Feeder(job, settings.pipeline, device, compiled=mode == "compile")
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        # XLA fuses Adam's update, so the tuned arms take torch's fused one.
        options = optimiser_options or {"fused": mode != "eager" or None}
        self.optimiser = torch.optim.Adam(
            self.parameters,
            settings.learning_rate,
            (settings.beta1, settings.beta2),
            settings.epsilon,
            capturable=mode == "cudagraph" and device.type == "cuda",
            **options,
        )
        self.slots = self.twin.slots() if self.twin.slots else layer_map.slots(self.model)
        self.input_wait_s: float | None = 0.0
        self.forward: Callable[[Any], Tensor] = self.twin.forward or self.model
        if mode == "compile" and not self.twin.forward:
            self.forward = torch.compile(self.model, dynamic=False)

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
        if self.mode != "compile" or not compat.uncompiled_reasons():
            return []
        recurrent = {f"nn.{type(layer).__name__}" for layer in self.model.modules() if isinstance(layer, nn.RNNBase)}
        reasons = {reason.strip().partition("\n")[0] for reason in compat.uncompiled_reasons()}
        return [f"torch.compile left part of the model uncompiled: {'; '.join(sorted(recurrent or reasons))}."]

    def compiler_flags(self) -> dict[str, Any]:
        return {"dynamic": False, **self.twin.flags} if self.mode == "compile" else {}

    def load(self, state: State) -> None:
        layer_map.write(self.slots, state.weights)
        saved = self.optimiser.state_dict()
        saved["state"] = {
            index: {"step": torch.tensor(float(state.step)), **{name: torch.zeros_like(parameter) for name in _MOMENTS}}
            for index, parameter in enumerate(self.parameters)
        }
        self.optimiser.load_state_dict(saved)
        for moments, tensors in zip(self._moments(), (state.first_moment, state.second_moment), strict=True):
            if tensors:
                layer_map.write(moments, tensors)

    def state(self) -> State:
        first, second = map(layer_map.read, self._moments())
        step = min(int(self.optimiser.state[parameter]["step"]) for parameter in self.parameters)
        return State(layer_map.read(self.slots), first, second, step)

    def _moments(self) -> list[dict[str, Slot]]:
        return [self._slots_in([self.optimiser.state[each][name] for each in self.parameters]) for name in _MOMENTS]

    def _slots_in(self, companions: list[Any]) -> dict[str, Slot]:
        """Return the neutral slots of a list that has one entry for each trainable parameter."""
        by_parameter = dict(zip(self.parameters, companions, strict=True))
        trained = {name: slot for name, slot in self.slots.items() if slot.variable in by_parameter}
        return {name: dataclasses.replace(slot, variable=by_parameter[slot.variable]) for name, slot in trained.items()}

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters)

    def apply(self, gradients: Tensors) -> None:
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)
        layer_map.write(self._slots_in([parameter.grad for parameter in self.parameters]), gradients)
        self.optimiser.step()

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> tuple[float, np.ndarray]:
        tensors = self._on_device(batch)
        self.model.eval()
        outputs = self._outputs(tensors)
        self.model.train()
        return float(self.twin.loss(outputs, tensors)), outputs.cpu().numpy()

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
