"""Reading folders, arrays, landmarks, labels and sentences; missing values; and the cache."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from harness import InputError, Source, read_data
from harness.data import ingest, landmarks
from harness.data.label_table import with_label_table
from harness.data.sentences import draw_pairs, read_sentences
from harness.data.store import writable_view

NAN = np.nan


def test_a_folder_is_read_in_natural_order_and_columns_line_up_by_name(tmp_path):
    (tmp_path / "10.csv").write_text("B,A\n4,3\n")
    (tmp_path / "2.csv").write_text("a,b\n1,2\n1,2\n")
    for other in ("README.txt", ".hidden.csv", "photo.png"):
        (tmp_path / other).write_text("no data")
    for path in (tmp_path, tmp_path / "[0-9]*.csv"):
        store = read_data(path)
        assert (store.values.tolist(), store.offsets.tolist()) == ([[1, 2], [1, 2], [3, 4]], [0, 2, 3])
    (tmp_path / "3.csv").write_text("a,c\n1,2\n")
    with pytest.raises(InputError, match=r"3\.csv has the columns a, c"):
        read_data(tmp_path)


def test_numpy_files_of_one_two_and_three_axes(tmp_path):
    cube = np.arange(24).reshape(2, 4, 3)
    np.save("cube.npy", cube)
    np.save("line.npy", np.arange(5.0))
    np.savez("pair.npz", first=cube[0], second=np.asfortranarray(cube[1].astype(">f8")), rate=100)
    assert read_data("line.npy").values.shape == (5, 1)
    for name in ("cube.npy", "pair.npz"):
        np.testing.assert_array_equal(read_data(Source(name, columns="1-2")).series(1), cube[1, :, 1:])
    np.save("objects.npy", np.array([{}, []], object))
    with pytest.raises(InputError, match="pickled"):
        read_data("objects.npy")


def test_the_ts_format(tmp_path):
    (tmp_path / "t.ts").write_text("# note\n@problemName x\n@ClassLabel true 1 2\n@data\n1,2,3:4,?,6:1\n7,8:9,10:2\n")
    store = read_data("t.ts")
    np.testing.assert_array_equal(store.values, [[1, 4], [2, NAN], [3, 6], [7, 9], [8, 10]])
    assert store.lengths.tolist() == [3, 2]


def write_clip(path, clip, seed=0):
    """Write the clip in long form, with its rows shuffled and its frames counted from 5."""
    frames, points = np.divmod(np.random.default_rng(seed).permutation(len(clip) * 543), 543)
    parts, indices = zip(*(landmarks.POINTS[point] for point in points), strict=True)
    coordinates = {axis: clip[frames, points, at] for at, axis in enumerate("xyz")}
    pyarrow.parquet.write_table(
        pa.table({"Type": parts, "landmark_index": indices, **coordinates, "frame": frames + 5}), path
    )


def test_landmarks_are_placed_by_type_and_index_in_both_forms(tmp_path):
    clip = np.random.default_rng(0).random((3, 543, 3), np.float32)
    clip[:, 468:489] = NAN
    write_clip("long.parquet", clip)
    wide = dict(zip(landmarks.column_names(), clip.reshape(3, -1).T, strict=True))
    pyarrow.parquet.write_table(pa.table({"frame": [0, 1, 2], **dict(sorted(wide.items()))}), "wide.parquet")
    for name in ("long.parquet", "wide.parquet"):
        store = read_data(name)
        np.testing.assert_array_equal(store.values, clip.reshape(3, -1))
        assert store.columns[468 * 3] == "x_left_hand_0"
    (tmp_path / "twice.csv").write_text("frame,type,landmark_index,x,y\n" + "1,pose,0,0.5,0.5\n" * 2)
    with pytest.raises(InputError, match="--series-by"):
        read_data("twice.csv")


def test_labels_are_matched_by_path_never_by_order(tmp_path):
    (tmp_path / "clips").mkdir()
    for number in range(3):
        write_clip(f"clips/{number}.parquet", np.full((2, 543, 3), number, np.float32))
    (tmp_path / "train.csv").write_text("Path;Sign\nclips/2.parquet;two\nclips/0.parquet;nil\nclips\\1.parquet;one\n")
    for source in (Source("clips", labels="train.csv"), Source(tmp_path), Source("train.csv")):
        store = read_data(with_label_table(source))
        labels = store.labels
        assert {int(store.series(at)[0, 0]): label for at, label in enumerate(labels)} == {0: "nil", 1: "one", 2: "two"}
    write_clip("clips/3.parquet", np.zeros((1, 543, 3)))
    with pytest.raises(InputError, match=r"no label for clips/3\.parquet"):
        read_data(Source("clips", labels="train.csv"))


def test_sentences_keep_open_quotes_and_unicode_line_breaks(tmp_path):
    (tmp_path / "s.txt").write_text('"Open quote, and more  \t1\nNext\x85line\t0\r\n')
    assert read_sentences(Source("s.txt")) == (['"Open quote, and more', "Next\x85line"], ["1", "0"])


def test_pairs_are_balanced_and_never_a_sentence_with_itself():
    labels = np.array(list("aaabbbbcc"))
    first, second = draw_pairs(labels, 10, np.random.default_rng(0)).T
    assert (first != second).all()
    assert (labels[first] == labels[second]).mean() == 0.5


@pytest.mark.parametrize(
    ("policy", "series"),
    [("interpolate", [[1, 1, 2, 3, 4, 5], [7, 7]]), ("split", [[1], [4, 5], [7]])],
)
def test_missing_values_follow_the_policy_within_each_series(tmp_path, policy, series):
    (tmp_path / "t.csv").write_text("id,v\na,\na,1\na,-200\na,NaN\na,4\na,5\nb,-200.0\nb,7\n")
    store = read_data(Source("t.csv", series_by="id", na=["-200"], missing=policy))
    assert [store.series(index).ravel().tolist() for index in range(len(store))] == series
    assert store.missing == {"v": 4}
    with pytest.raises(InputError, match=r"4 missing values.*--missing interpolate"):
        read_data(Source("t.csv", series_by="id", na=["-200"], missing="refuse"))


def test_the_cache_is_used_but_never_when_stale_or_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(ingest, "LARGE_BYTES", 0)
    monkeypatch.setenv("TWINBENCH_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "t.csv"
    path.write_text("1,2\n3,4\n")
    first = read_data(path)
    assert not first.values.flags.writeable and np.shares_memory(writable_view(first.values), first.values)
    with monkeypatch.context() as patch:
        patch.setattr("harness.data.ingest._parse", None)
        assert read_data(path).sha256() == first.sha256()
    before = path.stat()
    path.write_text("1,2\n3,5\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_data(path).values[1, 1] == 5
    (values,) = (tmp_path / "cache").glob("store-*/values")
    values.write_bytes(bytes(16))
    assert read_data(path).values[1, 1] == 5
    assert read_data(Source(path, columns="0")).values.shape == (2, 1)
