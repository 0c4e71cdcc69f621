"""Which examples form each batch of each epoch. It depends on the seed and the epoch alone."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.data.permutation import drawn, permuted
from harness.errors import InputError, unknown_name

SHUFFLES = ("every-epoch", "never", "after-first-epoch", "across-epochs", "with-replacement")
LAST_BATCHES = ("keep", "drop")
_BLOCK_EXAMPLES = 2**17
_ORDER, _BLEND, _DRAW = range(3)


class Block(NamedTuple):
    """Consecutive batches of equal size within one epoch. Steps count from the start of epoch 0."""

    epoch: int
    first_step: int
    indices: np.ndarray


@dataclass(frozen=True)
class Plan:
    """Passes over the examples follow one another; an epoch is one pass, or `steps_per_epoch` full batches."""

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
        if (
            min(
                self.examples,
                self.batch_size,
                self.seed + 1,
                1 if self.steps_per_epoch is None else self.steps_per_epoch,
            )
            < 1
        ):
            raise InputError("A plan needs examples, a batch size and steps of at least 1, and a seed of at least 0.")
        if not self.steps:
            raise InputError(
                f"There are {self.examples:,} training examples, too few to fill a batch of {self.batch_size:,}. "
                f"Pass --batch-size {self.examples} or less, or a smaller --stride for more windows."
            )

    @property
    def steps(self) -> int:
        """Batches in each epoch."""
        full, rest = divmod(self.examples, self.batch_size)
        return self.steps_per_epoch or full + (rest > 0 and self.last_batch == "keep")

    @property
    def epoch_examples(self) -> int:
        """Examples that the batches of one epoch hold."""
        slots = self.steps * self.batch_size
        return slots if self.steps_per_epoch else min(slots, self.examples)

    @property
    def equal_batches(self) -> bool:
        return self.epoch_examples % self.batch_size == 0

    def batches(self, epoch: int) -> Iterator[np.ndarray]:
        """The example numbers of each batch of an epoch."""
        for block in self.blocks(epoch, 1):
            yield from block.indices

    def blocks(self, first_epoch: int = 0, epochs: int | None = None) -> Iterator[Block]:
        """The batches of `epochs` epochs, or of all, in blocks of bounded size."""
        size = self.batch_size
        full, rest = divmod(self.epoch_examples, size)
        block_steps = max(1, _BLOCK_EXAMPLES // size)
        for epoch in itertools.islice(itertools.count(first_epoch), epochs):
            origin = epoch * (self.epoch_examples if self.steps_per_epoch else self.examples)
            spans = ((step, min(block_steps, full - step), size) for step in range(0, full, block_steps))
            for step, count, width in itertools.chain(spans, [(full, 1, rest)] if rest else []):
                positions = origin + step * size + np.arange(count * width)
                yield Block(epoch, epoch * self.steps + step, self._examples_at(positions).reshape(count, width))

    def _examples_at(self, positions: np.ndarray) -> np.ndarray:
        if self.shuffle == "with-replacement":
            return drawn(positions, self.examples, (self.seed, _DRAW))
        if self.shuffle == "across-epochs":
            positions = self._blended(positions)
        if self.shuffle == "never":
            return positions % self.examples
        first_shuffled = int(self.shuffle == "after-first-epoch")
        return self._shuffled_in_stretches(positions, _ORDER, first_shuffled)[1]

    def _blended(self, positions: np.ndarray) -> np.ndarray:
        """Shuffle each stretch from the middle of one pass to the middle of the next, as a shuffle buffer would."""
        half = self.examples // 2
        stretches, places = self._shuffled_in_stretches(positions - half, _BLEND, first=0)
        return stretches * self.examples + places + half

    def _shuffled_in_stretches(self, positions: np.ndarray, purpose: int, first: int) -> tuple[np.ndarray, np.ndarray]:
        """Each position's stretch of one pass's length, and its place there, shuffled from stretch `first` on."""
        stretches = positions // self.examples
        places = positions - stretches * self.examples
        lowest, highest = int(stretches.min()), int(stretches.max())
        for number in range(max(lowest, first), highest + 1):
            inside = slice(None) if lowest == highest else stretches == number
            places[inside] = permuted(places[inside], self.examples, (self.seed, purpose, number))
        return stretches, places
