"""`AugmentationLayer`: augmentation as a module inside a model."""

import torch
from torch import Tensor, nn

from harness.data.augmentation import Augmentation
from models_torch.twins.augment import Augmenter, seeded_draws


class AugmentationLayer(nn.Module):
    """Augments batches of shape (batch, time, channels) in training mode, and returns them as they are otherwise.

    It counts its calls in the buffer `steps`, which is saved with the model. Its random numbers depend on that count
    and the seed alone, and are those of an `Augmenter` at that step.

    An undetected landmark is NaN, or 0 on all axes. The layer blanks points with NaN if the batch holds one, and else
    with 0.

    Args:
        augmentation: What to apply, and how strongly.
        seed: Fixes the random numbers. Give each process of a distributed run its own.
    """

    steps: Tensor

    def __init__(self, augmentation: Augmentation, seed: int = 0) -> None:
        super().__init__()
        self.augmenter = Augmenter(augmentation, seed)
        self.is_enabled = True
        """Parity turns it off, as it does dropout."""
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def extra_repr(self) -> str:
        return ", ".join(self.augmenter.spec.wanted)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the batch augmented. A `mask` of (batch, time) is false at the padding after each example."""
        spec = self.augmenter.spec
        spec.check_batch(tuple(x.shape))
        if not (self.is_enabled and self.training):
            return x
        uniform, normal = _draws(
            x.detach(), self.augmenter.seed, self.steps.clone(), spec.uniform_count, "noise" in spec.strengths
        )
        self.steps += 1
        values = x if x.dtype == torch.float64 else x.float()
        mask = None if mask is None else mask.bool()
        if not spec.points:
            return self.augmenter.transform(values, uniform, normal, mask=mask).to(x.dtype)
        points = values.unflatten(-1, (spec.groups, spec.axes))
        marked = points.masked_fill((points == 0).all(-1, keepdim=True), torch.nan).flatten(-2)
        augmented = self.augmenter.transform(marked, uniform, normal, mask=mask)
        return torch.where(values.isnan().any(), augmented, augmented.nan_to_num()).to(x.dtype)


# An op of our own, since torch.compile can neither trace a generator nor seed one from a tensor.
@torch.library.custom_op("twinbench::augmentation_draws", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _draws(x: Tensor, seed: int, step: Tensor, uniform_count: int, with_normal: bool) -> tuple[Tensor, Tensor]:
    return seeded_draws(x, seed, int(step), uniform_count, with_normal)


@_draws.register_fake
def _shapes_of_draws(
    x: Tensor, seed: int, step: Tensor, uniform_count: int, with_normal: bool
) -> tuple[Tensor, Tensor]:
    uniform = torch.empty(x.shape[0], uniform_count, device=x.device)
    return uniform, torch.empty(x.shape if with_normal else (x.shape[0], 0), device=x.device)
