"""Inside a worker: run a FRAE with a codebook as an encoder or a decoder."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.data.recordings import CodecTotals
from harness.data.store import map_rows, write_rows
from harness.model.checkpoint import Checkpoint
from harness.workers.task import Activity, Context, Task
from harness.workloads.signatures import Tensors


@dataclass(frozen=True)
class _SeriesTask:
    model: Checkpoint
    values: Path
    """The standardised rows of all series, in a file since they may not fit in memory."""
    offsets: np.ndarray
    chunk_frames: int

    def _each_series(self, context: Context, activity: str) -> Iterator[slice]:
        for start, end in zip(self.offsets[:-1], self.offsets[1:], strict=True):
            context.emit(Activity(activity, float(start / self.offsets[-1])))
            yield slice(start, end)


@dataclass(frozen=True)
class Encode(_SeriesTask, Task[tuple[np.ndarray, CodecTotals]]):
    """Reply with an index for each row of `values`. Each series runs alone, so its indices depend on nothing else."""

    def run(self, context: Context) -> tuple[np.ndarray, CodecTotals]:
        codec = _Codec(context, self.model)
        values = map_rows(self.values, self.model.settings.channels)
        each_series = self._each_series(context, "Encoding")
        indices = [codec.encode(values[None, rows], self.chunk_frames)[0] for rows in each_series]
        return np.concatenate(indices), codec.totals


@dataclass(frozen=True)
class Decode(_SeriesTask, Task[None]):
    """Write the rows that the indices stand for into `values`."""

    indices: np.ndarray

    def run(self, context: Context) -> None:
        write_rows(self.values, self._decoded_chunks(context))

    def _decoded_chunks(self, context: Context) -> Iterator[np.ndarray]:
        codec = _Codec(context, self.model)
        for rows in self._each_series(context, "Decoding"):
            for _, results in codec.chunks("decode", self.indices[None, rows].astype(np.int64), self.chunk_frames):
                yield results["output"]


class _Codec:
    def __init__(self, context: Context, model: Checkpoint) -> None:
        self.predictor = context.backend.predictor(model.workload, model.settings, model.state.weights)
        self.state_size = model.settings.state_size
        self.totals = CodecTotals([0] * model.settings.codebook_size)

    def chunks(self, method: str, x: np.ndarray, frames: int) -> Iterator[tuple[np.ndarray, Tensors]]:
        """Yield each chunk of (batch, time, ...) with its results. The state starts at zero and is carried along."""
        state = np.zeros((len(x), self.state_size), np.float32)
        for start in range(0, x.shape[1], frames):
            chunk = x[:, start : start + frames]
            results = self.predictor.call(method, chunk, state)
            state = results["state"]
            yield chunk, results

    def encode(self, x: np.ndarray, frames: int) -> np.ndarray:
        """Return the indices of (batch, time, channels), and add them and their error to the totals."""
        chunk_indices = []
        for chunk, results in self.chunks("run", x, frames):
            chunk_indices.append(results["indices"])
            self.totals.add(chunk, results["output"], results["indices"])
        return np.concatenate(chunk_indices, 1)
