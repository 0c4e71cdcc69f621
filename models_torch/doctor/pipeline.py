"""Experiments on a user's `DataLoader`, with its own workers."""

import contextlib
import hashlib
import itertools
import json
import multiprocessing
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as trees
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.data._utils import fetch

from harness.doctor.findings import Examination
from harness.doctor.growth import timed
from harness.doctor.random_draws import Draws, state_of
from harness.errors import InputError
from harness.results.phrases import duration

_BATCHES, _READING_S, _DRAWS_IN_A_BATCH = 24, 4.0, 64
_TORCH_DRAWS = ("rand", "normal", "uniform", "bernoulli", "multinomial", "poisson", "exponential", "dropout")
# Slower items do real work, such as decoding. In a shorter epoch, there is nothing worth saving.
_CHEAP_ITEM_S, _SHORT_EPOCH_S, _WORTHWHILE = 2e-4, 0.1, 8


class _Draw(NamedTuple):
    epoch: int
    worker: int
    state: str
    place: str
    lasting: bool
    """False for a generator that is new in this batch: one seeded for an example is deterministic on purpose."""


class _Recorder(TorchFunctionMode):
    """Forked workers inherit it, and each appends the state of a generator after a draw to one file."""

    def __init__(self, examination: Examination, path: Path) -> None:
        super().__init__()
        self.here, self.path, self.epoch = (
            examination.factory.here,
            path,
            multiprocessing.get_context("fork").Value("i", 0, lock=False),
        )
        self.batch, self.pending, self.fetching = 0, list[_Draw](), False
        self.first_seen: dict[int, tuple[Any, int]] = {}

    def drawn(self, generator: Any) -> None:
        lasting = self.first_seen.setdefault(id(generator), (generator, self.batch))[1] < self.batch
        if self.fetching and len(self.pending) < _DRAWS_IN_A_BATCH:
            worker, state = get_worker_info(), hashlib.sha1(state_of(generator)).hexdigest()
            self.pending.append(_Draw(self.epoch.value, worker.id if worker else 0, state, self.here(), lasting))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "").startswith(_TORCH_DRAWS):
            self.drawn((kwargs or {}).get("generator") or torch.default_generator)
        return result

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        def watching(method: Any) -> Any:
            def watched(*args: Any) -> Any:
                self.batch, self.pending, self.fetching = self.batch + 1, [], True
                try:
                    with self:
                        return method(*args)
                finally:
                    self.fetching = False
                    with self.path.open("a") as file:
                        file.write(json.dumps(self.pending) + "\n")

            return watched

        with contextlib.ExitStack() as stack:
            for kind in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
                stack.enter_context(mock.patch.object(kind, "fetch", watching(kind.fetch)))
            yield

    def draws(self) -> list[_Draw]:
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [_Draw(*fields) for line in lines for fields in json.loads(line)]


def examine_pipeline(examination: Examination, loader: DataLoader[Any], draws: Draws) -> None:
    if loader.num_workers:
        loader.multiprocessing_context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder, examination.stage("Reading the pipeline"):
        recorder = _Recorder(examination, Path(folder, "draws"))
        draws.on_draw = recorder.drawn
        with recorder.recording():
            epochs = []
            for recorder.epoch.value in range(2):
                epochs.append(_read(loader, recorder.epoch.value))
        drawn, draws.on_draw = recorder.draws(), lambda generator: None
    if not epochs[0]:
        raise InputError(f"The pipeline of {examination.factory} gives no batch. Check its length and batch size.")
    with examination.checking("duplicate-workers"):
        _check_workers(examination, loader, drawn, epochs[0])
    with examination.checking("repeated-epochs"):
        _check_repeats(examination, drawn)
    with examination.checking("per-example-map"):
        _check_items(examination, loader)


def _read(loader: DataLoader[Any], epoch: int) -> list[bytes]:
    """A digest of each of an epoch's first batches."""
    for part in (loader.sampler, loader.dataset):
        getattr(part, "set_epoch", lambda epoch: None)(epoch)
    digests, until = [], time.monotonic() + _READING_S
    for batch in itertools.islice(loader, _BATCHES):
        digests.append(
            hashlib.sha1(
                b"".join(each.contiguous().view(-1).view(torch.uint8).numpy().tobytes() for each in _tensors(batch))
            ).digest()
        )
        if time.monotonic() > until and len(digests) >= 2 * loader.num_workers + 2:
            break
    return digests


