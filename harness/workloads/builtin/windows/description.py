"""The `windows` workload: a pipeline without a model, which cuts series of many lengths into overlapping windows."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from harness.data.examples import Examples, Preprocessing
from harness.data.file_source import Source
from harness.workloads.description import WindowWorkload
from harness.workloads.series import series_examples
from harness.workloads.settings import Settings, channels_setting

_MEAN_WINDOWS_PER_SERIES = 2000


@dataclass(frozen=True)
class WindowsSettings(Settings):
    window: int = 14
    stride: int | None = 1
    batch_size: int = 256
    validation: float = 0.0
    sequences: int = 50
    channels: int = channels_setting()


class WindowPipeline(WindowWorkload):
    """Times how fast batches of windows are delivered."""

    name = "windows"
    family = "windows"
    summary = "sliding windows over many series, without a model"
    defaults = WindowsSettings()

    def examples(
        self, settings: WindowsSettings, source: Source | None, known: Preprocessing | None = None
    ) -> Examples:
        extra = np.random.default_rng(settings.seed).integers(0, 2 * _MEAN_WINDOWS_PER_SERIES, settings.sequences)
        return series_examples(settings, source, known, settings.window + extra)

    def sized_for(self, settings: WindowsSettings, preprocessing: Preprocessing) -> WindowsSettings:
        return dataclasses.replace(settings, channels=len(preprocessing.columns))

    def step_values(self, settings: WindowsSettings) -> int:
        return 10 * settings.batch_size * settings.window * settings.channels

    def synthetic_values(self, settings: WindowsSettings) -> int:
        return settings.sequences * (settings.window + _MEAN_WINDOWS_PER_SERIES) * settings.channels


WORKLOAD = WindowPipeline()
