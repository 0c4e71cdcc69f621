"""Telling the frameworks' differences from the user's, in optimisers and in data. No framework runs."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import InputError
from harness.model.array_batches import from_files
from harness.model.data_differences import DataDifferences
from harness.model.optimiser_differences import OptimiserDifferences
from harness.model.recorder import Batches, Limits, record
from harness.model.source import UserData
from harness.workloads.batch_layout import BatchLayout, Key, filled, leaves
from harness.workloads.optimiser import Algorithm, Clip, Clipping, Group, Optimiser


def optimiser(convention, algorithm=Algorithm.ADAM, rates=(0.1,), clipping=None, **settings):
    group = Group((("kernel",),), np.array(rates), np.array([0.9]), **settings)
    return Optimiser(algorithm, (group,), convention, clipping)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ({"epsilon": 1e-8}, {"epsilon": 1e-6}, "The epsilon is 1e-08 against 1e-06. Set epsilon to 1e-08 in B."),
        ({"epsilon": 1e-7}, {"epsilon": 1e-8}, "The epsilon is 1e-07 against 1e-08."),  # each has the other's default
        ({}, {"rates": (0.2,)}, "The learning rate is 0.1 against 0.2."),
        ({"rates": (0.1, 0.1, 0.01)}, {}, "differs from step 2 on"),
        ({}, {"algorithm": Algorithm.SGD}, "The optimiser is Adam against SGD."),
        ({}, {"clipping": Clipping(Clip.NORM, 1)}, "is none against each variable's norm at 1."),
        ({"weight_decay": 0.1}, {"weight_decay": 0.1, "decoupled": True}, "Use AdamW in A."),
    ],
)
def test_a_users_difference_in_the_optimiser_is_named(first, second, words):
    found = OptimiserDifferences(optimiser("torch", **first), optimiser("tf", **second))
    (difference,) = found.differences
    assert words in difference
    assert not found.aligned


def test_defaults_are_aligned_only_between_frameworks():
    first = optimiser("torch", Algorithm.RMSPROP, epsilon=1e-8, square_decay=0.99)
    second = optimiser("tf", Algorithm.RMSPROP, epsilon=1e-7, square_decay=0.9)
    across = OptimiserDifferences(first, second)
    within = OptimiserDifferences(first, dataclasses.replace(second, convention="torch"))
    assert [len(each) for each in (across.aligned, across.differences, within.aligned, within.differences)] == [
        2,
        0,
        0,
        2,
    ]


def test_a_group_that_differs_is_named_by_its_weights():
    first = optimiser("torch", weight_decay=0.1)
    (group,) = first.groups
    whole = dataclasses.replace(first, groups=(dataclasses.replace(group, variables=(("kernel",), ("bias",))),))
    split = dataclasses.replace(
        first, groups=(group, dataclasses.replace(group, variables=(("bias",),), weight_decay=0))
    )
    (difference,) = OptimiserDifferences(whole, split).differences
    assert difference.startswith("The weight decay of bias is 0.1 against 0.")


def pipeline(path, seed, scale=1.0, noise=0.0, shift_labels=0, count=203, size=10, keep_last=False):
    """Record two shuffled epochs."""
    x = np.random.default_rng(0).standard_normal((count, 5, 2))
    y = np.roll(np.arange(count) % 3, shift_labels)
    generator = np.random.default_rng(seed)

    def one_pass():
        order = generator.permutation(count)
        for start in range(0, count if keep_last else count - size + 1, size):
            chosen = order[start : start + size]
            yield scale * x[chosen] + noise * generator.standard_normal(x[chosen].shape), y[chosen]

    return record(Batches(one_pass), "torch", Limits(epochs=2), path / str(seed), "data")


@pytest.mark.parametrize(
    ("shared", "changes", "finding", "difference"),
    [
        ({}, {}, "the same examples in an epoch", None),
        ({}, {"keep_last": True}, "the same examples in an epoch", None),
        ({"noise": 0.1}, {}, "only their shapes, means and magnitudes", None),
        ({}, {"shift_labels": 1}, None, "which target goes with which input"),
        ({}, {"scale": 1.001}, None, "are not the other's"),
        ({"noise": 0.1}, {"scale": 2.0}, None, "The root mean square of the input is"),
        ({}, {"count": 100}, None, "An epoch has 200 examples against 100."),
        ({}, {"size": 20}, None, "The batch size is 10 against 20."),
    ],
)
def test_shuffled_pipelines_are_compared_as_far_as_they_repeat(tmp_path, shared, changes, finding, difference):
    found = DataDifferences(pipeline(tmp_path, 1, **shared), pipeline(tmp_path, 2, **shared, **changes))
    assert bool(found.differences) == (difference is not None)
    assert (difference or finding) in (found.differences or found.findings)[-1]


def test_an_endless_pipeline_is_recorded_up_to_the_limit_and_only_its_start_is_timed(tmp_path):
    endless = Batches(lambda: (np.zeros((2, length)) for length in range(1, 10**9)))
    recording = record(endless, "tf", Limits(batches=40, shapes=100), tmp_path / "recording", "data")
    assert (len(recording), recording.is_whole, len(recording.first_of_each_shape)) == (40, False, Limits().shapes)


_TREES = st.recursive(
    st.integers(),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(tuple) | st.dictionaries(st.sampled_from("abc"), parts, min_size=1)
    ),
    max_leaves=6,
)


@given(_TREES, _TREES, st.sampled_from(["tf", "torch"]))
def test_a_batch_is_put_together_again_from_its_flat_arrays(inputs, targets, framework):
    layout = BatchLayout.of((inputs, targets), framework)
    flat = dict(zip(layout.keys, leaves((inputs, targets)), strict=True))
    assert (filled(layout.inputs, flat), filled(layout.targets, flat)) == (inputs, targets)


def test_series_become_the_windows_of_an_autoencoder_and_unfit_arrays_are_named():
    example, axes = {"x": np.zeros((4, 2, 3), np.float32)}, {"batch": [("x", 1)], "time": [("x", 0)]}
    rows = np.arange(120.0).reshape(40, 3)
    training, validation = from_files(UserData("a.csv", {"rows": rows}), (Key("input"),), example, axes)
    assert (len(training), len(validation), training.layout.targets) == (8, 2, "input")
    assert training.take([1])["input"][:, 0].tolist() == rows[4:8].tolist()
    with pytest.raises(InputError, match=r"a.npz does not fit the model's inputs, x \(4, 2, 3\)"):
        from_files(UserData("a.npz", {"pictures": rows, "labels": rows}), (Key("input"),), example, axes)
    with pytest.raises(InputError, match="has 2 columns"):
        from_files(UserData("a.csv", {"rows": rows[:, :2]}), (Key("input"),), example, axes)
    with pytest.raises(InputError, match="6 in the input, 40 in the target"):
        from_files(UserData("a.npz", {"x": np.zeros((4, 6, 3)), "y": rows}), (Key("input"),), example, axes)
