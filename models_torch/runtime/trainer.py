"""Training a twin with a plain loop, eagerly or through torch.compile."""

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.data.windows import Batch
from harness.workloads.contract import AfterStep, LayerInputs, Slot, State, Twin, feed
from harness.workloads.description import Tensors
from harness.workloads.job import Job
from models_torch import layer_map
from models_torch.runtime.feeder import Feeder

_MOMENTS = ("exp_avg", "exp_avg_sq")


def twin_of(module: str, settings: Any, mode: str) -> Twin:
    twin: Twin = importlib.import_module(
        f"models_torch.{module}" if "." in module else f"models_torch.twins.{module}"
    ).twin(settings, mode)
    return twin


class LoopTrainer:
    def __init__(self, job: Job, mode: str, device: torch.device, mixed: bool = False) -> None:
        settings, self.mixed = job.settings, mixed
        torch.manual_seed(settings.seed)
        self.mode, self.device, self.twin = mode, device, twin_of(job.workload.module, settings, mode)
        self.model: nn.Module = self.twin.model.to(device)
        self.feeder = Feeder(job, settings.pipeline, device, compiled=mode == "compile")
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        # XLA fuses Adam's update, so the tuned arms take torch's fused one.
        self.optimiser = torch.optim.Adam(
            self.parameters,
            settings.learning_rate,
            (settings.beta1, settings.beta2),
            settings.epsilon,
            fused=mode != "eager" or None,
            capturable=mode == "cudagraph" and device.type == "cuda",
        )
        self.slots = self.twin.slots() if self.twin.slots else layer_map.slots(self.model)
        self.input_wait_s: float | None = 0.0
        self.forward: Callable[[Tensor], Tensor] = self.twin.forward or self.model
        if mode == "compile" and not self.twin.forward:
            self.forward = torch.compile(self.model, dynamic=False)

    def step(self, batch: dict[str, Any]) -> Tensor:
        return self.update(self.feeder.finish(batch))

    def _outputs(self, x: Tensor) -> Tensor:
        if not self.mixed:
            return self.forward(x)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=self.mode != "cudagraph"):
            return self.forward(x).float()

    def update(self, batch: dict[str, Any]) -> Tensor:
        self.optimiser.zero_grad()
        loss: Tensor = self.twin.loss(self._outputs(batch["x"]), batch)
        loss.backward()
        self.optimiser.step()
        return loss.detach()

    def run(self, after_step: AfterStep, first_epoch: int = 0) -> None:
        feed(self, self.feeder.batches(first_epoch), self.step, after_step)

    def compilations(self) -> int:
        return int(torch._dynamo.utils.counters["stats"]["unique_graphs"])

    def notes(self) -> list[str]:
        counters = torch._dynamo.utils.counters
        if self.mode != "compile" or not (counters["graph_break"] or counters["unimplemented"]):
            return []
        recurrent = sorted(
            {f"nn.{type(layer).__name__}" for layer in self.model.modules() if isinstance(layer, nn.RNNBase)}
        )
        reasons = {
            reason.strip().partition("\n")[0] for kind in ("graph_break", "unimplemented") for reason in counters[kind]
        }
        return [f"torch.compile left part of the model uncompiled: {'; '.join(recurrent or sorted(reasons))}."]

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
            layer_map.write(moments if tensors else {}, tensors)

    def state(self) -> State:
        first, second = map(layer_map.read, self._moments())
        step = min(int(self.optimiser.state[parameter]["step"]) for parameter in self.parameters)
        return State(layer_map.read(self.slots), first, second, step)

    def _moments(self) -> list[dict[str, Slot]]:
        return [self._slots_in([self.optimiser.state[each][name] for each in self.parameters]) for name in _MOMENTS]

    def _slots_in(self, companions: list[Any]) -> dict[str, Slot]:
        """The neutral slots of a list that has one entry for each trainable parameter."""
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
        tensors = {name: torch.tensor(value, device=self.device) for name, value in batch.items()}
        self.model.eval()
        outputs = self._outputs(tensors["x"])
        self.model.train()
        return float(self.twin.loss(outputs, tensors)), outputs.cpu().numpy()

    def layer_inputs(self, x: np.ndarray) -> LayerInputs:
        if self.twin.slots:
            return []
        inputs = layer_map.layer_inputs(self.model.eval(), torch.tensor(x, device=self.device))
        self.model.train()
        return inputs

    def reseed(self, seed: int) -> None:
        torch.manual_seed(seed)
