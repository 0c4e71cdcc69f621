"""The formats of the field: the UCR layout, ARFF, MATLAB, HDF5, sound and EDF, and choosing among arrays."""

import sys
from pathlib import Path

import edfio
import h5py
import numpy as np
import pytest
import scipy.io
import soundfile

from harness import InputError, Source, read_data

NAN = np.nan
CUBE = np.random.default_rng(0).standard_normal((5, 7, 2)).astype(np.float32)


def series_of(path, **options):
    store = read_data(Source(path, **options))
    return [store.series(index).tolist() for index in range(len(store))]


def notes_of(path, **options):
    return " ".join(read_data(Source(path, **options)).notes)


def test_the_ucr_layout_is_hinted_at_and_read():
    Path("t.tsv").write_text("1\t0.5\t1.5\t2.5\t3.5\n2\t4.5\t5.5\t6.5\t7.5\n1\t0.25\t0.75\tNaN\tNaN\n")
    wanted = [[[0.5], [1.5], [2.5], [3.5]], [[4.5], [5.5], [6.5], [7.5]], [[0.25], [0.75]]]
    assert "--layout rows" in notes_of("t.tsv")
    assert series_of("t.tsv", layout="rows", columns="1-4") == series_of("t.tsv", layout="rows") == wanted
    assert read_data(Source("t.tsv", layout="rows")).skipped_columns == {"0": "label"}


@pytest.mark.parametrize(
    "text",
    ["0.5,1.5,1\n2.5,3.5,0\n", "up 0.5 1.5\ndown 2.5 3.5\n", "id,t0,t1,Class\n1,0.5,1.5,7\n2,2.5,3.5,8\n"],
    ids=["label last", "words", "header"],
)
def test_a_rows_label_is_no_time_step(text):
    Path("t.csv").write_text(text)
    assert series_of("t.csv", layout="rows") == [[[0.5], [1.5]], [[2.5], [3.5]]]


def test_rows_that_are_series_may_differ_in_length():
    Path("t.csv").write_text("1,0.5,1.5\n2,2.5,3.5,4.5\n1,5.5\n")
    assert series_of("t.csv", layout="rows") == [[[0.5], [1.5]], [[2.5], [3.5], [4.5]], [[5.5]]]


def write_arff(attributes, rows):
    header = "".join(f"@attribute {each}\n" if not each.startswith("@") else f"{each}\n" for each in attributes)
    Path("t.arff").write_bytes(
        f"% a comment\n@relation r\n{header}\n@DATA\n{rows}".replace("\n", "\r\n").encode("utf-16")
    )
    return "t.arff"


def test_arff_as_a_table_as_rows_and_with_several_channels():
    table = write_arff(["x numeric", "'y z' real", "kind {1,2}"], "1.5,2,1\n?,4,2\n")
    np.testing.assert_array_equal(series_of(table), [[[1.5, 2], [NAN, 4]]])
    assert read_data(table).skipped_columns == {"kind": "categories"}
    assert series_of(table, series_by="kind", columns="y z") == [[[2]], [[4]]]
    rows = write_arff(["att1 numeric", "att2 numeric", "target {1,2}"], "1,2,1\n3,?,2\n")
    assert series_of(rows) == [[[1], [2]], [[3]]]
    bag = ["bag relational", "t0 numeric", "t1 numeric", "t2 numeric", "@end bag", "c {a,b}"]
    nested = write_arff(bag, "'1,2,3\\n4,5,6',a\n'7,8,?\\n9,10,?',b\n")
    assert series_of(nested) == [[[1, 4], [2, 5], [3, 6]], [[7, 9], [8, 10]]]


@pytest.mark.parametrize(
    ("kind", "rows", "words"),
    [
        ("real", "1,2,3\n", "line 7, has more"),
        ("real", "1\n", "fewer"),
        ("string", "1,a\n", "string"),
        ("real", "{0 1}\n", "sparse"),
    ],
)
def test_an_arff_file_that_cannot_be_read_whole_is_refused(kind, rows, words):
    with pytest.raises(InputError, match=words):
        read_data(write_arff(["a real", f"b {kind}"], rows))


def save_npz(arrays):
    np.savez("t.npz", **arrays)
    return "t.npz"


def save_hdf5(arrays):
    with h5py.File("t.h5", "w") as file:
        file.update(arrays)
    return "t.h5"


def save_mat(arrays):
    scipy.io.savemat("t.mat", arrays)
    return "t.mat"


