"""`Augmenter`, which augments batches with torch's own ops."""

import numpy as np
import torch
from torch import Tensor, nn

from harness.data import augmentation as slots
from harness.data.augmentation import RATE_UNIT, Augmentation, Draws, stream_seed


class Augmenter(nn.Module):
    """Applies an `Augmentation` to batches of shape (batch, time, channels).

    Pass it to `window_loader`, or call it with a batch and its step. Its random numbers depend on the seed and the
    step, and on nothing else. A generator kept on a dataset would be copied into every loader worker, and they would
    all draw alike.

    Args:
        augmentation: What to apply, and how strongly.
        seed: Fixes the random numbers. The two frameworks draw different ones from the same seed.
        draws: Random numbers for each step to use instead, from `Augmentation.shared_draws`. With these, the frameworks
            agree.
    """

    centre: Tensor
    factor: Tensor
    offset: Tensor
    partners: Tensor

    def __init__(self, augmentation: Augmentation, seed: int = 0, draws: Draws | None = None) -> None:
        super().__init__()
        self.spec = augmentation
        self.seed = stream_seed(seed)
        self.given = draws
        tables = {"centre": augmentation.centre}
        if "swap" in augmentation.strengths:
            axes = np.arange(augmentation.axes)
            tables["partners"] = np.ravel(augmentation.swap_order()[:, None] * augmentation.axes + axes)
            tables["factor"], tables["offset"] = augmentation.mirror()
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def forward(self, x: Tensor, step: int, mask: Tensor | None = None) -> Tensor:
        """Return the batch augmented. `step` must differ from one batch to the next, as a batch's `step` does.

        A `mask` of (batch, time) is false at the padding after each example, which then stays as it is.
        """
        return self.transform(x, *self._draws(x, step, None), mask=mask)

    def example(self, x: Tensor, step: int, slot: int) -> Tensor:
        """Return one (time, channels) example augmented. `slot` is its place in the batch of this `step`."""
        return self.transform(x[None], *self._draws(x[None], step, slot), branch=True)[0]

    def _draws(self, x: Tensor, step: int, slot: int | None) -> tuple[Tensor, Tensor]:
        """Return the uniform and the normal random numbers for a batch, or for its example in `slot`."""
        if self.given is not None:
            rows = slice(len(x)) if slot is None else slice(slot, slot + 1)
            uniform, normal = (
                torch.tensor(table[min(step, len(table) - 1), rows], device=x.device) for table in self.given
            )
            return uniform, normal
        stream = self.seed + 0x9E3779B1 * (0 if slot is None else slot + 1)
        return seeded_draws(x, stream, step, self.spec.uniform_count, "noise" in self.spec.strengths)

    def transform(
        self, x: Tensor, uniform: Tensor, normal: Tensor, branch: bool = False, mask: Tensor | None = None
    ) -> Tensor:
        """Return the batch augmented with these random numbers. It is the same function in both frameworks.

        Args:
            x: The batch.
            uniform: `Augmentation.uniform_count` numbers in [0, 1) for each example.
            normal: Standard normal numbers in the shape of `x`. Only `noise` reads them.
            branch: Decide the swap with a branch and not with a mask. The batch must then be one example.
            mask: False at the padding after each example.
        """
        spec = self.spec
        strength = spec.strengths
        frames = x.shape[1]
        given = x
        if "swap" in strength:
            chosen = uniform[:, slots.SWAP, None, None] < strength["swap"]
            if not branch or chosen:
                x = self._swapped_where(chosen, x)
        points = x.reshape(-1, frames, spec.groups, spec.axes)

        def draw(slot: int) -> Tensor:
            return uniform[:, slot, None, None, None]

        if "rotate" in strength:
            points = _rotated(points, strength["rotate"] * (2 * draw(slots.ANGLE)[..., 0] - 1))
        if "scale" in strength:
            points = (points - self.centre) * (1 + strength["scale"] * (2 * draw(slots.SCALE) - 1)) + self.centre
        if "resample" in strength:
            slowest = RATE_UNIT - spec.rate_spread
            rate = slowest + _random_integer(uniform[:, slots.RATE], 2 * spec.rate_spread + 1)
            points = _resampled(points, rate, _own_lengths(x, mask))
        if "noise" in strength:
            points = points + strength["noise"] * normal.reshape(points.shape)
        if "time-mask" in strength:
            own = _own_lengths(x, mask)[:, None, None, None]
            length = _random_integer(draw(slots.MASK_LENGTH), spec.longest_mask(own) + 1)
            start = _random_integer(draw(slots.MASK_START), own - length + 1)
            since_start = torch.arange(frames, device=x.device)[:, None, None] - start
            points = points.masked_fill((since_start >= 0) & (since_start < length), spec.blank)
        if "channel-dropout" in strength:
            dropped = uniform[:, None, slots.DROPOUT :, None] < strength["channel-dropout"]
            points = points.masked_fill(dropped, spec.blank)
        x = points.reshape(x.shape)
        return x if mask is None else torch.where(mask[..., None], x, given)

    def _swapped_where(self, chosen: Tensor, x: Tensor) -> Tensor:
        """Return the landmarks of the chosen examples with left and right exchanged, and x mirrored."""
        columns = torch.where(chosen, self.partners, torch.arange(len(self.partners), device=x.device))
        exchanged = x.gather(2, columns.expand_as(x))
        return torch.addcmul(chosen * self.offset, exchanged, torch.where(chosen, self.factor, 1.0))


