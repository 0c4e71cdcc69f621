"""No column, row or label is lost or mixed without a word."""

import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import InputError, Source, read_data
from harness.data.readers import small_files
from harness.data.sentences import read_sentences

NAN = np.nan


def read(text, **options):
    Path("t.csv").write_text(text, "utf-8")
    return read_data(Source("t.csv", **options))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("harness.data.readers.delimited._BLOCK_CHARACTERS", 2000)


def test_a_column_that_starts_late_is_read(small_blocks):
    store = read("0.5,,0,\n" * 300 + "1.5,7,1,\n")
    np.testing.assert_array_equal(store.values[[0, -1]], [[0.5, NAN, 0], [1.5, 7, 1]])
    with pytest.raises(InputError, match=r"column 'b'.*--na 'off'"):
        read("a,b\n" + "0.5,off\n" * 300 + "1.5,7\n")
    assert read("a,note\n" + "0.5,\n" * 300 + "1.5,new probe\n2,wet\n").skipped_columns == {"note": "text"}


def test_a_decimal_mark_that_comes_late_is_not_taken_for_thousands(small_blocks):
    assert read("a;b\n" + "1;2\n" * 300 + "1,25;1,234\n").values[-1].tolist() == pytest.approx([1.25, 1.234])
    with pytest.raises(InputError, match="--decimal"):
        read("a;b\n" + "1;2\n" * 300 + "1;1,234\n")


@pytest.mark.parametrize("markers", [["?"], ["missing"], ["?", "--"], ["Err", "ERR"]])
def test_numbers_among_a_repeated_marker_are_never_skipped(markers):
    text = "a,b\n" + "".join(
        f"{row}.5,{row % 2 if row % 5 == 0 else markers[row % len(markers)]}\n" for row in range(20)
    )
    with pytest.raises(InputError, match=r"column 'b'.*--na"):
        read(text)
    assert read(text, na=markers).missing == {"b": 16}


def test_comments_are_skipped_even_if_one_is_a_number():
    assert read("a,b\n1,wet\n2,new probe\n3,42\n4,wet\n").skipped_columns == {"b": "text"}


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_a_separator_at_the_end_of_each_line_costs_no_column(separator):
    store = read("7,Walking,0.1,1.1;\n7,Walking,0.2,1.2;\n7,Jogging,0.3,1.3\n".replace(",", separator))
    np.testing.assert_allclose(store.values, [[7, 0.1, 1.1], [7, 0.2, 1.2], [7, 0.3, 1.3]])


def test_cells_as_a_spreadsheet_shows_them():
    store = read("share,price,ratio\n5%,$3.50,#DIV/0!\n12.5%,-$4,\u22127.04\n")
    np.testing.assert_allclose(store.values, [[0.05, 3.5, NAN], [0.125, -4, -7.04]])


@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize(("between_names", "delimiter"), [(",", ","), (" ", " "), ("\t", "\t")])
def test_the_header_that_savetxt_writes_lines_columns_up(header, between_names, delimiter):
    values = np.array([[20.5, 1000], [21.5, 1001]])
    np.savetxt("a.csv", values, delimiter=delimiter, header=between_names.join(["temp", "pressure"]))
    np.savetxt("b.csv", values[:, ::-1], delimiter=delimiter, header=between_names.join(["pressure", "temp"]))
    store = read_data(Source("*.csv", header=header))
    assert (store.columns, store.values.tolist()) == (["temp", "pressure"], [*values.tolist()] * 2)


def test_of_several_comments_the_one_with_the_names_is_the_header():
    assert read("Export\n# logger 7, firmware 2, site A\n# temp,pressure\n# C,hPa\n1 2\n3 4\n").columns == [
        "temp",
        "pressure",
    ]
    assert read("# made by a logger\n1,2\n3,4\n").columns == ["0", "1"]


@pytest.mark.parametrize(
    "text", [",0\n1821,269\n1822,321\n", ",0\n2024-01-01,269\n2024-01-02,321\n", "day,0\n1 May,269\n2 May,321\n"]
)
def test_what_a_pandas_series_writes(text):
    assert read(text).values.tolist() == [[269], [321]]


