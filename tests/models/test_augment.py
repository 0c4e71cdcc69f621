import numpy as np
import pytest

from harness import Augmentation, InputError
from harness.data import landmarks
from harness.data.augmentation import DEFAULT_STRENGTHS
from harness.numerics import relative_error
from harness.workloads.builtin.augment.reference import augmented
from harness.workloads.builtin.landmarks.description import POINTS
from tests.frameworks import BOTH, backend, call_in, inside, tensor, twins

COLUMNS = landmarks.column_names(POINTS)


def clips(count=6):
    generator = np.random.default_rng(0)
    points = generator.random((count, 12, len(POINTS), 3), np.float32)
    points[generator.random(points.shape[:3]) < 0.2] = np.nan
    return points.reshape(count, 12, -1)


def transformed(framework, names, mode, x, uniform, normal):
    transform = twins(framework).Augmenter(Augmentation(names, COLUMNS)).transform
    if framework == "tf" and mode != "eager":
        import tensorflow as tf

        transform = tf.function(transform, jit_compile=mode == "xla")
    elif mode == "compile":
        import torch

        transform = torch.compile(transform, fullgraph=True)
    return backend(framework).to_numpy(transform(*(tensor(framework, array) for array in (x, uniform, normal))))


@pytest.mark.parametrize("name", [*DEFAULT_STRENGTHS, "all"])
def test_frameworks_agree_given_the_same_draws(name):
    spec, x = Augmentation([name], COLUMNS), clips()
    uniform, normal = (table[0] for table in spec.shared_draws(1, x.shape, seed=1))
    expected = augmented(spec, x, uniform, normal)
    assert relative_error(x, expected) > 1e-3
    arms = [("tf", "eager"), ("torch", "eager")] + [("tf", "graph"), ("tf", "xla"), ("torch", "compile")] * (
        name == "all"
    )
    results = [call_in(framework, transformed, framework, [name], mode, x, uniform, normal) for framework, mode in arms]
    for result in results:
        np.testing.assert_allclose(result, expected, atol=1e-6, rtol=0)
        np.testing.assert_allclose(result, results[0], atol=1e-6, rtol=0)


@inside(*BOTH)
def test_the_swap_exchanges_sides_and_twice_is_the_identity(framework):
    swap, x = twins(framework).Augmenter(Augmentation(["swap=1"], COLUMNS)), clips()
    once = swap(tensor(framework, x), 0)
    pairs = [("left_hand_4", "right_hand_4"), ("pose_15", "pose_16"), ("face_13", "face_13"), ("face_61", "face_291")]
    for this, that in pairs:
        at, source = COLUMNS.index(f"x_{this}"), COLUMNS.index(f"x_{that}")
        expected = x[..., source : source + 3] * [-1, 1, 1] + [1, 0, 0]
        np.testing.assert_allclose(np.asarray(once)[..., at : at + 3], expected, atol=1e-7)
    np.testing.assert_allclose(np.asarray(swap(once, 1)), x, atol=1e-7)


def test_each_face_point_has_a_partner_or_keeps_its_place_with_a_warning():
    order = Augmentation(["swap"], landmarks.column_names()).swap_order()
    corners_of_lips_eyes_and_cheeks = {61: 291, 78: 308, 33: 263, 133: 362, 234: 454, 7: 249, 247: 467}
    assert {point: order[point] for point in corners_of_lips_eyes_and_cheeks} == corners_of_lips_eyes_and_cheeks
    assert (order[order] == np.arange(543)).all() and (order[:468] == np.arange(468)).sum() == 28
    with pytest.warns(UserWarning, match="face points 33, 470 but leaves them"):
        lone = Augmentation(["swap"], landmarks.column_names([("face", at) for at in (1, 33, 61, 291, 470)]))
    assert lone.swap_order().tolist() == [0, 1, 3, 2, 4]


@inside(*BOTH)
def test_half_of_the_examples_are_swapped_and_others_at_each_step(framework):
    swap, x = twins(framework).Augmenter(Augmentation(["swap"], COLUMNS)), np.zeros((2000, 1, len(COLUMNS)), np.float32)
    first, second = (np.asarray(swap(tensor(framework, x), step))[:, 0, 0] for step in (0, 1))
    assert first.mean() == pytest.approx(0.5, abs=0.04)
    assert (first == second).mean() == pytest.approx(0.5, abs=0.04)


@inside(*BOTH)
def test_an_undetected_point_does_not_spread(framework):
    x = np.ones((20, 12, len(COLUMNS)), np.float32)
    x[:, 5, :3] = np.nan
    augment = twins(framework).Augmenter(Augmentation(["swap", "rotate", "scale", "noise", "resample"], COLUMNS))
    undetected = np.isnan(np.asarray(augment(tensor(framework, x), 0)))
    assert not undetected[..., 3:].any()
    assert undetected[..., 0].sum(1).max() <= 2


@pytest.mark.parametrize(
    ("wanted", "columns", "words"),
    [
        ("swap", "abc", "needs landmark columns"),
        ("nose", "abc", "Did you mean 'noise'"),
        ("noise=2", "abc", "from 0 to 1"),
        ("swap", COLUMNS[:21], "both sides"),
    ],
)
def test_what_cannot_be_applied_is_refused(wanted, columns, words):
    with pytest.raises(InputError, match=words):
        Augmentation([wanted], columns)