def _tensors(batch: Any) -> list[Tensor]:
    return [leaf.detach() for leaf in trees.tree_leaves(batch) if isinstance(leaf, Tensor)]


def _shared(draws: list[_Draw], by: str) -> tuple[int, int, str] | None:
    """If most states of a lasting generator occur in several epochs or workers: how many, of how many, and where."""
    for place in dict.fromkeys(draw.place for draw in draws if draw.lasting):
        own = {(draw.state, getattr(draw, by)) for draw in draws if draw.place == place}
        spread = Counter(state for state, _ in own)
        repeated = sum(count for count in spread.values() if count > 1)
        if repeated > len(own) / 2:
            return repeated, len(own), place
    return None


def _check_workers(examination: Examination, loader: DataLoader[Any], drawn: list[_Draw], batches: list[bytes]) -> None:
    if shared := _shared([draw for draw in drawn if not draw.epoch], "worker"):
        examination.find(
            "duplicate-workers",
            f"The {loader.num_workers} workers draw from copies of one random stream: "
            f"{shared[0]:,} of {shared[1]:,} draws "
            "were also made by another worker.",
            shared[2],
            "Draw with torch's own functions, which the loader seeds for each worker and epoch; "
            "or make the generator in a "
            "worker_init_fn from torch.utils.data.get_worker_info().seed.",
        )
    elif (
        isinstance(loader.dataset, IterableDataset)
        and loader.num_workers > 1
        and len(set(batches[::2])) > 1
        and batches[0] == batches[1]
    ):
        examination.find(
            "duplicate-workers",
            f"Each of the {loader.num_workers} workers yields the whole dataset, so every batch comes that often.",
            examination.factory.place_of(type(loader.dataset).__iter__),
            "Give each worker its share in __iter__, by torch.utils.data.get_worker_info().id.",
        )


def _check_repeats(examination: Examination, drawn: list[_Draw]) -> None:
    if shared := _shared(drawn, "epoch"):
        examination.find(
            "repeated-epochs",
            "The random stream starts again with each epoch: "
            f"{shared[0]:,} of {shared[1]:,} draws were made in both of two.",
            shared[2],
            "Workers are copied anew for each epoch, with any generator that the dataset holds. Draw with torch's own "
            "functions, or seed from get_worker_info().seed, never from a constant or the worker's id alone.",
        )
    elif {draw.state for draw in drawn if draw.epoch} & {draw.state for draw in drawn if not draw.epoch}:
        examination.notes.append(
            "Each pass gives the same random draws. They are seeded for each example or batch, "
            "so that is taken as meant."
        )


def _check_items(examination: Examination, loader: DataLoader[Any]) -> None:
    """Against the least that a batch of this size can cost: one gather."""
    dataset: Any = loader.dataset
    if not loader.batch_size or isinstance(dataset, IterableDataset) or hasattr(dataset, "__getitems__"):
        return
    numbers = list(next(iter(loader.batch_sampler or ())))
    tensors, order = _tensors(loader.collate_fn([dataset[number] for number in numbers])), torch.randperm(len(numbers))
    if not tensors or any(not tensor.dim() or len(tensor) != len(numbers) for tensor in tensors):
        return
    fetching = min(timed(lambda: loader.collate_fn([dataset[number] for number in numbers])) for _ in range(3))
    gathering = min(timed(lambda: [tensor.index_select(0, order) for tensor in tensors]) for _ in range(5))
    epoch_s = fetching * len(loader) / max(1, loader.num_workers)
    if fetching / len(numbers) < _CHEAP_ITEM_S and epoch_s > _SHORT_EPOCH_S and fetching > _WORTHWHILE * gathering:
        examination.find(
            "per-example-map",
            f"Fetching {len(numbers):,} items one by one takes {duration(fetching)}, "
            f"and {duration(epoch_s)} in an epoch. "
            f"Gathering a batch of that size at once takes {duration(gathering)}.",
            examination.factory.place_of(type(dataset).__getitem__),
            "Let the dataset take a whole batch of indices: pass sampler=BatchSampler(...) and batch_size=None, "
            "and gather with one index.",
            ratio=fetching / gathering,
        )
