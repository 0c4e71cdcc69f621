"""Augmentation in TensorFlow's own ops."""

import tensorflow as tf

from harness.data import augmentation as slots
from harness.data.augmentation import RATE_UNIT, Augmentation, Draws, stream_seed


class Augmenter:
    """Augments (batch, time, channels). Its draws are a function of the seed and the step, and of nothing else.

    Stateful ops would repeat each epoch after `tf.random.set_seed`, and race with each other in a parallel map.
    """

    def __init__(self, augmentation: Augmentation, seed: int = 0, draws: Draws | None = None) -> None:
        self.spec, self.seed = augmentation, stream_seed(seed)
        self.runs = augmentation.swap_runs() if "swap" in augmentation.strengths else ([], [])
        self.given = None if draws is None else [tf.constant(table) for table in draws]

    def __call__(self, x: tf.Tensor, step: int | tf.Tensor) -> tf.Tensor:
        """Augment a batch with masks. `step` must differ from one batch to the next, as a batch's `step` does."""
        return self.transform(x, *self._draws(x, step, None))

    def example(self, x: tf.Tensor, step: tf.Tensor, slot: tf.Tensor) -> tf.Tensor:
        """Augment one (time, channels) example with a random branch. `slot` is its place in the batch."""
        return self.transform(x[None], *self._draws(x[None], step, slot), branch=True)[0]

    def _draws(self, x: tf.Tensor, step: int | tf.Tensor, slot: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        count, step = x.shape[0] or tf.shape(x)[0], tf.cast(step, tf.int64)
        if self.given:
            tables = [tf.gather(table, tf.minimum(step, len(table) - 1)) for table in self.given]
            uniform, normal = (table[:count] if slot is None else table[slot][None] for table in tables)
            return uniform, normal
        stream = tf.constant(self.seed, tf.int64) + (0 if slot is None else 2 * (tf.cast(slot, tf.int64) + 1))
        uniform = tf.random.stateless_uniform([count, self.spec.uniform_count], tf.stack([stream, step]))
        noisy = "noise" in self.spec.strengths
        return uniform, tf.random.stateless_normal(tf.shape(x), tf.stack([stream + 1, step])) if noisy else x

    def transform(self, x: tf.Tensor, uniform: tf.Tensor, normal: tf.Tensor, branch: bool = False) -> tf.Tensor:
        """The augmentation for given draws: the same function in both frameworks."""
        spec, strength, frames = self.spec, self.spec.strengths, x.shape[1]
        if "swap" in strength:
            chosen, given = uniform[:, slots.SWAP] < strength["swap"], x
            if branch:
                x = tf.cond(chosen[0], lambda: self._swapped(given), lambda: given)
            else:
                x = tf.raw_ops.Select(condition=chosen, x=self._swapped(given), y=given)  # whole examples at a time
        points = tf.reshape(x, [-1, frames, spec.groups, spec.axes])

        def draw(slot: int) -> tf.Tensor:
            return uniform[:, slot, None, None, None]

        if "rotate" in strength:
            points = _rotated(points, strength["rotate"] * (2 * draw(slots.ANGLE)[..., 0] - 1))
        if "scale" in strength:
            points = (points - spec.centre) * (1 + strength["scale"] * (2 * draw(slots.SCALE) - 1)) + spec.centre
        if "resample" in strength:
            points = _resampled(
                points, RATE_UNIT - spec.rate_spread + _whole(uniform[:, slots.RATE], 2 * spec.rate_spread + 1)
            )
        if "noise" in strength:
            points += strength["noise"] * tf.reshape(normal, [-1, frames, spec.groups, spec.axes])
        if "time-mask" in strength:
            length = _whole(draw(slots.MASK_LENGTH), int(strength["time-mask"] * frames) + 1)
            since_start = tf.range(frames)[:, None, None] - _whole(draw(slots.MASK_START), frames - length + 1)
            points = tf.where((since_start >= 0) & (since_start < length), spec.blank, points)
        if "channel-dropout" in strength:
            dropped = uniform[:, None, slots.DROPOUT :, None] < strength["channel-dropout"]
            points = tf.where(dropped, spec.blank, points)
        return tf.reshape(points, [-1, frames, spec.groups * spec.axes])

    def _swapped(self, x: tf.Tensor) -> tf.Tensor:
        (sizes, order), (factor, offset) = self.runs, self.spec.mirror()
        runs = tf.split(x, sizes, -1)
        return tf.concat([runs[number] for number in order], -1) * factor + offset


def _whole(draw: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    return tf.cast(draw * tf.cast(count, tf.float32), tf.int32)


def _rotated(points: tf.Tensor, angle: tf.Tensor) -> tf.Tensor:
    x, y, *depth = tf.unstack(points, axis=-1)
    x, y, cos, sin = x - 0.5, y - 0.5, tf.cos(angle), tf.sin(angle)
    return tf.stack([x * cos - y * sin + 0.5, x * sin + y * cos + 0.5, *depth], -1)


def _resampled(points: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    frames = points.shape[1]
    positions = tf.minimum(tf.range(frames) * rate[:, None], (frames - 1) * RATE_UNIT)
    before = tf.gather(points, positions // RATE_UNIT, batch_dims=1)
    after = tf.gather(points, (positions + RATE_UNIT - 1) // RATE_UNIT, batch_dims=1)
    share = tf.cast(positions % RATE_UNIT, tf.float32)[..., None, None] / RATE_UNIT
    blend = before + share * (after - before)
    return tf.where(tf.math.is_nan(blend), tf.where(share < 0.5, before, after), blend)
