"""Running a recorded step in graph loops, a chunk of frames at a time, with a backward loop of its own.

Autodiff through a while loop stacks every intermediate value, and XLA copies those stacks in each iteration, so a
training step would be quadratic in the length.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from harness.loops.backward import Wanted, backward_step
from harness.loops.chunks import Chunk, Ops
from harness.loops.hoisting import with_products_split
from harness.loops.recorder import Frames, Operand, Recording, Weight
from harness.loops.step import FUNCTIONS, Step

# Longer chunks are no faster, and take longer to compile.
_MOST_FRAMES = 2


def _nearest(latents: tf.Tensor, codebook: tf.Tensor) -> tf.Tensor:
    distances = tf.reduce_sum(tf.square(latents - codebook[:, :, None]), 1)
    return tf.transpose(tf.gather(codebook, tf.argmin(distances, 0)))


def _ops(product_dtype: tf.DType) -> Ops:
    return Ops(
        functions={
            **{name: getattr(tf.math, name) for name in FUNCTIONS},
            "less": lambda a, b: tf.cast(a < b, a.dtype),
            "less_equal": lambda a, b: tf.cast(a <= b, a.dtype),
            "where": lambda condition, a, b: tf.where(tf.not_equal(condition, 0), a, b),
            "sum": lambda x: tf.reduce_sum(x, 0, keepdims=True),
            "largest": lambda x: tf.reduce_max(x, 0, keepdims=True),
            "nearest": _nearest,
        },
        product=lambda a, b: tf.cast(tf.cast(a, product_dtype) @ tf.cast(b, product_dtype), a.dtype),
        transpose=tf.transpose,
        concat=tf.concat,
        split=lambda x, count: tf.split(x, count, 1),
        row_sums=lambda x: x,  # XLA's reductions are slow, so the loop adds up whole columns, and sums them at its end
        number=lambda number, like: tf.constant([[number]], like.dtype),
        broadcast=lambda x, rows, columns: tf.broadcast_to(x, [rows, columns]),
    )


class ChunkedLoop:
    """The loop of a recording. Inside it, a sequence is (chunks, width, frames x batch)."""

    def __init__(self, recording: Recording, length: Any, batch: Any, dtype: tf.DType, product_dtype: Any) -> None:
        """Everything computes in `dtype`, but for the products with a matrix."""
        self.recording = recording
        self.step = with_products_split(recording.step)
        self.length = length
        self.batch = batch
        self.dtype = dtype
        self.ops = _ops(product_dtype or dtype)
        sizes = range(1, _MOST_FRAMES + 1) if isinstance(length, int) else [1]
        self.size = max(size for size in sizes if size == 1 or length % size == 0)
        """The number of frames in a chunk."""
        self.count = length // self.size
        pairs = zip(self.step.having("state"), self.step.next_states, strict=True)
        self.fed_back = {state: self.step.outputs.index(value) for state, value in pairs if value in self.step.outputs}
        """By state that need not be kept: the output that holds it, one frame earlier."""
        self.kept = tuple(value for value in self.step.kept if value not in self.fed_back)

    def __call__(self, states: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Return the last states and then the outputs of all frames, in the shapes that the step gives them."""
        recording = self.recording
        frames = [self._in_chunks(each) for each in recording.frames]
        weights = [self._as_weight(each) for each in recording.weights]
        first = [self._columns(state[None], each.axis)[0] for state, each in zip(states, recording.states, strict=True)]
        results = tf.custom_gradient(self._with_gradient)(*frames, *first, *weights)
        last = [self._shaped(x[None], 1, each)[0] for x, each in zip(results, recording.states, strict=False)]
        outputs = zip(results[len(first) :], recording.outputs, strict=True)
        return [*last, *(self._shaped(x, self.size, each) for x, each in outputs)]

    def _with_gradient(self, *tensors: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        """Take the frames, the first states and the weights. Return the results, and what gives their gradients."""
        step, start = self.step, len(self.recording.frames)
        end = start + len(step.next_states)
        frames, first, weights = list(tensors[:start]), list(tensors[start:end]), list(tensors[end:])
        forward = dataclasses.replace(step, kept=self.kept)
        last, outputs, kept, _ = self._run(forward, frames, lambda at: [], first, weights)

        def kept_for(at: tf.Tensor) -> list[tf.Tensor]:
            found = {value: x[at] for value, x in zip(self.kept, kept, strict=True)}
            for state, output in self.fed_back.items():
                found[state] = self._one_frame_later(outputs[output], first[step.nodes[state].data], at)
            return [found[value] for value in step.kept]

        def gradient(*d_results: Any) -> list[tf.Tensor]:
            given = [tf.convert_to_tensor(d) for d in d_results]
            d_last, d_outputs = given[: len(last)], given[len(last) :]
            # TensorFlow does not say which gradients are needed. XLA leaves out those that nothing reads.
            backward = backward_step(step, Wanted(*((True,) * len(each) for each in (frames, weights, outputs))))
            d_first, d_frames, _, totals = self._run(backward, frames + d_outputs, kept_for, d_last, weights)
            return [*d_frames, *d_first, *_weight_gradients(backward, totals, weights)]

        return [*last, *outputs], gradient

    def _run(
        self, step: Step, frames: list[Any], kept_for: Callable[[Any], list[Any]], states: list[Any], weights: list[Any]
    ) -> Any:
        """Return the last states, the outputs, what is kept and the totals."""
        chunk = Chunk(step, self.ops)
        weights = chunk.arranged(weights)
        columns = self.size * self.batch if isinstance(self.batch, int) else None
        written = [*step.outputs, *step.kept]

        def body(
            done: tf.Tensor, states: list[Any], arrays: list[tf.TensorArray], totals: list[Any]
        ) -> tuple[Any, ...]:
            at = self.count - 1 - done if step.is_reversed else done
            results = chunk.run(self.size, self.batch, [x[at] for x in frames], kept_for(at), states, weights)
            arrays = [array.write(at, x) for array, x in zip(arrays, [*results.outputs, *results.kept], strict=True)]
            next_states = [tf.ensure_shape(new, old.shape) for new, old in zip(results.states, states, strict=True)]
            return done + 1, next_states, arrays, [a + b for a, b in zip(totals, results.totals, strict=True)]

        empty = [tf.TensorArray(self.dtype, self.count, element_shape=[step.width(each), columns]) for each in written]
        shapes = [step.total_shape(total) for total in step.totals]
        zeros = [
            tf.zeros(shape if len(shape) == 2 else [*shape, self.size * self.batch], self.dtype) for shape in shapes
        ]
        _, last, arrays, totals = tf.while_loop(lambda done, *_: done < self.count, body, (0, states, empty, zeros))
        pairs = zip(totals, step.totals, strict=True)
        totals = [tf.reduce_sum(x, 1) if total.columns is None else x for x, total in pairs]
        stacked = [array.stack() for array in arrays]
        return list(last), stacked[: len(step.outputs)], stacked[len(step.outputs) :], list(totals)

    def _one_frame_later(self, chunks: tf.Tensor, first: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
        """Return, for each frame of a chunk, the value of the frame before it. The very first frame gets `first`."""
        end = (self.size - 1) * self.batch
        before = tf.where(at > 0, tf.ensure_shape(chunks[tf.maximum(at - 1, 0)][:, end:], first.shape), first)
        return before if self.size == 1 else tf.concat([before, chunks[at][:, :end]], 1)

    def _columns(self, x: tf.Tensor, axis: int | None) -> tf.Tensor:
        """Return (time, ...) as (time, width, batch). Without a batch axis, its last size is 1."""
        x = tf.cast(x, self.dtype)
        x = x[..., None] if axis is None else tf.experimental.numpy.moveaxis(x, 1 + axis, -1)
        if x.shape.rank == 3:
            return x
        return tf.reshape(x, [tf.shape(x)[0], math.prod(x.shape[1:-1]), tf.shape(x)[-1]])

    def _in_chunks(self, frames: Frames) -> tf.Tensor:
        assert frames.operand.outside
        x = frames.operand.outside()
        x = self._columns(x if frames.operand.per_frame else x[None], frames.axis)
        width = x.shape[1]
        x = tf.reshape(tf.broadcast_to(x, [self.length, width, self.batch]), [self.count, self.size, width, self.batch])
        return tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [self.count, width, self.size * self.batch])

    def _as_weight(self, weight: Weight) -> tf.Tensor:
        assert weight.operand.outside
        x = tf.cast(weight.operand.outside(), self.dtype)
        return tf.transpose(x) if weight.transposed else tf.reshape(x, weight.shape)

    def _shaped(self, x: tf.Tensor, size: int, like: Operand) -> tf.Tensor:
        """Return chunks of `size` frames with time first, and then the axes of one of the step's tensors."""
        count = x.shape[0] or tf.shape(x)[0]
        by_frame = tf.transpose(tf.reshape(x, [count, x.shape[1], size, self.batch]), [0, 2, 3, 1])
        others = like.shape[: like.axis] + like.shape[like.axis + 1 :]
        return tf.experimental.numpy.moveaxis(
            tf.reshape(by_frame, [count * size, self.batch, *others]), 1, 1 + like.axis
        )


def _weight_gradients(step: Step, totals: list[tf.Tensor], weights: list[tf.Tensor]) -> list[tf.Tensor]:
    gradients = [tf.zeros_like(weight) for weight in weights]
    for total, share in zip(step.totals, totals, strict=True):
        missing = step.weight_shapes[total.weight][-1] - share.shape[-1]
        gradients[total.weight] += tf.pad(share, [[0, 0], [total.start, missing - total.start]]) if missing else share
    return gradients