@pytest.mark.parametrize("stray", [" ", "checked"])
def test_a_stray_cell_far_below_a_sheets_table_costs_no_memory(stray):
    book = openpyxl.Workbook()
    for row in (["when", "a", "b"], [3e6, 0.5, "#N/A"], ["later", 1.5, 2]):
        book.active.append(row)
    book.active["A2"].number_format = "yyyy-mm-dd"  # a date beyond the year 9999
    book.save("plain.xlsx")
    book.active["Z1048576"] = stray
    book.save("stray.xlsx")
    code = "import harness; print(harness.read_data(harness.Source('stray.xlsx', columns='a,b')).sha256())"
    code += "; print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    digest, peak_kb = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    plain = read_data(Source("plain.xlsx", columns="a,b"))
    np.testing.assert_array_equal(plain.values, [[0.5, NAN], [1.5, 2]])
    assert digest == plain.sha256() and int(peak_kb) < 200_000


BODIES = [
    "1.5;2;x\n3;4;y\n", "1,5;2;x\n", "1;2;x\n\n;;\n# end\n", "1,234;2;x\n", "1;2;3\n4;5;6\n", "V;A;\n1;2;x\n", "1;2\n",
    "1;;x\nTotal;2;\n", "0;1;2\n1.5;2.5;3.5\n", ";;Title\n1;2;x\n",
]  # fmt: skip


@given(
    st.lists(
        st.tuples(st.sampled_from(["a;b;c\n", "a;b;c\n", "b;a;c\n", "# a;b;c\n", ""]), st.sampled_from(BODIES)),
        min_size=2,
        max_size=4,
    )
)
def test_small_files_read_together_as_they_do_alone(tmp_path_factory, files):
    folder = tmp_path_factory.mktemp("small")
    for number, (header, body) in enumerate(files):
        (folder / f"{number}.csv").write_text(header + body)

    def outcome():
        try:
            store = read_data(folder)
        except InputError:
            return None
        return store.sha256(), store.offsets.tolist(), store.columns

    together = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.data.readers._SMALL_BYTES", 0)
        alone = outcome()
    assert together == alone


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_columns_of_alike_files_are_worked_out_once(monkeypatch, suffix):
    for number in range(6):
        if suffix == "csv":
            Path(f"{number}.csv").write_text(f"Export {number}\nwho,a\nann,{number}\nbo,9\n")
        else:
            pyarrow.parquet.write_table(pa.table({"who": ["ann", "bo"], "a": [number, 9]}), f"{number}.parquet")
    monkeypatch.setattr(small_files, "read_file", None)
    tables = []
    monkeypatch.setattr(small_files, "Table", lambda *given, make=small_files.Table: tables.append(1) or make(*given))
    store = read_data(Source(".", series_by="who"))
    assert (len(tables), store.names[-2:]) == (1, [f"5.{suffix}#ann", f"5.{suffix}#bo"])
    assert store.values.ravel().tolist() == [0, 9, 1, 9, 2, 9, 3, 9, 4, 9, 5, 9]


TEXTS = ["very good phone", "broke, sadly", "it works", "not good"]
LABELS = ["1", "0", "1", "0"]


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("text\tlabel\tid", "{text}\t{label}\t{id}", {}),
        ("comment\tsentiment", "{text}\t{label}", {}),
        ("Meinung\tUrteil", "{text}\t{label}", {}),
        ("Export of May\n\nID,Label,Review", '{id},{label}.0,"{text}"', {}),
        ("label;words", "{label};{text}", {}),
        ("id\tA\tB", "{id}\t{text}\t{label}", {"columns": "a,b"}),
        ("", "{label}\t{text}", {"columns": "1,0"}),
        ("", "{text},{label}", {}),
    ],
)
def test_a_table_of_sentences_is_read_by_its_header(header, row, options):
    rows = [
        row.format(text=text, label=label, id=at) for at, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True))
    ]
    Path("s.txt").write_text("\n".join([header, *rows]))
    assert read_sentences(Source("s.txt", **options)) == (TEXTS, LABELS)


@pytest.mark.parametrize("header", ["", "id\tA\tB\n"])
def test_sentences_whose_labels_could_be_in_two_columns_are_refused(header):
    Path("s.txt").write_text(header + "".join(f"{text}\t{at % 2}\t{at}\n" for at, text in enumerate(TEXTS)))
    with pytest.raises(InputError, match="--columns"):
        read_sentences(Source("s.txt"))


def test_only_new_vocabularies_take_normalised_text():
    decomposed = unicodedata.normalize("NFD", "café au lait")
    Path("s.txt").write_text(f"{decomposed}\t1\nthé noir ici\t0\n", "utf-8")
    assert read_sentences(Source("s.txt"))[0][0] == "café au lait"
    assert read_sentences(Source("s.txt"), normalised=False)[0][0] == decomposed
