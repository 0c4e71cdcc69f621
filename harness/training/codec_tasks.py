"""Inside a worker: run a FRAE with a codebook as an encoder or a decoder."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.data.store import map_rows, write_rows
from harness.model.checkpoint import Checkpoint
from harness.workers.task import Activity, Context, Task
from harness.workloads.job import WindowJob
from harness.workloads.signatures import Tensors


@dataclass
class CodecTotals:
    """What has been encoded so far, in standardised units."""

    counts: list[int]
    """How often each vector of the codebook was chosen."""
    squared_error: float = 0.0
    squared_signal: float = 0.0
    values: int = 0


@dataclass(frozen=True)
class MeasureCodec(Task[CodecTotals]):
    """Encode the job's validation windows, or its training windows if it has none."""

    model: Checkpoint
    job: WindowJob

    def run(self, context: Context) -> CodecTotals:
        codec, settings = _Codec(context, self.model), self.job.settings
        for batch in (self.job.validation_set or self.job.training_set).in_order(settings.batch_size):
            codec.encode(batch["x"], settings.window)
        return codec.totals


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
        self.state_size = model.settings.history * model.settings.channels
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
            self.totals.squared_error += float(np.square(results["output"] - chunk, dtype=np.float64).sum())
            self.totals.squared_signal += float(np.square(chunk, dtype=np.float64).sum())
            self.totals.values += chunk.size
        indices = np.concatenate(chunk_indices, 1)
        for index, count in zip(*np.unique(indices, return_counts=True), strict=True):
            self.totals.counts[index] += int(count)
        return indices
