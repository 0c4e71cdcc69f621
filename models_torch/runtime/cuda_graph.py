"""Training with the whole step in a CUDA graph, on data that stays on the device."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.errors import Unavailable
from harness.machine import readable_bytes
from harness.workloads.contract import AfterStep, State, feed
from harness.workloads.job import ArrayJob, Job, WindowJob
from harness.workloads.recorded_job import RecordedJob
from models_torch.runtime.feeder import tensors_of
from models_torch.runtime.trainer import LoopTrainer

_WARM_UP_STEPS = 3


def capture(step: Callable[[], Tensor], undo: Callable[[], None]) -> Callable[[], Tensor]:
    """Return a function that replays `step`. `undo` takes back the real steps in which libraries set themselves up."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_STEPS):
            step()
    torch.cuda.current_stream().wait_stream(side)
    undo()
    torch.cuda.reset_peak_memory_stats()  # cuDNN has tried its algorithms, some with large workspaces
    with torch.cuda.graph(graph):
        loss = step()

    def replay() -> Tensor:
        graph.replay()
        return loss.clone()

    return replay


class _Column(NamedTuple):
    """One entry of a batch, for all examples, on the device."""

    values: Tensor
    rows: Callable[[np.ndarray], np.ndarray] = np.asarray
    """Takes examples' numbers, and returns their places in `values`."""


def _columns(job: Job, device: torch.device) -> dict[str, _Column]:
    if isinstance(job, ArrayJob):
        return {name: _Column(_to_device(array, device)) for name, array in job.training_set.arrays.items()}
    assert isinstance(job, WindowJob)
    windows = job.training_set
    views = _to_device(windows.values, device).unfold(0, windows.window, 1).transpose(1, 2)
    columns = {"x": _Column(views, windows.first_rows)}
    if windows.labels is not None:
        columns["y"] = _Column(_to_device(windows.labels, device))
    return columns


def _to_device(array: np.ndarray, device: torch.device) -> Tensor:
    if device.type == "cuda" and 2 * array.nbytes > torch.cuda.mem_get_info(device)[0]:
        size = readable_bytes(array.nbytes)
        raise Unavailable(f"The data, {size}, would take over half of the GPU's free memory. Use torch:compile.")
    return torch.tensor(array, device=device)


class GraphTrainer(LoopTrainer):
    """A graph reads and writes fixed addresses, so there is one for each batch size, with its own input."""

    def __init__(
        self,
        job: Job,
        mode: str,
        device: torch.device,
        mixed: bool = False,
        optimiser_options: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(job, RecordedJob):
            raise Unavailable("A CUDA graph would fix your optimiser's schedule and your batches. Use torch:compile.")
        if getattr(job.settings, "loss", None) == "ctc":
            raise Unavailable("torch's CTC loss reads its lengths on the host, which a CUDA graph cannot capture.")
        if job.settings.pipeline not in ("gather", "batched"):
            raise Unavailable("This arm gathers its batches on the device. Leave out the setting 'pipeline'.")
        super().__init__(job, mode, device, mixed, optimiser_options)
        self.plan = job.plan
        self.columns = _columns(job, device)
        self.captures = 0
        self.graphs: dict[int, tuple[dict[str, Tensor], Callable[[], Tensor]]] = {}

    def run(self, after_step: AfterStep, first_epoch: int = 0) -> None:
        feed(self, self._batches(first_epoch), self.step, after_step)

    def _batches(self, first_epoch: int) -> Iterator[dict[str, Any]]:
        for _, first_step, numbers in self.plan.blocks(first_epoch):
            rows = {name: torch.tensor(each.rows(numbers), device=self.device) for name, each in self.columns.items()}
            for at in range(len(numbers)):
                batch = {name: each.values.index_select(0, rows[name][at]) for name, each in self.columns.items()}
                yield {**batch, "step": first_step + at}

    def step(self, batch: dict[str, Any]) -> Tensor:
        batch = self.feeder.finish(batch)
        size = len(batch[next(iter(self.columns))])
        if size not in self.graphs:
            self.graphs[size] = self._captured(batch)
        inputs, replay = self.graphs[size]
        for name, tensor in inputs.items():
            tensor.copy_(batch[name])
        return replay()

    def _captured(self, batch: dict[str, Any]) -> tuple[dict[str, Tensor], Callable[[], Tensor]]:
        inputs = {name: tensor.clone() for name, tensor in tensors_of(batch).items()}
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
