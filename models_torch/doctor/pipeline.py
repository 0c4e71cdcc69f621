"""Checking a user's `DataLoader`, with its own workers: for repeated random draws, and for slow work per example."""

import hashlib
import itertools
import multiprocessing
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from harness.doctor import clock
from harness.doctor.findings import Examination
from harness.doctor.growth import timed
from harness.doctor.random_draws import Draws
from harness.errors import InputError
from harness.results.phrases import duration
from models_torch import compat
from models_torch.doctor.draw_recorder import Draw, DrawRecorder

_MOST_BATCHES = 24
_READING_S = 4.0
_CHEAP_ITEM_S = 2e-4  # slower items do real work, such as decoding
_SHORT_EPOCH_S = 0.1  # in a shorter epoch, there is nothing worth saving
_WORTHWHILE_RATIO = 8


def examine_pipeline(examination: Examination, loader: DataLoader[Any], draws: Draws) -> None:
    """Read the start of two epochs, and run every check of a pipeline."""
    if loader.num_workers:  # only forked workers inherit the recorder
        loader.multiprocessing_context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder, examination.stage("Reading the pipeline"):
        recorder = DrawRecorder(examination.factory.here, Path(folder, "draws"))
        draws.on_draw = recorder.record
        epochs = []
        with recorder.recording():
            for epoch in range(2):
                recorder.epoch.value = epoch
                epochs.append(_batch_digests(loader, epoch))
        drawn = recorder.draws()
        draws.on_draw = lambda generator: None
    if not epochs[0]:
        raise InputError(f"The pipeline of {examination.factory} gives no batch. Check its length and batch size.")
    with examination.checking("duplicate-workers"):
        _check_workers(examination, loader, drawn, epochs[0])
    with examination.checking("repeated-epochs"):
        _check_epochs(examination, drawn)
    with examination.checking("per-example-map"):
        _check_item_cost(examination, loader)


def _batch_digests(loader: DataLoader[Any], epoch: int) -> list[bytes]:
    """Return a digest of each of an epoch's first batches. A slow loader gives fewer, but two for each worker."""
    for part in (loader.sampler, loader.dataset):
        if hasattr(part, "set_epoch"):
            part.set_epoch(epoch)
    digests = []
    deadline = clock.current.now() + _READING_S
    for batch in itertools.islice(loader, _MOST_BATCHES):
        digest = hashlib.sha1()
        for tensor in _tensors(batch):
            digest.update(tensor.contiguous().view(-1).view(torch.uint8).numpy().tobytes())
        digests.append(digest.digest())
        if clock.current.now() > deadline and len(digests) >= 2 * loader.num_workers + 2:
            break
    return digests


def _tensors(batch: Any) -> list[Tensor]:
    return [tensor.detach() for tensor in compat.tensors_in(batch)]


class _Repetition(NamedTuple):
    """At `place`, `repeated` of `total` draws were also made by another worker, or in another epoch."""

    repeated: int
    total: int
    place: str


def _find_repetition(draws: list[Draw], group_of: Callable[[Draw], int]) -> _Repetition | None:
    """Return the first line at which most states of a lasting generator occur in several groups."""
    places = dict.fromkeys(draw.place for draw in draws if draw.lasting)
    for place in places:
        states = {(draw.state, group_of(draw)) for draw in draws if draw.place == place}
        group_counts = Counter(state for state, _ in states)
        repeated = sum(count for count in group_counts.values() if count > 1)
        if repeated > len(states) / 2:
            return _Repetition(repeated, len(states), place)
    return None


def _check_workers(examination: Examination, loader: DataLoader[Any], drawn: list[Draw], digests: list[bytes]) -> None:
    """Report workers that make the same draws, or that each yield the whole dataset."""
    first_epoch = [draw for draw in drawn if draw.epoch == 0]
    if found := _find_repetition(first_epoch, lambda draw: draw.worker):
        examination.find(
            "duplicate-workers",
            f"The {loader.num_workers} workers draw from copies of one random stream: "
            f"{found.repeated:,} of {found.total:,} draws were also made by another worker.",
            found.place,
            "Draw with torch's own functions, which the loader seeds for each worker and epoch; "
            "or make the generator in a worker_init_fn from torch.utils.data.get_worker_info().seed.",
        )
    elif isinstance(loader.dataset, IterableDataset) and loader.num_workers > 1 and _come_in_pairs(digests):
        examination.find(
            "duplicate-workers",
            f"Each of the {loader.num_workers} workers yields the whole dataset, so every batch comes that often.",
            examination.factory.place_of(type(loader.dataset).__iter__),
            "Give each worker its share in __iter__, by torch.utils.data.get_worker_info().id.",
        )


def _come_in_pairs(digests: list[bytes]) -> bool:
    """Return whether the first two workers gave the same batch, although the batches are not all alike."""
    return len(set(digests[::2])) > 1 and digests[0] == digests[1]


def _check_epochs(examination: Examination, drawn: list[Draw]) -> None:
    """Report a random stream that starts again in the second epoch."""
    first_states = {draw.state for draw in drawn if draw.epoch == 0}
    if found := _find_repetition(drawn, lambda draw: draw.epoch):
        examination.find(
            "repeated-epochs",
            "The random stream starts again with each epoch: "
            f"{found.repeated:,} of {found.total:,} draws were made in both of two.",
            found.place,
            "Workers are copied anew for each epoch, with any generator that the dataset holds. Draw with torch's own "
            "functions, or seed from get_worker_info().seed, never from a constant or the worker's id alone.",
        )
    elif any(draw.epoch > 0 and draw.state in first_states for draw in drawn):
        examination.notes.append(
            "Each pass gives the same random draws. They are seeded for each example or batch, "
            "so that is taken as meant."
        )


def _check_item_cost(examination: Examination, loader: DataLoader[Any]) -> None:
    """Report cheap items fetched one by one, if that costs far more than the least possible: one gather."""
    dataset: Any = loader.dataset
    if not loader.batch_size or isinstance(dataset, IterableDataset) or hasattr(dataset, "__getitems__"):
        return
    indices = list(next(iter(loader.batch_sampler or ())))

    def fetch_batch() -> Any:
        return loader.collate_fn([dataset[index] for index in indices])

    tensors = _tensors(fetch_batch())
    order = torch.randperm(len(indices))
    if not tensors or any(not tensor.dim() or len(tensor) != len(indices) for tensor in tensors):
        return
    fetch_s = min(timed(fetch_batch) for _ in range(3))
    gather_s = min(timed(lambda: [tensor.index_select(0, order) for tensor in tensors]) for _ in range(5))
    epoch_s = fetch_s * len(loader) / max(1, loader.num_workers)
    if fetch_s / len(indices) < _CHEAP_ITEM_S and epoch_s > _SHORT_EPOCH_S and fetch_s > _WORTHWHILE_RATIO * gather_s:
        examination.find(
            "per-example-map",
            f"Fetching {len(indices):,} items one by one takes {duration(fetch_s)}, and {duration(epoch_s)} in an "
            f"epoch. Gathering a batch of that size at once takes {duration(gather_s)}.",
            examination.factory.place_of(type(dataset).__getitem__),
            "Let the dataset take a whole batch of indices: pass sampler=BatchSampler(...) and batch_size=None, "
            "and gather with one index.",
            ratio=fetch_s / gather_s,
        )
