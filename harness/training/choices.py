"""The settings that a new run takes to suit its data. What the user has set is never changed."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.data.file_source import Source
from harness.workloads.builtin.frae.settings import NETWORK_SETTINGS, FraeSettings
from harness.workloads.description import ModelWorkload
from harness.workloads.job import WindowJob
from harness.workloads.series import Autoencoder, complete_series

_FEWEST_STEPS = 100
_MOST_PASSES = 10

_CODEC_TRAINING = {"stride": 1, "learning_rate": 0.01, "schedule": "cosine", "clip_norm": 1.0}
_CODED_FRAMES = 20
_LONGEST_HISTORY = 4
_ROWS_FOR_EACH_COEFFICIENT = 50
_ROWS_FOR_EACH_STEP = 60  # with more steps, a codec learns a small recording by heart
_FEWEST_CODEC_STEPS, _MOST_CODEC_STEPS = 30, 200
_SHARE_OF_ROWS_USED = 0.95


def is_searching_codec(workload: ModelWorkload, changes: Mapping[str, Any]) -> bool:
    """Return whether a new run is a codec that searches. One is, unless a setting asks for the encoder network."""
    defaults = workload.defaults
    if not isinstance(defaults, FraeSettings):
        return False
    asked = defaults.changed({name: changes[name] for name in ("codebook_size", "encoder") if name in changes})
    if "encoder" in changes:
        return asked.searches
    return bool(asked.codebook_size) and not changes.keys() & set(NETWORK_SETTINGS)


def codec_shape(defaults: Any, changes: Mapping[str, Any], source: Source | None) -> dict[str, Any]:
    """Return the choices for a searching codec that must be made before its data is cut."""
    given = defaults.changed({**changes, "encoder": "search"})
    history, longest_window = _LONGEST_HISTORY, math.inf
    if source:
        store = complete_series(source, None)
        rows, channels = store.values.shape
        history = min(history, rows // (_ROWS_FOR_EACH_COEFFICIENT * channels))
        longest_window = _longest_window(store.lengths, given.validation)
    if "window" in changes:
        longest_window = given.window
    history = given.history if "history" in changes else int(max(1, min(history, longest_window / 3)))
    window = int(min(longest_window, history + _CODED_FRAMES))
    return _unless_set({"encoder": "search", "history": history, "window": window, **_CODEC_TRAINING}, changes)


def codec_training(job: WindowJob, changes: Mapping[str, Any], predicts: bool) -> dict[str, Any]:
    """Return the other choices for a searching codec. `predicts` says whether it starts with a predictor."""
    settings, lengths = job.settings, job.training_set.lengths
    steps = int(np.clip(lengths.sum() // _ROWS_FOR_EACH_STEP, _FEWEST_CODEC_STEPS, _MOST_CODEC_STEPS))
    choices: dict[str, Any] = {"steps_per_epoch": steps}
    # Without a predictor, the size of a code says less about the next one, and small data is overfitted with a gain.
    if predicts or steps == _MOST_CODEC_STEPS:
        choices["adaptive_gain"] = True
    # It should meet a start about as often as it will in use, or catching up with the signal is most of what it learns.
    starts = settings.window / lengths.mean()
    if starts < 0.5 and settings.window > 2 * settings.history:
        choices["cold_starts"] = math.ceil(starts * settings.batch_size)
    return _unless_set(choices, changes)


def smaller_stride(job: WindowJob, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stride at which small data fills an epoch, if that is less than the job's."""
    windows = job.training_set
    if not isinstance(job.workload, Autoencoder):  # the others take each clip or sentence whole
        return {}
    places = int(np.maximum(0, windows.lengths - windows.window).sum())
    stride = max(1, places // (_FEWEST_STEPS * job.settings.batch_size))
    is_small = len(windows) < _FEWEST_STEPS * job.settings.batch_size
    return _unless_set({"stride": stride}, changes) if is_small and places and stride < windows.stride else {}


def more_steps(job: WindowJob, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a longer epoch, if one pass over the data takes only a few steps."""
    steps = min(_FEWEST_STEPS, _MOST_PASSES * job.plan.steps)
    return _unless_set({"steps_per_epoch": steps}, changes) if job.plan.steps < steps else {}


def _longest_window(lengths: np.ndarray, validation: float) -> int:
    """Return the longest window that leaves out few rows, and lets a single series be split."""
    if len(lengths) == 1:
        return max(1, int(lengths[0] * (validation or 1)))
    longest_first = np.sort(lengths)[::-1]
    return int(longest_first[np.searchsorted(np.cumsum(longest_first), _SHARE_OF_ROWS_USED * lengths.sum())])


def _unless_set(choices: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in choices.items() if name not in changes}
