"""Augmentation in torch's own ops."""

import torch
from torch import Tensor, nn

from harness.data import augmentation as slots
from harness.data.augmentation import RATE_UNIT, Augmentation, Draws, stream_seed


class Augmenter(nn.Module):
    """Augments (batch, time, channels). Its draws are a function of the seed and the step, and of nothing else.

    A generator kept on a dataset would be copied into every loader worker, and they would all draw alike.
    """

    centre: Tensor
    factor: Tensor
    offset: Tensor

    def __init__(self, augmentation: Augmentation, seed: int = 0, draws: Draws | None = None) -> None:
        super().__init__()
        self.spec, self.seed, self.given = augmentation, stream_seed(seed), draws
        tables = {"centre": augmentation.centre}
        if "swap" in augmentation.strengths:
            self.run_sizes, self.run_order = augmentation.swap_runs()
            tables["factor"], tables["offset"] = augmentation.mirror()
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def forward(self, x: Tensor, step: int) -> Tensor:
        """Augment a batch with masks. `step` must differ from one batch to the next, as a batch's `step` does."""
        return self.transform(x, *self._draws(x, step, None))

    def example(self, x: Tensor, step: int, slot: int) -> Tensor:
        """Augment one (time, channels) example with a random branch. `slot` is its place in the batch."""
        return self.transform(x[None], *self._draws(x[None], step, slot), branch=True)[0]

    def _draws(self, x: Tensor, step: int, slot: int | None) -> tuple[Tensor, Tensor]:
        if self.given is not None:
            rows = slice(len(x)) if slot is None else slice(slot, slot + 1)
            uniform, normal = (
                torch.tensor(table[min(step, len(table) - 1), rows], device=x.device) for table in self.given
            )
            return uniform, normal
        # The CPU generator keeps 32 bits of its seed. An odd multiplier keeps all steps of one slot apart in them.
        stream = self.seed + 0x9E3779B1 * (0 if slot is None else slot + 1)
        generator = torch.Generator(x.device).manual_seed(stream + 0x85EBCA6B * step & 0xFFFFFFFF)
        uniform = torch.rand(len(x), self.spec.uniform_count, generator=generator, device=x.device)
        noisy = "noise" in self.spec.strengths
        return uniform, torch.randn(x.shape, generator=generator, device=x.device) if noisy else uniform[:, :0]

    def transform(self, x: Tensor, uniform: Tensor, normal: Tensor, branch: bool = False) -> Tensor:
        """The augmentation for given draws: the same function in both frameworks."""
        spec, strength, frames = self.spec, self.spec.strengths, x.shape[1]
        if "swap" in strength:
            chosen = uniform[:, slots.SWAP, None, None] < strength["swap"]
            x = (self._swapped(x) if chosen else x) if branch else torch.where(chosen, self._swapped(x), x)
        points = x.reshape(-1, frames, spec.groups, spec.axes)

        def draw(slot: int) -> Tensor:
            return uniform[:, slot, None, None, None]

        if "rotate" in strength:
            points = _rotated(points, strength["rotate"] * (2 * draw(slots.ANGLE)[..., 0] - 1))
        if "scale" in strength:
            points = (points - self.centre) * (1 + strength["scale"] * (2 * draw(slots.SCALE) - 1)) + self.centre
        if "resample" in strength:
            points = _resampled(
                points, RATE_UNIT - spec.rate_spread + _whole(uniform[:, slots.RATE], 2 * spec.rate_spread + 1)
            )
        if "noise" in strength:
            points = points + strength["noise"] * normal.reshape(points.shape)
        if "time-mask" in strength:
            length = _whole(draw(slots.MASK_LENGTH), int(strength["time-mask"] * frames) + 1)
            since_start = torch.arange(frames, device=x.device)[:, None, None] - _whole(
                draw(slots.MASK_START), frames - length + 1
            )
            points = points.masked_fill((since_start >= 0) & (since_start < length), spec.blank)
        if "channel-dropout" in strength:
            dropped = uniform[:, None, slots.DROPOUT :, None] < strength["channel-dropout"]
            points = points.masked_fill(dropped, spec.blank)
        return points.reshape(x.shape)

    def _swapped(self, x: Tensor) -> Tensor:
        runs = x.split(self.run_sizes, -1)
        return torch.addcmul(self.offset, torch.cat([runs[number] for number in self.run_order], -1), self.factor)


def _whole(draw: Tensor, count: int | Tensor) -> Tensor:
    return (draw * count).long()


def _rotated(points: Tensor, angle: Tensor) -> Tensor:
    x, y, *depth = points.unbind(-1)
    x, y, cos, sin = x - 0.5, y - 0.5, angle.cos(), angle.sin()
    return torch.stack([x * cos - y * sin + 0.5, x * sin + y * cos + 0.5, *depth], -1)


def _resampled(points: Tensor, rate: Tensor) -> Tensor:
    count, frames = points.shape[:2]
    positions = (torch.arange(frames, device=points.device) * rate[:, None]).clamp(max=(frames - 1) * RATE_UNIT)
    rows = torch.arange(count, device=points.device)[:, None]
    before, after = points[rows, positions // RATE_UNIT], points[rows, (positions + RATE_UNIT - 1) // RATE_UNIT]
    share = (positions % RATE_UNIT)[..., None, None] / RATE_UNIT
    blend = before + share * (after - before)
    return torch.where(blend.isnan(), torch.where(share < 0.5, before, after), blend)
