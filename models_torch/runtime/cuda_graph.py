"""Training with the whole step in a CUDA graph, on data that stays on the device."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from harness.errors import Unavailable
from harness.machine import readable_bytes
from harness.workloads.contract import AfterStep, State, feed
from harness.workloads.job import Job
from models_torch.runtime.trainer import LoopTrainer

_WARM_UP_STEPS = 3


def capture(step: Callable[[], Tensor], undo: Callable[[], None]) -> Callable[[], Tensor]:
    """A function that replays `step`. Libraries must set themselves up in real steps first, which `undo` takes back."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_STEPS):
            step()
    torch.cuda.current_stream().wait_stream(side)
    undo()
    with torch.cuda.graph(graph):
        loss = step()

    def replay() -> Tensor:
        graph.replay()
        return loss.clone()

    return replay


class GraphTrainer(LoopTrainer):
    """A graph reads and writes fixed addresses, so there is one for each batch size, with its own input."""

    def __init__(self, job: Job, mode: str, device: torch.device, mixed: bool = False) -> None:
        if getattr(job.settings, "loss", None) == "ctc":
            raise Unavailable("torch's CTC loss reads its lengths on the host, which a CUDA graph cannot capture.")
        if job.settings.pipeline not in ("gather", "batched"):
            raise Unavailable("This arm gathers its batches on the device. Leave out the setting 'pipeline'.")
        if device.type == "cuda" and 2 * job.windows.values.nbytes > torch.cuda.mem_get_info(device)[0]:
            size = readable_bytes(job.windows.values.nbytes)
            raise Unavailable(f"The data, {size}, would take over half of the GPU's free memory. Use torch:compile.")
        super().__init__(job, mode, device, mixed)
        self.job, self.captures = job, 0
        self.graphs: dict[int, tuple[dict[str, Tensor], Callable[[], Tensor]]] = {}
        self.views = torch.tensor(job.windows.values, device=device).unfold(0, job.windows.window, 1).transpose(1, 2)
        self.labels = None if job.windows.labels is None else torch.tensor(job.windows.labels, device=device)

    def run(self, after_step: AfterStep, first_epoch: int = 0) -> None:
        feed(self, self._batches(first_epoch), self.step, after_step)

    def _batches(self, first_epoch: int) -> Iterator[dict[str, Any]]:
        for _, first_step, numbers in self.job.plan.blocks(first_epoch):
            rows = torch.tensor(self.job.windows.first_rows(numbers), device=self.device)
            labels = None if self.labels is None else self.labels[torch.tensor(numbers, device=self.device)]
            for at, starts in enumerate(rows):
                batch = {"x": self.views.index_select(0, starts), "step": first_step + at}
                yield batch if labels is None else {**batch, "y": labels[at]}

    def step(self, batch: dict[str, Any]) -> Tensor:
        batch = self.feeder.finish(batch)
        size = len(batch["x"])
        if size not in self.graphs:
            self.graphs[size] = self._captured(batch)
        inputs, replay = self.graphs[size]
        for name, tensor in inputs.items():
            tensor.copy_(batch[name])
        return replay()

    def _captured(self, batch: dict[str, Any]) -> tuple[dict[str, Tensor], Callable[[], Tensor]]:
        inputs: dict[str, Tensor] = {name: batch[name].clone() for name in ("x", "y") if name in batch}
        moments = [tensor for state in self.optimiser.state.values() for tensor in state.values()]
        saved = [(tensor, tensor.clone()) for tensor in (*self.model.state_dict().values(), *moments)]
        draws = torch.cuda.get_rng_state(self.device) if self.device.type == "cuda" else None

        def undo() -> None:
            for tensor, before in saved:
                tensor.copy_(before)
            if draws is not None:
                torch.cuda.set_rng_state(draws, self.device)

        self.captures += 1
        return inputs, capture(lambda: self.update(inputs), undo)

    def compilations(self) -> int:
        return self.captures

    def load(self, state: State) -> None:
        self.graphs.clear()  # the optimiser's state gets new addresses
        super().load(state)
