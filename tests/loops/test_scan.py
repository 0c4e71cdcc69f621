"""`scan` in both frameworks: its arguments, free sizes, randomness, and steps that cannot be recorded."""

import warnings

import numpy as np
import pytest

from harness.errors import InputError, Unavailable
from tests.frameworks import BOTH, inside, tensor, twins


@inside(*BOTH)
def test_bad_arguments_are_named(framework):
    state, x = (tensor(framework, np.ones(shape, np.float32)) for shape in ((3, 2), (5, 3, 2)))
    scan = twins(framework).scan
    for arguments, words in [
        ((lambda h, f: h, state, x), r"must return \(state, output\)"),
        ((lambda h, f: (h[:, :1], None), state, x), r"turns \[\(3, 2\)\] into \[\(3, 1\)\]"),
        ((lambda h, f: ({"c": h["h"]}, None), {"h": state}, x), "must keep the state's keys"),
        ((lambda h, f: (h, None), state, (x, x[:4])), r"one length .* have \[4, 5\]"),
        ((lambda h, f: (h, None), state, None), "pass a range"),
    ]:
        with pytest.raises(InputError, match=words):
            scan(*arguments)


def torch_results(step, x, weights, **options):
    """Return the outputs and gradients from `scan`, and those from a plain loop."""
    import torch

    from models_torch import scan
    from models_torch.loops.scan import plain_loop

    first = torch.ones(x.shape[1], 3)
    found = scan(lambda h, frame: (step(h, frame),) * 2, first, x, **options)[1]
    expected = plain_loop(lambda h, frame: ([step(*h, *frame)],) * 2, [first], [x])[1][0]
    return [(y, torch.autograd.grad(y.sin().sum(), weights, materialize_grads=True)) for y in (found, expected)]


@inside("torch")
def test_torch_steps_that_hide_something_run_as_plain_loops(framework):
    import torch

    from tests.loops.torch_loops import _Reversed

    dense, x = torch.nn.Linear(3, 3), torch.randn(6, 3, 3)

    def through_a_view(h, frame):
        y = dense(h)
        y[:, :1].mul_(2)
        return y.tanh()

    for step, words in [
        (lambda h, frame: dense(_Reversed.apply(h)).tanh(), "autograd.Function"),
        (lambda h, frame: (h @ _Reversed.apply(dense.weight)).tanh(), "autograd.Function"),
        (lambda h, frame: dense(h).tanh() if frame.sum() > 0 else h, "reads a tensor's value"),
        (lambda h, frame: dense(h.T).tanh(), "mixes the sequences"),
        (lambda h, frame: dense(h.roll(1, 0)).tanh(), "mixes the sequences"),
        (through_a_view, "writes into a tensor"),
    ]:
        with pytest.warns(UserWarning, match=words):
            torch.testing.assert_close(*torch_results(step, x, [*dense.parameters()], mode="eager"))
    scripted = torch.jit.trace(torch.tanh, x[0])
    with torch.no_grad(), pytest.warns(UserWarning, match="TorchScript"):
        last, _ = twins("torch").scan(lambda h, frame: (scripted(h), None), x[0], x[:2], mode="eager")
    torch.testing.assert_close(last, x[0].tanh().tanh())


@inside("torch")
def test_each_of_torchs_covered_functions(framework):
    import torch
    from torch.nn import functional as F

    dense, x = torch.nn.Linear(3, 3), 2 * torch.randn(4, 3, 3)
    norm = torch.nn.BatchNorm1d(3).eval()

    def without_gradient(y):
        with torch.no_grad():
            scale = y.sigmoid()
        return y * scale

    functions = [
        *(getattr(F, name) for name in ("hardtanh", "hardsigmoid", "hardswish", "celu", "mish", "logsigmoid")),
        *(F.normalize, norm, torch.nn.RMSNorm(3), torch.nn.PReLU(3), torch.nn.GELU("tanh"), without_gradient),
        *(F.tanhshrink, F.softshrink, torch.nn.Threshold(0.1, 2), lambda y: y.abs() ** 1.5 + 2**y - y.amin(1, True)),
        lambda y: F.group_norm(torch.cat([y, y.sin(), y * y], 1), 3)[:, 2:5] + y.relu().amax(-1, keepdim=True),
        lambda y: torch.einsum("bi,oi->bo", y, dense.weight) + torch.einsum("io,bi->bo", dense.weight, y.sin()),
        lambda y: (dense.weight @ y.T).T + dense(torch.stack([y, y.cos()], 1)).softmax(1)[:, 0],
        lambda y: (y[:, :, None] * y[:, None, :2].cos()).sum(1).repeat(1, 2)[:, 1:] + torch.stack([y, -y]).mean(0),
        lambda y: F.glu(y.repeat(1, 2)) + y.sign() + y.round() - y.floor() + (1 + y.square()).reciprocal(),
        lambda y: y.std(1, keepdim=True) - y.var(-1, correction=0)[:, None] + y.norm(dim=1).unsqueeze(1) + y,
        lambda y: torch.lerp(y, y.flip(1), 0.3).addcmul(y, y, value=0.1).masked_fill((y > 1) | ~(y >= -1), 0.5),
        lambda y: y.where(y != 0, -y).add(y, alpha=2) + torch.min(y, y.roll(1, 1)) + 2 / (1 + y**2) ** 0.5,
        lambda y: (y[:, :, None] * y[:, None, :2]).flatten(1)[:, 1:4] + y * x[0, 0].cumsum(0),
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "A loop")
        for function in functions:

            def step(h, frame, function=function):
                return function(dense(h.tanh()) + frame - frame.mean(0) + frame.sort(1)[0])

            torch.testing.assert_close(
                *torch_results(step, x, [*dense.parameters()], mode="eager"), rtol=1e-4, atol=1e-4
            )


