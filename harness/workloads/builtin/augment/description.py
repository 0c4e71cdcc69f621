"""The `augment` workload: the augmentation pipeline without a model, on clips of all MediaPipe landmarks."""

from dataclasses import dataclass

import numpy as np

from harness.data import landmarks, synthetic
from harness.data.examples import Examples, Preprocessing
from harness.data.file_source import Source
from harness.data.ingest import read_data
from harness.workloads.builtin.clips import fitted_clips
from harness.workloads.description import WindowWorkload
from harness.workloads.series import split_store
from harness.workloads.settings import Settings

_CHANNELS = 3 * len(landmarks.POINTS)


@dataclass(frozen=True)
class AugmentSettings(Settings):
    window: int = 64
    batch_size: int = 32
    validation: float = 0.0
    sequences: int = 128
    augment: tuple[str, ...] = ("all",)
    # A TFRecord file is read in the order in which it was written, and all arms must see the same batches.
    shuffle: str = "never"


class AugmentPipeline(WindowWorkload):
    """Times how fast augmented batches are delivered."""

    name = "augment"
    family = "augment"
    summary = "random augmentation of landmark clips, without a model"
    defaults = AugmentSettings()

    def examples(
        self, settings: AugmentSettings, source: Source | None, known: Preprocessing | None = None
    ) -> Examples:
        if source:
            store = fitted_clips(read_data(source), landmarks.POINTS, settings.window, source)
        else:
            shapes = np.random.default_rng(settings.seed).integers(0, 10, (settings.sequences, settings.window))
            store = synthetic.signs(shapes, landmarks.POINTS, settings.seed)
        train, validation, description = split_store(store, settings, source)
        return Examples(train, validation, Preprocessing(store.columns), description)

    def step_values(self, settings: AugmentSettings) -> int:
        return 20 * settings.batch_size * settings.window * _CHANNELS

    def synthetic_values(self, settings: AugmentSettings) -> int:
        return settings.sequences * settings.window * _CHANNELS


WORKLOAD = AugmentPipeline()