def save_mat_73(arrays):
    """Write what MATLAB does with -v7.3: HDF5 behind a header, with each array's axes in reverse."""
    with h5py.File("t.mat", "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[name] = np.atleast_2d(array).T.astype(float)
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with open("t.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return "t.mat"


EVERY_CONTAINER = pytest.mark.parametrize("save", [save_npz, save_hdf5, save_mat, save_mat_73])


@EVERY_CONTAINER
def test_labels_times_and_settings_beside_the_data_are_listed_and_not_read(save):
    path = save({"X": CUBE, "y": np.arange(5), "subject": np.arange(5.0), "time": np.arange(7.0), "rate": 100})
    assert series_of(path) == CUBE.tolist()
    assert all(words in notes_of(path) for words in ("y (labels)", "subject (", "time (times)", "rate (a single"))
    assert series_of(path, array="y") == [[[0], [1], [2], [3], [4]]]
    with pytest.raises(InputError, match="Did you mean 'subject'"):
        series_of(path, array="subjects")


@EVERY_CONTAINER
def test_arrays_are_series_of_their_own_or_channels_of_one(save):
    path = save({"trial1": CUBE[0], "trial2": CUBE[1, :4], "labels": np.arange(2)})
    assert series_of(path) == series_of(path, array="TRIAL*") == [CUBE[0].tolist(), CUBE[1, :4].tolist()]
    path = save({"acc": CUBE[0], "gyro": CUBE[1]})
    joined = read_data(Source(path, array="acc+gyro"))
    assert (joined.columns[2], joined.values.tolist()) == ("gyro 0", np.hstack(CUBE[:2]).tolist())
    if save is save_npz:
        assert "--array acc+gyro" in notes_of(path)
    else:
        with pytest.raises(InputError, match=r"acc \(7, 2\), gyro \(7, 2\). Choose with --array"):
            read_data(path)


@EVERY_CONTAINER
def test_an_array_whose_last_axis_is_time(save):
    path = save({"X": CUBE.transpose(0, 2, 1)})
    assert "--layout channels-first" in notes_of(path)
    assert series_of(path, layout="channels-first") == CUBE.tolist()
    path = save({"X": CUBE[0].T})
    assert series_of(path, layout="channels-first") == [CUBE[0].tolist()]
    assert series_of(path, layout="rows") == CUBE[0].T[:, :, None].tolist()


def test_matlabs_cells_and_structs():
    cell = np.empty(11, object)
    cell[:] = [CUBE[0, : 2 + at % 5] + at for at in range(11)]
    path = save_mat({"study": {"trials": cell, "name": "walk"}})
    assert series_of(path) == series_of(path, array="study/trials") == [each.tolist() for each in cell]


def test_hdf5_groups_tables_and_packed_values():
    table = np.array([((1.5,), [2, 3], 1j), ((4.5,), [5, 6], 1j)], [("a", [("x", ">f4")]), ("b", "i2", 2), ("c", "c8")])
    path = save_hdf5({"day/table": table, "day/packed": np.array([10, -99, 30], "i2")})
    with h5py.File(path, "a") as file:
        file["day/packed"].attrs.update(scale_factor=0.5, add_offset=1, _FillValue=-99)
    assert series_of(path, array="/day/table") == [[[1.5, 2, 3], [4.5, 5, 6]]]
    np.testing.assert_array_equal(series_of(path, array="day/packed"), [[[6], [NAN], [16]]])


@pytest.mark.parametrize("suffix", ["wav", "FLAC"])
def test_sound_is_scaled_and_its_rate_is_told(suffix):
    Path("sound").mkdir()
    samples = np.array([[0, 16384], [-32768, 8192]], "i2")
    for name, rate in (("a", 8000), ("b", 16000)):
        soundfile.write(f"sound/{name}.{suffix}", samples, rate)
    Path("sound/metadata.csv").write_text("take,seconds\n1,2\n")
    assert series_of("sound") == [[[0, 0.5], [-1, 0.25]]] * 2
    assert "(8,000, 16,000 Hz)" in notes_of("sound") and "metadata.csv" in notes_of("sound")


def test_edf_gives_physical_values_of_one_rate():
    fast = np.linspace(-50, 50, 20)
    signals = [(fast, 10, "Fp1"), (np.array([36.5, 37]), 1, "Temp"), (-fast, 10, "Fp2")]
    edfio.Edf([edfio.EdfSignal(data, rate, label=label) for data, rate, label in signals]).write("t.edf")
    store = read_data("t.edf")
    np.testing.assert_allclose(store.values, np.stack([fast, -fast], 1), atol=0.002)
    assert (store.columns, store.skipped_columns) == (["Fp1", "Fp2"], {"Temp": "sampled at 1 Hz"})
    assert series_of("t.edf", columns="temp") == [[[36.5], [37]]]
    with pytest.raises(InputError, match="Fp1 10 Hz, Temp 1 Hz"):
        series_of("t.edf", columns="0-1")


def test_a_recording_that_is_cut_off_says_so():
    soundfile.write("t.wav", np.zeros(100), 8000)
    edfio.Edf([edfio.EdfSignal(np.arange(40.0), 10)]).write("t.edf")
    for path in map(Path, ("t.wav", "t.edf")):
        path.write_bytes(path.read_bytes()[:-20])
        assert path.name in notes_of(path)


@pytest.mark.parametrize("suffix", ["mat", "h5", "wav", "flac", "edf", "bdf", "arff"])
@pytest.mark.parametrize("content", [b"a,b\n1,2\n", b"0       " * 40])
def test_a_file_that_is_not_what_its_name_says_is_refused(suffix, content):
    Path(f"t.{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=rf"t\.{suffix}"):
        read_data(f"t.{suffix}")


def test_a_folder_passes_over_labels_and_a_models_file():
    np.save("X_train.npy", CUBE[:, :, :1])
    np.save("y_train.npy", np.arange(5))
    save_hdf5({"kernel": CUBE})
    assert series_of(".") == CUBE[:, :, :1].tolist()
    assert "labels: y_train.npy" in notes_of(".") and "t.h5" in notes_of(".")


@pytest.mark.parametrize(
    ("name", "reader", "library"),
    [("t.wav", "audio", "soundfile"), ("t.edf", "edf", "edfio"), ("t.mat", "matlab", "pymatreader")],
)
def test_a_missing_library_is_named_with_its_command(twinbench, monkeypatch, name, reader, library):
    Path(name).write_text("x")
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"harness.data.readers.{reader}", raising=False)
    assert f"pip install {library}" in twinbench(f"data {name}").err