@inside("torch")
def test_the_kernels_functions_are_exact_over_all_of_float32(framework):
    import torch

    from models_torch import scan

    names = ("tanh", "sigmoid", "exp", "expm1", "log", "log1p", "erf", "round")
    sizes = torch.logspace(-30, 38, 1500)
    x = torch.cat([sizes, -sizes, torch.linspace(-100, 100, 1000), torch.tensor([0, -1, 2.5, np.inf, -np.inf, np.nan])])

    def step(state, frame):
        return state, [getattr(torch, name)(frame * state) for name in names]

    _, found = scan(step, torch.ones(len(x), 1), x[None, :, None], mode="fused")
    for name, y in zip(names, found, strict=True):
        exact = getattr(torch, name)(x.double()).float()
        torch.testing.assert_close(
            y.flatten(), exact, rtol=1e-6, atol=1e-37, equal_nan=True, msg=lambda text, name=name: name + text
        )


@inside("torch")
def test_a_layer_too_large_for_the_kernel_is_named(framework):
    import torch

    from models_torch import scan

    dense = torch.nn.Linear(400, 400)
    with pytest.raises(Unavailable, match="400 inputs and 400 outputs is too large to gain"):
        scan(lambda h, frame: (dense(h), None), torch.ones(2, 400), torch.arange(3), mode="fused")


def tf_gradients(loop, variables):
    import tensorflow as tf

    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = loop(x)
            loss = tf.reduce_sum(tf.sin(y))
        return [y, *map(tf.convert_to_tensor, tape.gradient(loss, [x, *variables]))]

    return run


def stacks_every_value(function):
    functions = function.graph.as_graph_def().library.function
    return any(node.op == "TensorListPushBack" for each in functions for node in each.node_def)


@inside("tf")
@pytest.mark.parametrize("is_covered", [True, False])
def test_one_trace_serves_every_batch_and_length_and_is_linear_under_xla(framework, is_covered):
    import keras
    import tensorflow as tf

    from models_tf import scan

    cell, tokens, norm = keras.layers.GRUCell(3), keras.layers.Embedding(2, 4), keras.layers.LayerNormalization()

    def loop(x):
        context = tf.reduce_mean(x, 1)[:, :3]

        def step(h, frame):
            h = cell(frame[0] + tokens(frame[1]), [h if is_covered else tf.cumsum(h, 1)])[0]
            return h, norm(h + context)

        return scan(step, tf.zeros([tf.shape(x)[0], 3]), (x, tf.cast(x[..., 0] > 0, tf.int32)), axis=1)[1]

    loop(tf.ones([1, 1, 4]))
    run = tf_gradients(loop, [*cell.weights, *tokens.weights, *norm.weights])
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        traced = tf.function(run, jit_compile=True).get_concrete_function(tf.TensorSpec([None, None, 4]))
    assert any("Cumsum" in str(note.message) for note in notes) != is_covered
    assert not stacks_every_value(traced)
    for shape in ((1, 1, 4), (5, 7, 4)):
        x = tf.random.stateless_normal(shape, (0, 0))
        for found, expected in zip(traced(x), run(x), strict=True):
            np.testing.assert_allclose(found, expected, atol=2e-5 * max(1, np.abs(expected).max()))


@inside("tf")
@pytest.mark.parametrize("is_covered", [True, False])
@pytest.mark.filterwarnings("ignore:A loop")
def test_dropout_is_new_in_each_frame_and_call_and_the_same_on_the_way_back(framework, is_covered):
    import keras
    import tensorflow as tf

    from models_tf import scan

    dropout = keras.layers.Dropout(0.5, seed=0)

    def step(h, frame):
        return h if is_covered else tf.cumsum(h, 1), dropout(frame + h, training=True)

    run = tf.function(tf_gradients(lambda x: scan(step, tf.zeros([4, 8]), x)[1], []))
    (y, d_x), (again, _) = (run(tf.ones([50, 4, 8])) for _ in range(2))
    np.testing.assert_allclose(d_x, y * tf.cos(y), atol=1e-6)
    assert 0.2 < np.mean(y == 0, 0).min() < np.mean(y == 0, 0).max() < 0.8 and 0.4 < np.mean(y == again) < 0.6


@inside("tf")
def test_a_custom_gradient_in_a_step_is_kept(framework):
    import tensorflow as tf

    from models_tf import scan

    @tf.custom_gradient
    def reversed_gradient(x):
        return tf.identity(x), lambda d: -d

    run = tf_gradients(lambda x: scan(lambda h, frame: (reversed_gradient(h) + frame,) * 2, x[0], x)[1], [])
    x = tf.random.stateless_normal((5, 2, 3), (0, 0))
    with pytest.warns(UserWarning, match="custom gradient"):
        np.testing.assert_allclose(tf.function(run)(x), run(x), atol=1e-5)


@inside("torch")
def test_a_large_array_is_used_again_only_once_nothing_reads_it(framework):
    import torch

    from models_torch.loops.cpu.memory import empty

    held = torch.from_numpy(empty(2**22).reshape(4, -1).T)[1:]
    address = held.untyped_storage().data_ptr()
    other = empty(2**22)
    assert other.ctypes.data != address and address % 64 == 0
    del held
    assert empty(2**22).ctypes.data == address