def seeded_draws(x: Tensor, seed: int, step: int, uniform_count: int, with_normal: bool) -> tuple[Tensor, Tensor]:
    """Return uniform random numbers for each example of the batch, and normal ones for each value or for none."""
    # The CPU generator keeps 32 bits of its seed. An odd multiplier keeps all steps of one seed apart in them.
    generator = torch.Generator(x.device).manual_seed((seed + 0x85EBCA6B * step) & 0xFFFFFFFF)
    uniform = torch.rand(len(x), uniform_count, generator=generator, device=x.device)
    return uniform, torch.randn(x.shape if with_normal else (len(x), 0), generator=generator, device=x.device)


def _own_lengths(x: Tensor, mask: Tensor | None) -> Tensor:
    """Return how many frames each example has up to its padding, and at least 1."""
    if mask is None:
        return torch.full((x.shape[0],), x.shape[1], device=x.device)
    return (torch.arange(x.shape[1], device=x.device) * mask).amax(1) + 1


def _random_integer(draw: Tensor, count: int | Tensor) -> Tensor:
    """Turn uniform draws in [0, 1) into whole numbers below `count`."""
    return (draw * count).long()


def _rotated(points: Tensor, angle: Tensor) -> Tensor:
    """Return the points turned about the image centre, each example by its own angle."""
    x, y, *depth = points.unbind(-1)
    x, y = x - 0.5, y - 0.5
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([x * cos - y * sin + 0.5, x * sin + y * cos + 0.5, *depth], -1)


def _resampled(points: Tensor, rate: Tensor, lengths: Tensor) -> Tensor:
    """Return each example played at its own rate, which is in 256ths, by linear interpolation.

    Past the end, the last frame is held. Beside an undetected point, the nearer frame is taken.
    """
    count, frames = points.shape[:2]
    positions = torch.minimum(
        torch.arange(frames, device=points.device) * rate[:, None], (lengths[:, None] - 1) * RATE_UNIT
    )
    rows = torch.arange(count, device=points.device)[:, None]
    before = points[rows, positions // RATE_UNIT]
    after = points[rows, (positions + RATE_UNIT - 1) // RATE_UNIT]
    share = (positions % RATE_UNIT)[..., None, None] / RATE_UNIT
    blend = before + share * (after - before)
    return torch.where(blend.isnan(), torch.where(share < 0.5, before, after), blend)
