"""Seeded random steps, written once for both frameworks, and their gradients from a plain loop in float64."""

import importlib

import numpy as np

from tests.frameworks import tensor

ACTIVATIONS = ("tanh", "sigmoid", "relu", "silu", "elu", "selu", "gelu", "softplus", "softsign", "leaky_relu", "relu6")


class Torch:
    def __init__(self):
        self.lib = importlib.import_module("torch")
        self.nn = self.lib.nn.functional
        self.math = self.lib

    def concat(self, parts):
        return self.lib.cat(parts, -1)

    def mean(self, x):
        return x.mean(-1, keepdim=True)

    def normed(self, x):
        return self.nn.layer_norm(x, x.shape[1:], eps=0.1)

    def stopped(self, x):
        return x.detach()

    def gradients(self, loss_of, tensors):
        loss, results = loss_of([x.requires_grad_() for x in tensors])
        gradients = self.lib.autograd.grad(loss, tensors, materialize_grads=True)
        return [x.detach().numpy() for x in (*results, *gradients)]


class TensorFlow:
    def __init__(self, **tracing):
        self.lib = importlib.import_module("tensorflow")
        self.nn, self.math = self.lib.nn, self.lib.math
        self.tracing = tracing

    def concat(self, parts):
        return self.lib.concat(parts, -1)

    def mean(self, x):
        return self.lib.reduce_mean(x, -1, keepdims=True)

    def normed(self, x):
        mean, variance = self.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * self.math.rsqrt(variance + 0.1)

    def stopped(self, x):
        return self.lib.stop_gradient(x)

    def gradients(self, loss_of, tensors):
        def run(tensors):
            with self.lib.GradientTape() as tape:
                tape.watch(tensors)
                loss, results = loss_of(tensors)
            return [*results, *tape.gradient(loss, tensors, unconnected_gradients="zero")]

        traced = self.lib.function(run, autograph=False, **self.tracing) if self.tracing else run
        return [x.numpy() for x in traced(tensors)]


class RandomLoop:
    """Two states, two inputs and a context, through `size` random ops. No size divides a chunk or the lanes."""

    def __init__(self, seed, size=10, batches=(1, 3, 19, 37), lengths=(1, 7, 13, 53)):
        draw = np.random.default_rng(seed)
        self.seed, self.size = seed, size
        self.batch, self.length = draw.choice(batches), draw.choice(lengths)
        widths = draw.integers(1, 12, 5)
        self.arrays = [draw.normal(size=(self.batch, width)) for width in widths[:3]]
        self.arrays += [draw.normal(size=(self.length, self.batch, width)) for width in widths[3:]]
        self.arrays += [draw.normal(size=(64, 64)), draw.normal(size=64)]

    def step(self, ops, context, matrices, vectors, state, frame):
        """Each call draws the same ops. Each weight is cut from the two large ones."""
        draw = np.random.default_rng([self.seed, 1])
        values = [context, *frame, state["a"], *state["b"]]

        def dense(x, width):
            row, column = draw.integers(20, size=2)
            return x @ (matrices[row : row + x.shape[1], column : column + width] / float(x.shape[1] + 2))

        def vector(x):
            start = draw.integers(20)
            return vectors[start : start + x.shape[1]]

        def other(x):
            y = values[draw.integers(len(values))]
            return y if y.shape[1] in (1, x.shape[1]) else dense(y, x.shape[1])

        choices = [
            lambda x: dense(x, int(draw.integers(1, 24))),
            lambda x: dense(ops.concat([frame[0], x[:, :20], context]), int(draw.integers(1, 24))),
            lambda x: getattr(ops.nn, draw.choice(ACTIVATIONS))(x + vector(x)),
            lambda x: getattr(ops.math, draw.choice(["sin", "cos", "erf", "abs"]))(x),
            lambda x: getattr(ops.math, draw.choice(["log", "log1p", "sqrt", "rsqrt"]))(x * x + 0.5),
            lambda x: getattr(ops.math, draw.choice(["exp", "expm1"]))(ops.math.tanh(x)),
            lambda x: getattr(ops.nn, draw.choice(["softmax", "log_softmax"]))(x, -1),
            lambda x: x * ops.math.tanh(other(x)) - other(x),
            lambda x: (1 - x) / (2 + other(x) ** 2),
            lambda x: ops.lib.where(x > other(x) + 0.1, x, vector(x)),
            lambda x: ops.math.maximum(x, other(x) + 0.1),
            lambda x: ops.concat([x[:, x.shape[1] // 2 :], other(x)[:, :5], x[:, :3]]),
            lambda x: ops.normed(x) * vector(x),
            lambda x: x + ops.mean(other(x)),
            lambda x: ops.mean(x),
            lambda x: x - 0.5 * ops.stopped(x),
        ]
        for _ in range(self.size):
            values.append(choices[draw.integers(len(choices))](values[-int(draw.integers(1, 4))]))
        joined = ops.concat([x[:, :8] for x in values[-4:]])
        a = ops.math.tanh(dense(joined, state["a"].shape[1]))
        b = 0.5 * state["b"][0] + dense(values[-1], state["b"][0].shape[1])
        return {"b": (ops.math.tanh(b),), "a": a}, (values[-1], a if self.seed % 2 else state["a"])

    def results(self, framework, ops, scan, dtype):
        """Return the last state and the outputs, and the gradient of every array."""

        def loss_of(tensors):
            a, b, context, x, y, matrices, vectors = tensors
            state, outputs = scan(
                lambda state, frame: self.step(ops, context, matrices, vectors, state, frame),
                {"a": a, "b": (b,)},
                [x, y],
            )
            results = [state["a"], *state["b"], *outputs]
            weights = np.random.default_rng(0)
            total = ops.lib.sum if framework == "torch" else ops.lib.reduce_sum
            return sum(
                total(r * tensor(framework, weights.normal(size=r.shape).astype(dtype))) for r in results
            ), results

        return ops.gradients(
            loss_of, [tensor(framework, array.astype(np.float32).astype(dtype)) for array in self.arrays]
        )

    def assert_right(self, framework, ops, scan, dtype=np.float32):
        plain_ops = type(ops)()

        def plain_scan(step, state, inputs):
            outputs = []
            for time in range(self.length):
                state, output = step(state, [x[time] for x in inputs])
                outputs.append(output)
            return state, [plain_ops.lib.stack(each) for each in zip(*outputs, strict=True)]

        expected = self.results(framework, plain_ops, plain_scan, np.float64)
        share = 2e-5 if dtype == np.float32 else 1e-7  # TensorFlow's own leaky slope is a float32
        for found, exact in zip(self.results(framework, ops, scan, dtype), expected, strict=True):
            limit = share * max(np.abs(exact).max(), 0.1)
            np.testing.assert_allclose(found, exact, rtol=0, atol=limit, err_msg=f"seed {self.seed}")
