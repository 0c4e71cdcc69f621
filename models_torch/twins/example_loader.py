"""`as_loader`: a `DataLoader` of `(inputs, targets)`, for the examples that `make_examples` makes."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from harness.data.passes import Passes
from harness.data.series_examples import SeriesExamples, check_examples
from harness.data.store import writable_view
from harness.data.windows import PaddedWindows
from models_torch.runtime.planned_loader import Group, PlannedLoader, PlanSampler, group_size, planned_loader
from models_torch.twins.augment import Augmenter

Pair = tuple[Any, Tensor]
"""A batch's inputs and targets."""


def as_loader(
    examples: SeriesExamples,
    batch_size: int = 32,
    *,
    shuffle: bool | None = None,
    bucket: bool = False,
    drop_last: bool = False,
    seed: int = 0,
    workers: int = 0,
    pin_memory: bool = False,
) -> PlannedLoader:
    """Return a `DataLoader` of `(inputs, targets)`. If the examples are padded, the inputs are `(values, mask)`.

    Each pass over it is the next epoch, with its own order and augmentation. Its `set_epoch(n)` makes the next pass
    epoch `n`. `models_tf.as_dataset` gives the same batches.

    Args:
        examples: One of the parts that `make_examples` returns.
        batch_size: How many examples a batch holds.
        shuffle: Whether each epoch has a new order. By default the training part has, and any other stays in order.
        bucket: Whether shuffled batches hold examples of similar lengths, so that they need less padding.
        drop_last: Whether to leave out the smaller batch at the end of an epoch.
        seed: Fixes the order and the augmentation.
        workers: The number of worker processes. The batches do not depend on it.
        pin_memory: Whether to deliver batches in page-locked memory, for a faster copy to a GPU.
    """
    check_examples(examples)
    windows = examples.windows
    plan = examples.plan(batch_size, shuffle, bucket, drop_last, seed)
    size = group_size(plan, windows.window * windows.values[:1].nbytes)
    dataset = _Padded(examples, seed) if examples.has_mask else _Whole(examples, seed)
    return planned_loader(dataset, PlanSampler(Passes(plan), size, windows.first_rows), workers, pin_memory)


class _Examples(Dataset[list[Pair]]):
    def __init__(self, examples: SeriesExamples, seed: int) -> None:
        self.examples = examples
        self.augmenter = Augmenter(examples.augmentation, seed) if examples.augmentation else None
        self.fills_undetected = examples.fills_undetected

    def finished(self, x: Tensor, step: int, mask: Tensor | None = None) -> Tensor:
        """Return the inputs augmented, and with 0 for undetected points."""
        if self.augmenter:
            x = self.augmenter(x, step, mask)
        return x.nan_to_num() if self.fills_undetected else x


class _Whole(_Examples):
    """Gathers a group's inputs and targets from views of the flat array, in which entry `r` starts at row `r`."""

    def __getitem__(self, group: Group) -> list[Pair]:
        examples = self.examples
        values = torch.from_numpy(writable_view(examples.windows.values))
        rows = torch.from_numpy(group.rows.reshape(-1))

        def gathered(source: Tensor, length: int) -> Tensor:
            return source.unfold(0, length, 1).transpose(1, 2).index_select(0, rows).unflatten(0, group.rows.shape)

        inputs = [self.finished(x, step) for step, x in enumerate(gathered(values, examples.window), group.first_step)]
        if examples.horizon:
            targets = gathered(values[examples.window :], examples.horizon)[..., examples.target_channels].contiguous()
        elif examples.windows.labels is not None:
            targets = torch.from_numpy(examples.windows.labels[group.numbers])
        else:
            return [(x, x.clone()) for x in inputs]  # a model may change its inputs in place
        return list(zip(inputs, targets, strict=True))


class _Padded(_Examples):
    """Pads each batch to its longest example, or to the window if there is one."""

    def __getitem__(self, group: Group) -> list[Pair]:
        windows = self.examples.windows
        assert isinstance(windows, PaddedWindows)
        pairs = []
        for step, numbers in enumerate(group.numbers, group.first_step):
            frames = self.examples.recipe.window or int(windows.own_lengths[numbers].max())
            batch = {name: torch.from_numpy(array) for name, array in windows.take(numbers, frames).items()}
            x = self.finished(batch["x"], step, batch["mask"])
            pairs.append(((x, batch["mask"]), batch["y"] if "y" in batch else x.clone()))
        return pairs
