"""Recording the random draws that a `DataLoader` and its workers make while they fetch batches."""

import contextlib
import hashlib
import json
import multiprocessing
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import get_worker_info

from harness.doctor.random_draws import state_of
from models_torch import compat

_MOST_DRAWS_IN_A_BATCH = 64
# How the names of torch's random functions begin.
_TORCH_DRAWS = ("rand", "normal", "uniform", "bernoulli", "multinomial", "poisson", "exponential", "dropout")


class Draw(NamedTuple):
    """One draw of random numbers."""

    epoch: int
    worker: int
    state: str
    """A hash of the generator's state after the draw."""
    place: str
    lasting: bool
    """False for a generator that is new in this batch: one seeded for an example is deterministic on purpose."""


class DrawWatcher(TorchFunctionMode):
    """Notices random draws. It sees torch's itself; those of NumPy and Python must be passed to `record`."""

    has_drawn = False

    def record(self, generator: Any) -> None:
        """Note that the generator has just drawn."""
        self.has_drawn = True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if getattr(func, "__name__", "").startswith(_TORCH_DRAWS):
            self.record(kwargs.get("generator") or torch.default_generator)
        return result


class DrawRecorder(DrawWatcher):
    """Appends each batch's draws to one file, since forked workers inherit the recorder but share no memory."""

    def __init__(self, here: Callable[[], str], path: Path) -> None:
        super().__init__()
        self.here = here
        self.path = path
        # In shared memory, so that persistent workers see it change.
        self.epoch = multiprocessing.get_context("fork").Value("i", 0, lock=False)
        self.batch = 0
        self.fetching = False
        self.pending: list[Draw] = []
        self.first_batches: dict[int, int] = {}
        """By a generator's id: the batch in which it first drew."""
        self.generators: list[Any] = []
        """They are kept alive, so that no later one gets the same id."""

    def record(self, generator: Any) -> None:
        if id(generator) not in self.first_batches:
            self.first_batches[id(generator)] = self.batch
            self.generators.append(generator)
        if self.fetching and len(self.pending) < _MOST_DRAWS_IN_A_BATCH:
            worker = get_worker_info()
            state = hashlib.sha1(state_of(generator)).hexdigest()
            lasting = self.first_batches[id(generator)] < self.batch
            self.pending.append(Draw(self.epoch.value, worker.id if worker else 0, state, self.here(), lasting))

    def recording(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which the draws of every loader are recorded."""
        return compat.wrapping_batch_fetches(self._recorded)

    def _recorded(self, fetch: Callable[..., Any]) -> Callable[..., Any]:
        def fetch_and_record(*args: Any) -> Any:
            self.batch += 1
            self.pending = []
            self.fetching = True
            try:
                with self:
                    return fetch(*args)
            finally:
                self.fetching = False
                with self.path.open("a", encoding="utf-8", errors="replace") as file:
                    file.write(json.dumps(self.pending) + "\n")

        return fetch_and_record

    def draws(self) -> list[Draw]:
        """Return the draws of all processes so far."""
        if not self.path.exists():
            return []
        *complete_lines, _ = self.path.read_text("utf-8").split("\n")  # a worker may still be writing the last
        return [Draw(*fields) for line in complete_lines for fields in json.loads(line)]
