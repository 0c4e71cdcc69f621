"""`Augmenter`, which augments batches with TensorFlow's own ops."""

import tensorflow as tf

from harness.data import augmentation as slots
from harness.data.augmentation import RATE_UNIT, Augmentation, Draws, stream_seed


class Augmenter:
    """Applies an `Augmentation` to batches of shape (batch, time, channels).

    Pass it to `window_dataset`, or call it with a batch and its step. Its random numbers depend on the seed and the
    step, and on nothing else. Stateful random ops would repeat each epoch after `tf.random.set_seed`, and race with
    each other in a parallel map.

    Args:
        augmentation: What to apply, and how strongly.
        seed: Fixes the random numbers. The two frameworks draw different ones from the same seed.
        draws: Random numbers for each step to use instead, from `Augmentation.shared_draws`. With these, the frameworks
            agree.
    """

    def __init__(self, augmentation: Augmentation, seed: int = 0, draws: Draws | None = None) -> None:
        self.spec = augmentation
        self.seed = stream_seed(seed)
        self.given = None if draws is None else [tf.constant(table) for table in draws]
        if "swap" in augmentation.strengths:
            self.run_sizes, self.run_order = augmentation.swap_runs()

    def __call__(self, x: tf.Tensor, step: int | tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
        """Return the batch augmented. `step` must differ from one batch to the next, as a batch's `step` does.

        A `mask` of (batch, time) is false at the padding after each example, which then stays as it is.
        """
        return self.transform(x, *self._draws(x, step, None), mask=mask)

    def example(self, x: tf.Tensor, step: tf.Tensor, slot: tf.Tensor) -> tf.Tensor:
        """Return one (time, channels) example augmented. `slot` is its place in the batch of this `step`."""
        return self.transform(x[None], *self._draws(x[None], step, slot), branch=True)[0]

    def _draws(self, x: tf.Tensor, step: int | tf.Tensor, slot: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the uniform and the normal random numbers for a batch, or for its example in `slot`."""
        count = x.shape[0] if x.shape[0] else tf.shape(x)[0]
        step = tf.cast(step, tf.int64)
        if self.given:
            uniform, normal = [tf.gather(table, tf.minimum(step, len(table) - 1)) for table in self.given]
            if slot is None:
                return uniform[:count], normal[:count]
            return uniform[slot][None], normal[slot][None]
        # The batch, and each slot, has two streams of its own: one uniform and one normal.
        stream = tf.constant(self.seed, tf.int64) + (0 if slot is None else 2 * (tf.cast(slot, tf.int64) + 1))
        uniform = tf.random.stateless_uniform([count, self.spec.uniform_count], tf.stack([stream, step]))
        if "noise" not in self.spec.strengths:
            return uniform, x  # nothing reads the normal numbers
        return uniform, tf.random.stateless_normal(tf.shape(x), tf.stack([stream + 1, step]))

    def transform(
        self, x: tf.Tensor, uniform: tf.Tensor, normal: tf.Tensor, branch: bool = False, mask: tf.Tensor | None = None
    ) -> tf.Tensor:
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
        frames = _frames(x)
        given = x
        if "swap" in strength:
            x = self._swapped_where(uniform[:, slots.SWAP] < strength["swap"], x, branch)
        points = tf.reshape(x, [-1, frames, spec.groups, spec.axes])

        def draw(slot: int) -> tf.Tensor:
            return uniform[:, slot, None, None, None]

        if "rotate" in strength:
            points = _rotated(points, strength["rotate"] * (2 * draw(slots.ANGLE)[..., 0] - 1))
        if "scale" in strength:
            points = (points - spec.centre) * (1 + strength["scale"] * (2 * draw(slots.SCALE) - 1)) + spec.centre
        if "resample" in strength:
            slowest = RATE_UNIT - spec.rate_spread
            rate = slowest + _random_integer(uniform[:, slots.RATE], 2 * spec.rate_spread + 1)
            points = _resampled(points, rate, _own_lengths(x, mask))
        if "noise" in strength:
            points += strength["noise"] * tf.reshape(normal, [-1, frames, spec.groups, spec.axes])
        if "time-mask" in strength:
            own = _own_lengths(x, mask)[:, None, None, None]
            length = _random_integer(draw(slots.MASK_LENGTH), spec.longest_mask(own) + 1)
            start = _random_integer(draw(slots.MASK_START), own - length + 1)
            since_start = _frame_numbers(x)[:, None, None] - start
            points = tf.where((since_start >= 0) & (since_start < length), spec.blank, points)
        if "channel-dropout" in strength:
            dropped = uniform[:, None, slots.DROPOUT :, None] < strength["channel-dropout"]
            points = tf.where(dropped, spec.blank, points)
        x = tf.reshape(points, [-1, frames, spec.groups * spec.axes])
        return x if mask is None else tf.where(mask[..., None], x, given)

    def _swapped_where(self, chosen: tf.Tensor, x: tf.Tensor, branch: bool) -> tf.Tensor:
        if branch:
            return tf.cond(chosen[0], lambda: self._swapped(x), lambda: x)
        return tf.raw_ops.Select(condition=chosen, x=self._swapped(x), y=x)  # copies whole examples at a time

    def _swapped(self, x: tf.Tensor) -> tf.Tensor:
        """Return the landmarks with left and right exchanged, and x mirrored."""
        factor, offset = self.spec.mirror()
        runs = tf.split(x, self.run_sizes, -1)
        return tf.concat([runs[number] for number in self.run_order], -1) * factor + offset


def _frames(x: tf.Tensor) -> int | tf.Tensor:
    return tf.shape(x)[1] if x.shape[1] is None else x.shape[1]


def _frame_numbers(x: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.cast(_frames(x), tf.int64))


def _own_lengths(x: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """Return how many frames each example has up to its padding, and at least 1. Without a mask, one is for all."""
    if mask is None:
        return tf.cast(_frames(x), tf.int64)[None]
    return tf.reduce_max(_frame_numbers(x) * tf.cast(mask, tf.int64), 1) + 1


def _random_integer(draw: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """Turn uniform draws in [0, 1) into whole numbers below `count`.

    Indices are int64 throughout: TensorFlow keeps int32 tensors on the host, and would copy them to and from a GPU.
    """
    return tf.cast(draw * tf.cast(count, tf.float32), tf.int64)


def _rotated(points: tf.Tensor, angle: tf.Tensor) -> tf.Tensor:
    """Return the points turned about the image centre, each example by its own angle."""
    x, y, *depth = tf.unstack(points, axis=-1)
    x, y = x - 0.5, y - 0.5
    cos, sin = tf.cos(angle), tf.sin(angle)
    return tf.stack([x * cos - y * sin + 0.5, x * sin + y * cos + 0.5, *depth], -1)


def _resampled(points: tf.Tensor, rate: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Return each example played at its own rate, which is in 256ths, by linear interpolation.

    Past the end, the last frame is held. Beside an undetected point, the nearer frame is taken.
    """
    positions = tf.minimum(_frame_numbers(points) * rate[:, None], (lengths[:, None] - 1) * RATE_UNIT)
    before = tf.gather(points, positions // RATE_UNIT, batch_dims=1)
    after = tf.gather(points, (positions + RATE_UNIT - 1) // RATE_UNIT, batch_dims=1)
    share = tf.cast(positions % RATE_UNIT, tf.float32)[..., None, None] / RATE_UNIT
    blend = before + share * (after - before)
    return tf.where(tf.math.is_nan(blend), tf.where(share < 0.5, before, after), blend)
