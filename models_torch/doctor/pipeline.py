"""Checking a user's `DataLoader`, with its own workers: for repeated random draws, and for its order."""

import functools
import hashlib
import itertools
import multiprocessing
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset

from harness.doctor import clock
from harness.doctor.batch_contents import mixing_of
from harness.doctor.findings import Examination
from harness.doctor.random_draws import Draws
from harness.doctor.step_time import Training
from harness.errors import InputError
from harness.scratch import scratch_folder
from models_torch import compat
from models_torch.doctor.draw_recorder import Draw, DrawRecorder, DrawWatcher
from models_torch.doctor.slow_loader import check_loader_speed
from models_torch.runtime.planned_loader import PlanSampler

_MOST_BATCHES = 24
_READING_S = 4.0


def examine_pipeline(
    examination: Examination, loader: DataLoader[Any], draws: Draws, training: Training | None = None
) -> None:
    """Run every check of a pipeline. With `training`, it is the one that a job is trained on."""
    if loader.num_workers:  # only forked workers inherit the recorder
        loader.multiprocessing_context = multiprocessing.get_context("fork")
    with examination.stage("Reading the pipeline"):
        epochs, drawn = _read_two_epochs(examination, loader, draws)
    if not epochs[0]:
        raise InputError(f"The pipeline of {examination.factory} gives no batch. Check its length and batch size.")
    check = functools.partial(examination.check, of="pipeline")
    check("duplicate-workers", lambda: _check_workers(examination, loader, drawn, epochs[0]))
    check("repeated-epochs", lambda: _check_epochs(examination, loader, draws, drawn, epochs))
    if training or (isinstance(loader.dataset, IterableDataset) and epochs[0] != epochs[1] and drawn):
        check("weak-shuffle", lambda: _check_mixing(examination, loader))  # any other loader may be for validation
    check("per-example-map", lambda: check_loader_speed(examination, loader, training))


def _read_two_epochs(
    examination: Examination, loader: DataLoader[Any], draws: Draws
) -> tuple[list[list[bytes]], list[Draw]]:
    """Return the digests of each epoch's first batches, and the draws that were made for them."""
    with scratch_folder() as folder:
        recorder = DrawRecorder(examination.factory.here, Path(folder, "draws"))
        draws.on_draw = recorder.record
        epochs = []
        with recorder.recording():
            for epoch in range(2):
                recorder.epoch.value = epoch
                epochs.append(_batch_digests(loader, epoch))
        draws.on_draw = lambda generator: None
        return epochs, recorder.draws()


def _check_mixing(examination: Examination, loader: DataLoader[Any]) -> None:
    mixing = mixing_of(loader)
    if not (mixing and mixing.is_poor):
        return
    place, cure, code = examination.factory.definition(), "Shuffle the examples before they are put into batches.", None
    if isinstance(loader.dataset, IterableDataset):
        place = examination.factory.place_of(type(loader.dataset).__iter__)
        cure = "Shuffle with a buffer as large as the data, or read from all files in turns."
    elif loader.batch_size:
        code = f"loader = DataLoader(loader.dataset, {loader.batch_size}, shuffle=True, collate_fn=loader.collate_fn)"
    examination.find("weak-shuffle", str(mixing), place, cure, code=code, variance_share=mixing.share)


def _batch_digests(loader: DataLoader[Any], epoch: int) -> list[bytes]:
    """Return a digest of each of an epoch's first batches. A slow loader gives fewer, but two for each worker."""
    for part in (loader.sampler, loader.dataset):
        if hasattr(part, "set_epoch"):
            part.set_epoch(epoch)
    digests = []
    deadline = clock.current.now() + _READING_S
    for batch in itertools.islice(loader, _MOST_BATCHES):
        digest = hashlib.sha1()
        for tensor in compat.tensors_in(batch):
            digest.update(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
        digests.append(digest.digest())
        if clock.current.now() > deadline and len(digests) >= 2 * loader.num_workers + 2:
            break
    return digests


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


def _check_epochs(
    examination: Examination, loader: DataLoader[Any], draws: Draws, drawn: list[Draw], epochs: list[list[bytes]]
) -> None:
    """Report a random stream that starts again in the second epoch, or a random loader whose passes are equal."""
    first, second = (digests[: min(map(len, epochs))] for digests in epochs)
    are_equal = first == second and len(set(first)) > 1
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
    elif are_equal and drawn:
        examination.find(
            "repeated-epochs",
            f"The loader draws random numbers, yet two passes gave the very same {len(first):,} batches.",
            drawn[0].place,
            "Draw with torch's own functions, or put the epoch into the seed. Only validation data should repeat.",
        )
    elif are_equal and _sampler_draws(loader, draws):
        examination.find(
            "repeated-epochs",
            f"The loader shuffles, yet two passes gave the very same {len(first):,} batches in the same order.",
            examination.factory.place_of(type(_sampler_of(loader)).__iter__),
            "Its seed starts again with each pass. Seed the generator once, or put the epoch into the seed.",
        )
    elif any(draw.epoch > 0 and draw.state in first_states for draw in drawn):
        examination.note(
            "Each pass gives the same random draws. They are seeded for each example or batch, "
            "so that is taken as meant."
        )


def _sampler_of(loader: DataLoader[Any]) -> Any:
    """Return what chooses the loader's order."""
    batches = loader.batch_sampler
    return loader.sampler if batches is None else getattr(batches, "sampler", batches)


def _sampler_draws(loader: DataLoader[Any], draws: Draws) -> bool:
    """Return whether the loader's order is random."""
    sampler = _sampler_of(loader)
    if isinstance(sampler, PlanSampler):  # it keeps its recent orders, and would draw none again
        return sampler.passes.plan.shuffle != "never"
    watcher = DrawWatcher()
    draws.on_draw = watcher.record
    with watcher:
        next(iter(sampler), None)
    draws.on_draw = lambda generator: None
    return watcher.has_drawn
