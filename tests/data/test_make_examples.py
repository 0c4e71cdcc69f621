"""`make_examples`: what it reads, how it cuts, splits and scales, and what it refuses."""

import dataclasses
import warnings

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from harness import InputError, Scaling, Source, Windows, make_examples, read_data
from tests.data import samples

X = np.random.default_rng(0).normal(size=(200, 3))
HALVES = np.arange(200) // 100


def numbered(lengths):
    """Return series in which each row holds its number, counted through all of them."""
    return np.split(np.arange(sum(lengths), dtype=float)[:, None], np.cumsum(lengths)[:-1])


def test_a_forecast_has_the_rows_after_its_window_and_goes_back_to_their_units():
    values = np.arange(100.0)[:, None] * [1, -2, 3] + [
        1e9,
        0,
        5,
    ]  # float32 could not tell the first column's rows apart
    train, validation = make_examples(values, 4, targets="a", horizon=2, names=list("abc"))
    assert train.scaling.mean == pytest.approx(values[:80].mean(0), rel=1e-12)
    inputs, targets = validation.take()
    assert (inputs.dtype, inputs.shape, targets.shape) == (np.float32, (15, 4, 3), (15, 2))
    np.testing.assert_allclose(validation.invert(targets) - 1e9, 84 + np.arange(15)[:, None] + [0, 1], atol=1e-4)
    np.testing.assert_allclose(train.scaling.invert(inputs[0].astype(float))[:, 1], -2 * np.arange(80, 84), rtol=1e-6)
    assert np.shares_memory(train.windows.values, validation.windows.values)

    both, _ = make_examples(values, 4, targets=[2, 1])
    np.testing.assert_allclose(both.invert(both.take([0])[1]), [[[17, -8]]], rtol=1e-5)
    with pytest.raises(InputError, match="2 columns on their last axis"):
        both.invert(np.zeros((5, 1)))


@pytest.mark.parametrize("form", ["float16", "float64", "list", "lists", "table", "dict", "csv", "npy", "store"])
def test_every_form_of_the_same_data_gives_the_same_examples(tmp_path, form):
    values = X.astype(np.float16)
    columns = {"time": np.arange(200), **dict(zip("abc", values.astype(np.float32).T, strict=True))}
    np.savetxt("x.csv", values.astype(float), delimiter=";")
    np.save("x.npy", values)
    forms = {"float16": values, "float64": values.astype(float), "list": [values], "lists": values.tolist()}
    forms |= {"table": pa.table(columns), "dict": columns, "csv": "x.csv", "npy": tmp_path / "x.npy"}
    found = make_examples(read_data("x.npy") if form == "store" else forms[form], 5, labels=HALVES)
    for part, expected in zip(found, make_examples(values.astype(np.float32), 5, labels=HALVES), strict=True):
        np.testing.assert_allclose(part.take()[0], expected.take()[0], atol=1e-6)
        np.testing.assert_array_equal(part.labels, expected.labels)


@given(
    st.lists(st.integers(1, 70), min_size=1, max_size=6),
    st.integers(1, 8),
    st.integers(1, 4),
    st.integers(1, 40),
    st.booleans(),
    st.floats(0.1, 0.5),
)
def test_a_labelled_split_shares_no_row_and_keeps_or_names_each_class(lengths, window, stride, run, pad, share):
    labels = np.arange(sum(lengths)) // run % 3
    assume(sum(lengths) > len(lengths))
    options = {"stride": stride, "labels": labels + 1000, "pad": pad, "validation": share, "scale": False}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            parts = make_examples(numbered(lengths), window, **options)
        except InputError:
            assume(False)
    series = np.repeat(np.arange(len(lengths)), lengths)
    used = []
    for part in parts:
        inputs, targets = part.take()
        x, mask = inputs if pad else (inputs, np.ones(inputs.shape[:2], bool))
        rows = [own[:, 0][kept].astype(int) for own, kept in zip(x, mask, strict=True)]
        assert part.invert(targets).tolist() == [1000 + labels[own[-1]] for own in rows]
        assert all(series[own[0]] == series[own[-1]] and (np.diff(own) == 1).all() for own in rows)
        used.append(set(np.concatenate(rows)))
    assert not used[0] & used[1]
    is_complete = all(len(set(part.labels)) == len(part.classes) for part in parts)
    assert is_complete != any(" class" in str(each.message) for each in caught)


