"""`Plan`: which examples form each batch of each epoch."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from harness.data.permutation import drawn, permuted, permuted_range
from harness.errors import InputError, unknown_name

SHUFFLES = ("every-epoch", "never", "after-first-epoch", "across-epochs", "with-replacement")
LAST_BATCHES = ("keep", "drop")
_BLOCK_EXAMPLES = 2**17
_POOLED_BATCHES = 32
# Part of each seed, so that the uses of randomness are independent.
_ORDER, _BLEND, _DRAW, _BUCKET = range(4)


class Block(NamedTuple):
    """Consecutive batches of equal size within one epoch. Steps count from the start of epoch 0."""

    epoch: int
    first_step: int
    indices: np.ndarray
    """The example numbers, with one row for each batch."""


@dataclass(frozen=True)
class Plan:
    """The order of examples in every epoch, for `window_loader` and `window_dataset` to follow.

    It depends on the seed and the epoch alone, so both frameworks see the same batches and a run can resume at any
    epoch. Here a pass is one run through all examples; an epoch is one pass unless `steps_per_epoch` is given.

    Args:
        examples: How many examples there are, usually `len(windows)`.
        batch_size: How many examples a batch holds.
        seed: Fixes the order.
        shuffle: One of these:

            - `"every-epoch"`: each pass has a new order.
            - `"never"`: each pass is in stored order.
            - `"after-first-epoch"`: the first pass is in stored order, and each later one has a new order.
            - `"across-epochs"`: neighbouring passes blend, as they do when a dataset is shuffled after repeating.
            - `"with-replacement"`: each example is drawn independently.
        last_batch: Whether to `"keep"` or `"drop"` the smaller batch at the end of an epoch.
        steps_per_epoch: Makes an epoch this many full batches, which run on from one pass into the next.
    """

    examples: int
    batch_size: int
    seed: int = 0
    shuffle: str = "every-epoch"
    last_batch: str = "keep"
    steps_per_epoch: int | None = None

    def __post_init__(self) -> None:
        if self.shuffle not in SHUFFLES:
            raise unknown_name("shuffle policy", self.shuffle, SHUFFLES)
        if self.last_batch not in LAST_BATCHES:
            raise unknown_name("last-batch policy", self.last_batch, LAST_BATCHES)
        no_steps = self.steps_per_epoch is not None and self.steps_per_epoch < 1
        if self.examples < 1 or self.batch_size < 1 or self.seed < 0 or no_steps:
            raise InputError("A plan needs examples, a batch size and steps of at least 1, and a seed of at least 0.")
        if not self.steps:
            raise InputError(
                f"There are {self.examples:,} training examples, too few to fill a batch of {self.batch_size:,}. "
                f"Pass --batch-size {self.examples} or less, or a smaller --stride for more windows."
            )

    @property
    def steps(self) -> int:
        """The number of batches in each epoch."""
        if self.steps_per_epoch:
            return self.steps_per_epoch
        full, rest = divmod(self.examples, self.batch_size)
        return full + 1 if rest and self.last_batch == "keep" else full

    @property
    def epoch_examples(self) -> int:
        """The number of examples in the batches of one epoch."""
        slots = self.steps * self.batch_size
        return slots if self.steps_per_epoch else min(slots, self.examples)

    @property
    def equal_batches(self) -> bool:
        """Whether every batch is full."""
        return self.epoch_examples % self.batch_size == 0

    def batches(self, epoch: int) -> Iterator[np.ndarray]:
        """Yield the example numbers of each batch of an epoch. Epochs count from 0."""
        for block in self.blocks(epoch, 1):
            yield from block.indices

    def blocks(self, first_epoch: int = 0, epochs: int | None = None) -> Iterator[Block]:
        """Yield the batches of `epochs` epochs, or without end if that is None, in blocks of bounded size."""
        numbers = itertools.count(first_epoch * self.epoch_blocks)
        return map(self.block, itertools.islice(numbers, None if epochs is None else epochs * self.epoch_blocks))

    @property
    def epoch_blocks(self) -> int:
        """How many blocks an epoch has. A short last batch is a block of its own."""
        full_batches, rest = divmod(self.epoch_examples, self.batch_size)
        return math.ceil(full_batches / self._block_steps) + bool(rest)

    def block(self, number: int) -> Block:
        """Return the block with this number, counted from the start of epoch 0."""
        full_batches, rest = divmod(self.epoch_examples, self.batch_size)
        epoch, place = divmod(number, self.epoch_blocks)
        step = place * self._block_steps
        if step >= full_batches:
            return self._block(epoch, full_batches, 1, rest)
        return self._block(epoch, step, min(self._block_steps, full_batches - step), self.batch_size)

    @property
    def _block_steps(self) -> int:
        return max(1, _BLOCK_EXAMPLES // self.batch_size)

    def _block(self, epoch: int, step: int, batches: int, size: int) -> Block:
        """Return this many batches of `size` examples, from the epoch's `step` on."""
        epoch_start = epoch * (self.epoch_examples if self.steps_per_epoch else self.examples)
        start = epoch_start + step * self.batch_size
        number, place = divmod(start, self.examples)
        if self.shuffle == "every-epoch" and place + batches * size <= self.examples:  # the usual case, quickly
            examples = permuted_range(place, place + batches * size, self.examples, (self.seed, _ORDER, number)).copy()
        else:
            examples = self._examples_at(start + np.arange(batches * size))
        return Block(epoch, epoch * self.steps + step, examples.reshape(batches, size))

    def _examples_at(self, positions: np.ndarray) -> np.ndarray:
        """Return the examples at these positions in the endless run of passes."""
        if self.shuffle == "with-replacement":
            return drawn(positions, self.examples, (self.seed, _DRAW))
        if self.shuffle == "across-epochs":
            positions = self._blended(positions)
        if self.shuffle == "never":
            return positions % self.examples
        first_shuffled = 1 if self.shuffle == "after-first-epoch" else 0
        _, examples = self._shuffled_in_stretches(positions, _ORDER, first_shuffled)
        return examples

    def _blended(self, positions: np.ndarray) -> np.ndarray:
        """Return the positions shuffled from the middle of each pass to that of the next, as a buffer would."""
        half = self.examples // 2
        stretches, places = self._shuffled_in_stretches(positions - half, _BLEND, first=0)
        return stretches * self.examples + places + half

    def _shuffled_in_stretches(self, positions: np.ndarray, purpose: int, first: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the stretch in which each position lies, and its shuffled place in that stretch.

        A stretch is as long as a pass. Those before stretch number `first` are left in order.
        """
        stretches = positions // self.examples
        places = positions - stretches * self.examples
        lowest, highest = int(stretches.min()), int(stretches.max())
        for number in range(max(lowest, first), highest + 1):
            inside = slice(None) if lowest == highest else stretches == number
            places[inside] = permuted(places[inside], self.examples, (self.seed, purpose, number))
        return stretches, places


@dataclass(frozen=True, eq=False)
class BucketedPlan(Plan):
    """A plan whose batches hold examples of similar lengths, so that they need little padding.

    The shuffled examples are sorted within pools of a few batches, and those batches are then shuffled.
    """

    lengths: np.ndarray = field(kw_only=True)

    def block(self, number: int) -> Block:
        block = super().block(number)
        batches, size = block.indices.shape
        examples = block.indices.reshape(-1)
        pools = np.arange(len(examples)) // (_POOLED_BATCHES * size)
        by_length = examples[np.lexsort((self.lengths[examples], pools))].reshape(batches, size)
        order = np.random.default_rng((self.seed, _BUCKET, number)).permutation(batches)
        return block._replace(indices=by_length[order])
