"""`accelerate` gives what the model gives, and says when it cannot help."""

import copy
import io
import warnings

import pytest

from harness.errors import InputError, Unavailable
from tests.frameworks import inside


def made(name, **options):
    """Return the model, an equal one, and that one accelerated."""
    import torch

    from models_torch import accelerate
    from tests.loops import torch_loops

    torch.manual_seed(0)
    model = getattr(torch_loops, name)()
    other = copy.deepcopy(model)
    return model, other, accelerate(other, torch.randn(5, 14, 4), **{"mode": "eager", **options})


def assert_alike(model, fast, *shape):
    import torch

    from models_torch import compat

    x = torch.randn(*shape, 4, requires_grad=True)
    results = []
    for each in (model, fast):
        outputs = each(x)
        loss = sum(y.sin().sum() for y in compat.tensors_in(outputs))
        results.append((outputs, torch.autograd.grad(loss, [x, *each.parameters()]), each.state_dict()))
    torch.testing.assert_close(results[1], results[0], rtol=1e-4, atol=2e-5)


def takes_one_op_for_its_loop(fast):
    import torch

    from models_torch import compat
    from models_torch.convert.call_log import autograd_functions

    return "_Loop" in autograd_functions(compat.tensors_in(fast(torch.randn(5, 14, 4))))


@inside("torch")
@pytest.mark.parametrize("name", ["StackedCells", "Decoder", "Liquid", "Normed", "BothWays"])
def test_loops_as_users_write_them(framework, name):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*loop")
        model, _, fast = made(name)
        assert_alike(model, fast, 5, 14)
        if name != "Decoder":  # it would be captured again
            assert_alike(model, fast, 5, 57)
        assert takes_one_op_for_its_loop(fast)


@inside("torch")
def test_it_shares_the_weights_and_follows_every_change(framework):
    import torch

    model, other, fast = made("Noisy")
    assert isinstance(fast, type(other)) and fast.dense.weight is other.dense.weight
    assert not takes_one_op_for_its_loop(other)
    dropped = (fast(torch.ones(5, 400, 4)).abs() < 0.03).float()
    assert 0.45 < dropped.mean() < 0.6 and 0.3 < dropped.mean(1).min() < dropped.mean(1).max() < 0.7
    for each in (model, other):
        each.dense.weight.data *= 1.5
    for shape in ((5, 14), (2, 7), (2, 2)):
        other.eval()
        assert_alike(model.eval(), fast, *shape)
    saved = io.BytesIO()
    torch.save(fast, saved)
    assert_alike(model, torch.load(io.BytesIO(saved.getvalue()), weights_only=False), 2, 2)


@inside("torch")
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Cumulative", r"cumsum, at .*torch_loops.py:\d+: return super\(\).step\(frame, h.cumsum"),
        ("OwnGradient", "its backward pass runs _Reversed"),
        ("Forced", "draws random numbers in Python"),
        ("Remembering", "changes the attribute last"),
    ],
)
def test_what_it_cannot_speed_up_is_named_and_stays_right(framework, name, words):
    with pytest.warns(UserWarning, match=words):
        model, _, fast = made(name)
        assert_alike(model, fast, 5, 14)


@inside("torch")
def test_a_step_that_changes_late_is_noticed_at_the_first_long_input(framework):
    model, _, fast = made("Resetting")
    with pytest.warns(UserWarning, match="at 40 frames it does other things"):
        assert_alike(model, fast, 5, 40)


@inside("torch")
def test_the_fused_kernel_is_never_left_out_silently(framework):
    import torch

    from models_torch import accelerate

    with pytest.raises(Unavailable, match="mean mixes the sequences of the batch"):
        made("Centred", mode="fused")[2](torch.randn(5, 14, 4))
    with pytest.raises(Unavailable, match="no Python loop"):
        accelerate(torch.nn.Linear(4, 4), torch.ones(5, 14, 4), mode="fused")
    with pytest.raises(InputError, match="Did you mean 'fused'"):
        made("Cell", mode="fuse")