def test_recordings_of_one_gesture_each_have_all_gestures_on_both_sides(tmp_path):
    folder = samples.write_recordings(tmp_path / "recordings")
    for part in make_examples(folder, 10, labels="8"):
        assert part.columns == list("01234567") and set(part.labels) == {0, 1, 2, 3}

    windows = Windows.over(read_data(folder), 10, 1)
    labelled = dataclasses.replace(windows, labels=windows.take(np.arange(len(windows)))["x"][:, -1, 8])
    for part in labelled.split(0.2):
        np.testing.assert_array_equal(part.take(np.arange(len(part)))["x"][:, -1, 8], part.labels)
        assert set(part.labels) == {0, 1, 2, 3}
    with pytest.raises(InputError, match="1,773 windows"):
        dataclasses.replace(windows, labels=np.zeros(1800))


def test_a_class_that_is_too_rare_is_trained_on_and_named():
    labels = ["rare", *["common", "usual"] * 5]
    with pytest.warns(UserWarning, match="the validation part lacks rare"):
        train, validation = make_examples(np.ones((11, 4, 1)), labels=labels)
    assert sorted(validation.invert(validation.labels)) == ["common", "usual"] and len(train) == 9


def test_series_of_different_lengths_are_all_kept_with_their_labels(tmp_path):
    path = samples.write_vowels(tmp_path / "vowels.ts")
    train, validation = make_examples(path, labels=True)
    assert train.classes == [1, 2, 3] and np.bincount(validation.labels).tolist() == [3, 3, 3]
    (x, mask), numbers = train.take()
    assert not x[~mask].any() and x[mask].std() == pytest.approx(1, abs=1e-5)
    assert (x.sum(1).argmax(1) == numbers).mean() > 0.9
    assert mask.sum() + validation.take()[0][1].sum() == len(read_data(path).values)

    assert sum(map(len, make_examples(path, 15, labels=True, pad=True))) == 45
    with pytest.raises(InputError, match=r"of 45 series are shorter.*pad=True"):
        make_examples(path, 15, labels=True)
    with pytest.warns(UserWarning, match="of 45 series are shorter"):
        Windows.over(read_data(path), 15)


ARFF = "@relation r\n@attribute att1 real\n@attribute att2 real\n@attribute target {up,down}\n@data\n"
NESTED = "@relation r\n@attribute s relational\n@attribute t1 real\n@attribute t2 real\n@end s\n"
NESTED += "@attribute class {up,down}\n@data\n"


@pytest.mark.parametrize(
    ("name", "text", "options", "classes"),
    [
        ("a.tsv", "2\t.5\t1.5\n-1\t2.5\t3.5\n", {"layout": "rows"}, [2, -1]),
        ("a.csv", "t1;t2;Label\n0,5;1,5; up\n2,5;3,5;down\n", {"layout": "rows"}, ["up", "down"]),
        ("a.arff", ARFF + ".5,1.5,up\n2.5,3.5,down\n", {}, ["up", "down"]),
        ("a.arff", NESTED + "'.5,1.5',up\n'2.5,3.5',down\n", {}, ["up", "down"]),
        ("a.ts", "@classLabel true up down\n@data\n.5,1.5:up\n2.5,3.5: down\n", {}, ["up", "down"]),
        ("a.csv", "id,x,class\na,.5,1.0\nb,2.5,0\na,1.5,1\nb,3.5,0\n", {"series_by": "id"}, [1, 0]),
        ("a.npz", None, {}, ["up", "down"]),
    ],
)
def test_a_files_own_labels_are_read_and_are_no_channel(tmp_path, name, text, options, classes):
    if text:
        (tmp_path / name).write_text(text)
    else:
        np.savez(name, X=[[[0.5], [1.5]], [[2.5], [3.5]]], y=["up", "down"])
    train, _ = make_examples(name, labels=True, validation=0, scale=False, **options)
    inputs, targets = train.take()
    assert inputs.tolist() == [[[0.5], [1.5]], [[2.5], [3.5]]] and train.invert(targets).tolist() == classes


