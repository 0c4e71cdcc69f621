"""A job's own batches as the data on which a port quantises its model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.model.factory import Factory
from harness.model.images import IMAGE_RANK, TO_CHANNELS_LAST
from harness.model.job_reading import JobOptions, JobReader, returned_by
from harness.model.source import Interface, UserData
from harness.model.user_data import batch_axes_of
from harness.workers.task import Context, Task
from harness.workloads.batch_layout import Key, mapped
from harness.workloads.recorded_job import Recording
from harness.workloads.signatures import Tensors


@dataclass(frozen=True)
class ReadJobData(Task[UserData | None]):
    """Reply None if the factory gives no data, or none of its example's shape."""

    factory: Factory
    interface: Interface
    channels_last: bool
    folder: Path

    def run(self, context: Context) -> UserData | None:
        returned = returned_by(self.factory, context)
        if not isinstance(returned, Mapping) or returned.get("data") is None:
            return None
        reader = JobReader(self.factory, JobOptions(), self.folder, context.framework, returned)
        training, validation = reader.own_batches()
        layout, example = training.layout, self.interface.example
        if len(layout.input_keys) != len(example):
            return None
        inputs = sorted(example) if isinstance(layout.inputs, Mapping) else list(example)
        names = {key: key for key in layout.keys} | dict(zip(layout.input_keys, inputs, strict=True))
        arrays = self._joined(training, names)
        if arrays is None:
            return None
        targets = mapped(lambda leaf: Key(names[leaf]) if isinstance(leaf, Key) else leaf, layout.targets)
        held_out = self._joined(validation, names) if validation and validation.layout == layout else None
        return UserData("the job's data", arrays, targets=targets, validation=held_out)

    def _joined(self, recording: Recording, names: Mapping[str, str]) -> Tensors | None:
        """Return the batches that differ from the example only in their size, as whole arrays."""
        example, axes = self.interface.example, batch_axes_of(self.interface)
        batches = []
        for recorded in recording.read(range(len(recording))):
            batch = {names[key]: x for key, x in recorded.items()}
            if self.channels_last:
                batch |= {
                    name: batch[name].transpose(TO_CHANNELS_LAST) for name in example if batch[name].ndim == IMAGE_RANK
                }
            if all(
                _other_sizes(batch[name], axes.get(name)) == _other_sizes(x, axes.get(name))
                for name, x in example.items()
            ):
                batches.append(batch)
        try:
            return {name: np.concatenate([each[name] for each in batches], axes.get(name, 0)) for name in batches[0]}
        except (IndexError, ValueError):  # there is no such batch, or the targets do not lie along their first axis
            return None


def _other_sizes(x: np.ndarray, batch_axis: int | None) -> list[int]:
    return [size for axis, size in enumerate(x.shape) if axis != batch_axis]
