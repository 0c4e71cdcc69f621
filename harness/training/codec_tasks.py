"""Inside a worker: run a FRAE with a codebook as an encoder or a decoder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.store import map_rows, write_rows
from harness.model.checkpoint import load_checkpoint
from harness.workers.task_loop import Context
from harness.workloads.job import Job


class _Coder:
    def __init__(self, context: Context, checkpoint: str) -> None:
        loaded = load_checkpoint(checkpoint)
        self.model = context.backend.predictor(loaded.workload, loaded.settings, loaded.state.weights)
        self.state_size = loaded.settings.history * loaded.settings.channels
        self.counts = np.zeros(loaded.settings.codebook_size, np.int64)
        self.sums = {"squared_error": 0.0, "squared_signal": 0.0, "values": 0}

    def chunks(self, method: str, x: np.ndarray, frames: int) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """Each chunk of (batch, time, ...) with its results. The state starts at zero and is carried along."""
        state = np.zeros((len(x), self.state_size), np.float32)
        for start in range(0, x.shape[1], frames):
            chunk = x[:, start : start + frames]
            results = self.model.call(method, chunk, state)
            state = results["state"]
            yield chunk, results

    def encode(self, x: np.ndarray, frames: int) -> np.ndarray:
        indices = []
        for chunk, results in self.chunks("run", x, frames):
            indices.append(results["indices"])
            self.counts += np.bincount(results["indices"].ravel(), minlength=len(self.counts))
            self.sums["squared_error"] += float(np.square(results["output"] - chunk, dtype=np.float64).sum())
            self.sums["squared_signal"] += float(np.square(chunk, dtype=np.float64).sum())
            self.sums["values"] += chunk.size
        return np.concatenate(indices, 1)

    def totals(self) -> dict[str, Any]:
        return {"counts": self.counts.tolist(), **self.sums}


def measure(context: Context, checkpoint: str, job: dict[str, Any]) -> dict[str, Any]:
    coder, case = _Coder(context, checkpoint), Job.from_dict(job)
    for batch in (case.examples.validation or case.examples.train).in_order(case.settings.batch_size):
        coder.encode(batch["x"], case.settings.window)
    return coder.totals()


def encode(context: Context, checkpoint: str, folder: str, channels: int, frames: int) -> dict[str, Any]:
    """From `values` to `indices.npy` in `folder`. Each series runs alone, so its indices depend on nothing else."""
    coder, values = _Coder(context, checkpoint), map_rows(Path(folder, "values"), channels)
    np.save(
        Path(folder, "indices.npy"),
        np.concatenate([coder.encode(values[None, rows], frames)[0] for rows in _series(context, folder)]),
    )
    return coder.totals()


def decode(context: Context, checkpoint: str, folder: str, frames: int) -> None:
    """From `indices.npy` to `values` in `folder`."""
    coder, indices = _Coder(context, checkpoint), np.load(Path(folder, "indices.npy")).astype(np.int64)
    chunks = (
        results
        for rows in _series(context, folder)
        for _, results in coder.chunks("decode", indices[None, rows], frames)
    )
    write_rows(Path(folder, "values"), (results["output"] for results in chunks))


def _series(context: Context, folder: str) -> Iterator[slice]:
    offsets = np.load(Path(folder, "offsets.npy"))
    for number in range(len(offsets) - 1):
        context.emit({"share": offsets[number] / offsets[-1]})
        yield slice(offsets[number], offsets[number + 1])