def test_a_table_of_labels_is_read_wherever_a_source_names_it(tmp_path):
    source = Source(samples.write_clips(tmp_path), labels="train.csv")
    store = read_data(source)
    assert store.labels == list("aabbabab")
    assert Windows.over(store, 5).labels.tolist() == [0, 0, 1, 1, 0, 1, 1, 0, 0, 1, 1]
    train, _ = make_examples(source, validation=0)
    (x, _), numbers = train.take()
    assert "".join(train.invert(numbers)) == "aabbabab" and train.scaling is None
    np.testing.assert_array_equal(x[0, :5], np.nan_to_num(store.series(0)))
    assert np.isnan(make_examples(source, missing="keep")[0].take()[0][0][:, 2, 6]).all()


def test_rows_keep_their_labels_when_series_are_cut_around_missing_values():
    words = np.where(HALVES, "walk", "sit").astype(object)
    words[50] = None
    rows = np.arange(200.0)
    rows[120] = np.nan
    train, _ = make_examples({"row": rows, "act": words}, 3, labels="act", missing="split", validation=0, scale=False)
    inputs, targets = train.take()
    assert len(train) == 192 and not np.isin(inputs, [50, 120]).any()
    assert train.invert(targets).tolist() == np.where(inputs[:, -1, 0] < 100, "sit", "walk").tolist()


def test_other_data_is_scaled_and_numbered_like_the_training_data():
    table = {"a": X[:, 0], "b": X[:, 1] + 50, "label": np.array(["x", "y"])[HALVES]}
    train, _ = make_examples(table, 5, labels="label")
    test = train.like({name.upper(): table[name][100:] for name in ("label", "b", "a")})
    assert set(test.labels) == {1} and not test.is_for_training
    np.testing.assert_allclose(test.take([0])[0][0], train.scaling.apply(X[100:105, :2] + [0, 50]), atol=1e-6)
    with pytest.raises(InputError, match="classes z, which the training data lacks"):
        train.like(table | {"label": np.full(200, "z")})
    with pytest.raises(InputError, match="takes the 2 columns a, b"):
        train.like({"a": X[:, 0], "c": X[:, 1]}, labels=False)


def test_scaling_passes_over_missing_values_and_never_spreads_a_column():
    values = np.array([[np.nan, 1, np.nan], [2, 3, np.nan], [6, np.inf, np.nan]], np.float32)
    scaling = Scaling.fit(Windows(values, np.array([0]), np.array([3]), 1, 1))
    assert scaling == Scaling([4, 2, 0], [2, 1, 1])
    assert scaling.of_channels([0]).invert(np.ones((2, 1))).tolist() == [[6], [6]]
    for method in (scaling.apply, scaling.invert):
        with pytest.raises(InputError, match="3 channels on the last axis"):
            method(np.ones((2, 1)))


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (X, {"labels": HALVES[1:]}, "199 labels, but the data has 200 rows in 1 series"),
        ([X, X[1:]], {"labels": [HALVES[1:], HALVES]}, "as long as itself"),
        (X, {"labels": np.eye(2)[HALVES]}, "argmax"),
        (X, {"labels": X[:, 0]}, "Labels name classes"),
        (X, {"labels": np.where(HALVES, 1, np.nan)}, "100 labels are missing"),
        (X, {"labels": np.ones(200)}, "at least two classes"),
        (X, {"labels": True}, "No labels were found"),
        (np.column_stack([X, HALVES]), {"labels": HALVES}, "labels='3'"),
        (X, {"labels": HALVES, "window": None}, "changes within a series"),
        (X, {"labels": HALVES, "horizon": 1}, "forecasting or for classifying"),
        (X, {"targets": "T"}, "Unknown target column 'T'"),
        (X, {"horizon": 2, "augment": "scale"}, "no longer lead to their targets"),
        (X, {"window": 150}, "cannot be split"),
        (X, {"colums": "a"}, "Did you mean 'columns'"),
        (np.where(X > 2, np.nan, X), {}, "missing='interpolate'"),
        (None, {}, "which is a NoneType"),
    ],
)
def test_a_mistake_is_refused_with_its_cure(data, options, words):
    with pytest.raises(InputError, match=words):
        make_examples(data, **{"window": 5, **options})


def test_what_was_probably_not_meant_gets_a_warning():
    with pytest.warns(UserWarning, match="layout='channels-first'"):
        make_examples(np.ones((10, 3, 50)))
    with pytest.warns(UserWarning, match="'Sit' and 'sit'"):
        make_examples(X, 5, labels=np.where(HALVES, "sit", "Sit"))
