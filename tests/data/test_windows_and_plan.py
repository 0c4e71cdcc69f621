"""Windows, their split and scaling, and the order in which a plan delivers them."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from harness import InputError, Plan, Scaling, Windows
from harness.data import permutation
from harness.data.plan import SHUFFLES
from harness.data.store import SeriesStore

lengths = st.lists(st.integers(1, 60), min_size=1, max_size=8)
small = st.integers(1, 12)

pytestmark = pytest.mark.filterwarnings("ignore:.* series are shorter than the window")


def numbered(lengths):
    """Return a store with series of these lengths, in which each row holds its series' number and its own."""
    values = np.stack([np.repeat(np.arange(len(lengths)), lengths), np.arange(sum(lengths))], 1).astype(np.float32)
    return SeriesStore(values, np.cumsum([0, *lengths]), ["series", "row"], list(map(str, lengths)))


def all_windows(windows):
    return windows.take(np.arange(len(windows)))["x"]


def order(plan, epoch):
    """Return the example numbers of one epoch, as one list."""
    return np.concatenate(list(plan.batches(epoch))).tolist()


@given(lengths, small, small)
def test_every_window_exists_once_and_none_crosses_series(lengths, window, stride):
    assume(window <= max(lengths))
    store = numbered(lengths)
    windows = Windows.over(store, window, stride)
    expected = [
        store.series(at)[row : row + window]
        for at, rows in enumerate(lengths)
        for row in range(0, rows - window + 1, stride)
    ]
    np.testing.assert_array_equal(all_windows(windows), expected)
    assert windows.too_short.tolist() == [at for at, rows in enumerate(lengths) if rows < window]


@given(lengths, small, small, st.floats(0.05, 0.9), small)
def test_validation_shares_no_row_with_training(lengths, window, stride, share, seed):
    assume(window <= max(lengths))
    train, validation = Windows.over(numbered(lengths), window, stride).split(share, seed)
    assert len(train)
    assert len(validation) or sum(rows >= window for rows in lengths) == 1
    assert not set(all_windows(train)[..., 1].flat) & set(all_windows(validation)[..., 1].flat)
    assert all(len(set(x[:, 0])) == 1 for x in [*all_windows(train), *all_windows(validation)])


def test_scaling_sees_training_rows_alone_and_survives_a_constant_channel():
    store = numbered([100])
    store.values[:, 0] = 1e7 + 1
    store.values[80:, 1] = 1e9
    scaling = Scaling.fit(Windows.over(store, 10).split(0.2)[0])
    assert scaling.mean == [1e7 + 1, 39.5] and scaling.scale == pytest.approx([1, np.arange(80).std()])
    assert not scaling.apply(store.values)[:, 0].any()


@given(st.integers(1, 200), st.integers(1, 40), small, st.sampled_from(SHUFFLES[:3]), st.integers(0, 3))
def test_an_epoch_holds_every_example_exactly_once(examples, batch_size, seed, shuffle, epoch):
    kept = Plan(examples, batch_size, seed, shuffle)
    assert sorted(order(kept, epoch)) == list(range(examples))
    assert [len(batch) for batch in kept.batches(epoch)][:-1] == [batch_size] * (kept.steps - 1)
    if batch_size <= examples:
        dropped = Plan(examples, batch_size, seed, shuffle, "drop")
        assert order(dropped, epoch) == order(kept, epoch)[: examples // batch_size * batch_size]


@given(st.integers(1, 50), small, small, st.sampled_from(SHUFFLES))
def test_fixed_size_epochs_continue_through_the_passes(examples, batch_size, steps, shuffle):
    fixed = Plan(examples, batch_size, 0, shuffle, steps_per_epoch=steps)
    passes = Plan(examples, 64, 0, shuffle)
    stream = order(fixed, 0) + order(fixed, 1)
    assert len(stream) == 2 * steps * batch_size
    pass_after_pass = [index for epoch in range(len(stream) // examples + 1) for index in order(passes, epoch)]
    assert stream == pass_after_pass[: len(stream)]


def test_each_policy_shuffles_what_it_says():
    epochs = {shuffle: [order(Plan(100, 7, 1, shuffle), epoch) for epoch in range(6)] for shuffle in SHUFFLES}
    in_order = {shuffle: [each == list(range(100)) for each in epochs[shuffle][:2]] for shuffle in SHUFFLES[:3]}
    assert in_order == {"every-epoch": [False, False], "never": [True, True], "after-first-epoch": [True, False]}
    assert epochs["every-epoch"][0] not in (epochs["every-epoch"][1], order(Plan(100, 7, 2), 0))
    assert 50 < len(set(epochs["with-replacement"][0])) < 75
    assert len(set(epochs["across-epochs"][2])) < 100
    assert set(np.bincount(np.ravel(epochs["across-epochs"]))) <= {5, 6, 7}


@given(st.integers(2, 3000), small)
def test_the_constant_memory_order_is_a_permutation(size, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(permutation, "TABLE_LIMIT", 0)
        entries = permutation.permuted(np.arange(size), size, (seed,))
    assert sorted(entries) == list(range(size))
    assert size < 500 or abs(np.corrcoef(entries, np.arange(size))[0, 1]) < 0.2


def test_memory_does_not_grow_with_the_number_of_windows():
    windows = Windows(np.zeros((1, 1), np.float32), np.array([0]), np.array([10**10]), window=10**5, stride=1)
    tracemalloc.start()
    rows = windows.first_rows(next(Plan(len(windows), 256).batches(3)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 and rows.max() > 9e9


def test_impossible_sizes_are_refused_with_the_size_that_fits():
    with pytest.raises(InputError, match="longest has 9"):
        Windows.over(numbered([4, 9]), 10)
    with pytest.raises(InputError, match="--batch-size 5"):
        Plan(5, 6, last_batch="drop")
