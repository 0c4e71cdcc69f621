"""Keras models whose own code uses `keras.ops` and TensorFlow's ops, with one output for each use."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops


class Uses(keras.Model):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.dense = layers.Dense(4)
        self.cell = layers.GRUCell(4)
        self.table = self.add_weight(shape=(7, 4), name="table")
        self.kernel = self.add_weight(shape=(2, 2, 4, 3), name="kernel")
        self.offset = self.add_weight(shape=(3,), name="offset")

    def call(self, x):
        return self.function(self, x)


def _factory(function, shape=(3, 10, 4)):
    return Uses(function), (np.random.default_rng(0).standard_normal(shape, np.float32),)


def _arithmetic(self, x):
    small, whole = ops.tanh(x), ops.cast(ops.clip(x, -9, 9) * 5, "int32")
    names = ("abs", "exp", "expm1", "sin", "cos", "arcsin", "arctan", "sinh", "erf", "square", "floor", "sign")
    return {
        **{name: getattr(ops, name)(small * 0.9) for name in names},
        "logs": ops.log1p(small**2) + ops.log(2 + small) + ops.rsqrt(2 + small) + ops.logaddexp(small, 0.5),
        "quotients": tf.math.divide_no_nan(small, ops.relu(ops.round(small))) + 2 / (2 + small) + 2**small,
        "whole": whole // 3 + whole % 4 * 2 - ops.maximum(whole, -2) + tf.truncatediv(whole, 2),
        "logic": ops.logical_xor(x > 0, ~(x <= 0.5)) | ops.equal(whole, 1),
        "choice": tf.where(x > 0, 1, -1) * tf.cast(tf.where(small > 0, small, 0.0) > 0.5, tf.int32),
        "stopped": small + ops.stop_gradient(ops.round(small) - small),
        "tf_activations": tf.nn.gelu(small) + tf.nn.silu(small) + tf.nn.leaky_relu(small) + tf.nn.softsign(small),
        "by_size": small / tf.sqrt(tf.cast(tf.shape(x)[1], tf.float32)),
        "sum": tf.add_n([small, small**2, tf.math.squared_difference(small, 1.0)]),
        "moments": ops.stack([*ops.moments(small, [1]), ops.std(small, 1), ops.prod(small, 1), ops.min(small, 1)]),
        "norms": ops.normalize(small) + tf.nn.l2_normalize(small, 1) + ops.norm(small, axis=2, keepdims=True),
        "softmax": tf.nn.softmax(small, 1) + tf.nn.log_softmax(small) + ops.logsumexp(small, 1, keepdims=True),
        "running": tf.cumsum(small, 1, exclusive=True, reverse=True) + ops.cumprod(small, 2),
        "counts": ops.sum(whole, 1) + ops.count_nonzero(whole, 1) + ops.argmax(whole, 1) + ops.argmin(x, 1),
        "cleaned": ops.nan_to_num(x) + tf.nn.l2_loss(small[0, 0]),
        "any": ops.any(x > 1, 1) & ops.all(x < 2, 1),
    }


def _shapes(self, x):
    batch, length = tf.shape(x)[0], tf.shape(x)[1]
    steps = ops.cast(ops.arange(length), "float32")
    return {
        "slices": ops.concatenate([x[:, ::2], x[:, -1:], x[:, 1:-1][:, ::-1], x[:, :3], x[:, length // 2 :]], 1),
        "entries": x[..., 0] + x[:, -1, None, 1] + x[0, :, 2] + tf.slice(x, [0, 0, 1], [-1, -1, 1])[..., 0],
        "heads": ops.reshape(ops.transpose(ops.reshape(x, (batch, length, 2, 2)), (0, 2, 1, 3)), (batch * 2, -1)),
        "pieces": ops.stack([*ops.split(x, 2, -1), *(each[..., None] * [1, 2] for each in tf.unstack(x, axis=2))], 1),
        "repeats": ops.concatenate([ops.tile(x, (1, 2, 1)), ops.repeat(x, 3, 1), tf.repeat(x[:, :1], 2, 1)], 1),
        "padded": tf.pad(x, [[0, 0], [1, -length % 4], [0, 0]], constant_values=0.5),
        "mirrored": tf.pad(x, [[0, 0], [0, 0], [2, 1]], "REFLECT") + tf.pad(x, [[0, 0], [0, 0], [1, 2]], "SYMMETRIC"),
        "rolled": ops.roll(x, 1, 1) + ops.flip(x, 2) + ops.broadcast_to(steps[:, None], ops.shape(x)),
        "causal": ops.tril(x @ ops.swapaxes(x, 1, 2)) + tf.linalg.band_part(tf.ones((length, length)), 0, -1),
        "identity": tf.eye(length) * tf.linalg.diag_part(x @ tf.transpose(x, [0, 2, 1]))[:, None],
        "masked": tf.sequence_mask(tf.reduce_sum(tf.cast(x[..., 0] > 0, tf.int32), 1), length, tf.float32),
        "reversed": tf.reverse_sequence(x, tf.reduce_sum(tf.cast(x[..., 0] > 0, tf.int32), 1), 1, 0),
        "chosen": tf.boolean_mask(x, x[..., 0] > 0),
        "positions": x + ops.sin(steps[:, None] * np.array([1.0, 0.1, 0.01, 0.5], "float32") / 64),
    }


def _lookups(self, x):
    places = ops.cast(x[..., :2] > 0, "int32") * 2 + [0, 1]
    values, order = tf.math.top_k(ops.round(x), 2)
    return {
        "rows": ops.take(self.table, places, 0) + tf.nn.embedding_lookup(self.table, places),
        "tied": ops.matmul(x, ops.transpose(self.table)),
        "columns": tf.gather(x, [3, 0], axis=2)
        + ops.take_along_axis(x, places, 2)
        + tf.gather(x, places, batch_dims=2),
        "points": tf.gather_nd(self.table, places),
        "top": values + ops.cast(order, "float32"),
        "sorted": ops.sort(x, 2),
        "hot": ops.one_hot(places, 3),
        "written": tf.tensor_scatter_nd_update(tf.transpose(x), [[1]], tf.transpose(x)[:1] * 2),
        "einsum": tf.einsum("btd,bsd->bts", x, x) + ops.einsum("btd,ed,bse->bts", x, self.table[:4], x),
        "tensordot": tf.tensordot(x, self.table, [[2], [1]]),
        "branch": tf.cond(tf.reduce_sum(x[0, 0]) > 0, lambda: x + 1, lambda: x * 2),
    }


def _images(self, x):
    return {
        "conv": tf.nn.bias_add(tf.nn.conv2d(x, self.kernel, 2, "SAME"), self.offset),
        "dilated": tf.nn.convolution(x, self.kernel, padding="SAME", dilations=2),
        "depthwise": tf.nn.depthwise_conv2d(x, self.kernel, [1, 1, 1, 1], "VALID"),
        "line": tf.nn.conv1d(x[:, 0], self.kernel[0], 1, "SAME"),
        "transposed": tf.nn.conv2d_transpose(x[..., :3], self.kernel, [tf.shape(x)[0], 16, 12, 4], 2),
        "pools": tf.nn.max_pool2d(x, 3, 2, "SAME") + tf.nn.avg_pool2d(x, 3, 2, "SAME"),
        "blocks": tf.nn.depth_to_space(tf.nn.space_to_depth(x, 2), 4),
        "patches": tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1], "SAME"),
        "keras_patches": ops.image.extract_patches(x, 2),
        "resized": tf.image.resize(x, (5, 9)) + tf.image.resize(x, (5, 9), "area"),
        "spectrum": tf.abs(tf.signal.rfft(x)) ** 2,
        "mixed": ops.fft2((x, ops.zeros_like(x)))[0],
    }


@tf.function
def _with_autograph(dense, x):
    state, outputs = tf.zeros_like(x[:, 0]), tf.TensorArray(tf.float32, size=0, dynamic_size=True)
    for step in tf.range(tf.shape(x)[1]):
        state = tf.tanh(dense(x[:, step]) + state / tf.cast(step + 2, tf.float32))
        outputs = outputs.write(step, state)
    return tf.transpose(outputs.stack(), [1, 0, 2])


def _graph_loops(self, x):
    frames, first = tf.transpose(x, [1, 0, 2]), ops.tanh(self.dense(x[:, 0]))

    def step(state, frame):
        return self.cell(frame, [state])[0]

    return {
        "scan": tf.scan(step, frames, first),
        "keras_scan": ops.scan(lambda state, frame: (step(state, frame),) * 2, first, frames, reverse=True)[1],
        "fold": tf.foldl(step, frames, first),
        "map": tf.map_fn(lambda frame: ops.tanh(self.dense(frame)), frames),
        "count": ops.fori_loop(0, 3, lambda _, state: ops.tanh(self.dense(state)), first),
        "autograph": _with_autograph(self.dense, x),
    }


def arithmetic():
    return _factory(_arithmetic)


def shapes():
    return _factory(_shapes)


def lookups():
    return _factory(_lookups)


def images():
    return _factory(_images, (2, 8, 6, 4))


def graph_loops():
    return _factory(_graph_loops)
