"""Reading tables as people save them, and refusing those that are ambiguous or broken."""

import gzip

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import InputError, Source, read_data

VALUES = np.array([[1.5, -20, 0.25], [2.5, 1030, 1e-3], [-3.25, 7, 12], [4, 8, 0]], np.float32)
CLEAN = "a,b,c\n1.5,-20,0.25\n2.5,1030,0.001\n-3.25,7,12\n4,8,0\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.partition("\n")[2]


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


def read(tmp_path, content, name="table.csv", **options):
    """Write the content to a file, and return the store that is read from it with these options."""
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_data(Source(tmp_path / name, **options))


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": each_line(CLEAN, lambda line: "".join(f"{cell:>9}" for cell in line.split(","))),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": each_line(EUROPEAN, lambda line: '"' + line.replace(";", '","') + '"'),
    "thousands": EUROPEAN.replace("1030", "1.030"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("a", "°C é").replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "no final newline": CLEAN.strip(),
    "no header": BODY,
    "titles": "Export 7\n12,Station,3.5,4,5\n\n" + CLEAN,
    "padded title": "Export,,\n" + CLEAN,
    "title without header": "Export\n" + BODY,
    "units": "a,b,c\nV,V,A\n" + BODY,
    "comments": "# made by a logger\n" + CLEAN + "# end\n",
    "excel hint": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": each_line(CLEAN, lambda line: f",{line},,"),
    "named empty column": each_line(CLEAN, lambda line: line + ",").replace("c,", "c,note"),
    "totals": each_line(CLEAN, lambda line: f"x{line[0]},{line}") + "Total,4.75,1025,12.251\n",
    "timestamps": each_line(CLEAN, lambda line: ("when," if line[0] == "a" else "2024-01-02 10:00:01,") + line),
    "seconds": "".join(f"{time},{line}\n" for time, line in zip(["Time", 0, 1, 2, 3], CLEAN.split(), strict=True)),
    "pandas index": "".join(f"{row},{line}\n" for row, line in zip(["", 0, 1, 2, 3], CLEAN.split(), strict=True)),
    "pandas header": "0,1,2\n" + BODY.replace("-20", "-20.0"),
    "quoted text": each_line(CLEAN, lambda line: line + (",note" if line[0] == "a" else ',"one, ""two""\nthree"')),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_values(tmp_path, form):
    store = read(tmp_path, SAVED_AS[form])
    np.testing.assert_array_equal(store.values, VALUES)
    assert store.sha256() == read(tmp_path, CLEAN).sha256()


def test_names_survive_a_windows_encoding_and_skipped_columns_are_told(tmp_path):
    assert read(tmp_path, SAVED_AS["windows"]).columns == ["°C é", "b", "c"]
    assert read(tmp_path, SAVED_AS["timestamps"]).skipped_columns == {"when": "timestamp"}
    assert read(tmp_path, SAVED_AS["quoted text"]).skipped_columns == {"note": "text"}


@given(
    st.lists(st.lists(st.floats(-1e6, 1e6, width=32), min_size=3, max_size=3), min_size=2, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), (" ", "."), (";", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_any_numbers_come_back(tmp_path_factory, rows, marks, encoding, header):
    separator, decimal = marks
    lines = [[f"{value:.9e}".replace(".", decimal) for value in row] for row in rows]
    if header:
        lines.insert(0, ["a", "b", "c"])
    text = "\n".join(separator.join(line) for line in lines)
    np.testing.assert_array_equal(read(tmp_path_factory.mktemp("t"), text.encode(encoding)).values, np.float32(rows))


@pytest.mark.parametrize(
    ("content", "words", "cure", "first_row"),
    [
        ("a,b\n" + BODY, "--skip-rows 1 --no-header", {"skip_rows": 1, "header": False}, VALUES[0]),
        ("a,b,c,d\n" + BODY, "has 4 fields, but the rows have 3", {"skip_rows": 1}, VALUES[0]),
        ("volts\n1,5\n2,25\n", "--decimal ,", {"decimal": ","}, [1.5]),
        ("a;b\n1,234;5\n2,345;6\n", "--decimal", {"decimal": "."}, [1234, 5]),
        (CLEAN.replace("-20", "-20x"), "line 2, column 'b': '-20x'", {"columns": "a,c"}, [1.5, 0.25]),
        (CLEAN.replace("1030", "?"), "--na '?'", {"na": ["?"]}, VALUES[0]),
        ("a;b\n1.234;5\n987;6\n", "--decimal", {"decimal": ","}, [1234, 5]),
        ("a,b\n(1),5\n(2),6\n3,7\n", "'(1)' is not a number", {"columns": "b"}, [5]),
        ("1,?,3\n" + BODY, "--header", {"header": True}, VALUES[0]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(tmp_path, content, words, cure, first_row):
    with pytest.raises(InputError) as refusal:
        read(tmp_path, content)
    assert words in str(refusal.value)
    np.testing.assert_array_equal(read(tmp_path, content, **cure).values[0], first_row)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.csv", "", "empty"),
        ("t.csv", "a,b,c\n", "no rows"),
        ("t.csv", "a,b\nx,y\nz,w\n", "no column of numbers"),
        ("t.csv", CLEAN + "1,2\n", "line 6, has 2 field"),
        ("t.csv", CLEAN + "1,2,3,4\n" + BODY, "line 6, has 4 field"),
        ("t.csv", CLEAN.replace("1030", "1e60"), "too large"),
        ("t.csv", bytes(range(256)) * 4, "not a text table"),
        ("t.csv.gz", gzip.compress(CLEAN.encode() * 50)[:-20], "damaged"),
        ("t.csv.gz", gzip.compress(b"0,0\n" * 20_000_000), "expands"),
        ("t.csv", "1," * 30_000 + "1\n", "the limit is 20,000"),
        ("t.csv", "1" * 5_000_000, "characters, which is the limit"),
        ("t.parquet", CLEAN, "damaged"),
        ("t.xlsx", CLEAN, "damaged"),
        ("t.npy", CLEAN, "damaged"),
        ("t.npz", b"PK\x03\x04 and no more", "damaged"),
        ("t.ts", CLEAN, "@data"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, content, name)


def test_a_fault_far_into_a_file_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.data.readers.delimited._BLOCK_CHARACTERS", 2000)
    assert len(read(tmp_path, CLEAN + BODY * 200).values) == 804
    with pytest.raises(InputError, match="line 806, column 'c': 'ERR'"):
        read(tmp_path, CLEAN + BODY * 200 + "1,2,ERR\n")


def test_columns_are_chosen_by_name_or_position(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, CLEAN, columns="C,0-1").values, VALUES[:, [2, 0, 1]])
    for wanted, words in (("0-3", "columns are 0-2"), ("a,0", "twice"), ("bb", "Did you mean 'b'")):
        with pytest.raises(InputError, match=words):
            read(tmp_path, CLEAN, columns=wanted)


def test_series_by_gathers_interleaved_rows(tmp_path):
    store = read(tmp_path, "Who,v\nann,1\nbo,10\nann,2\nbo,20\nann,3\n", series_by="who")
    assert [store.series(index).ravel().tolist() for index in range(2)] == [[1, 2, 3], [10, 20]]


def test_workbooks_and_parquet_give_the_same_values(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this export"])
    sheet = book.create_sheet("data")
    for row in (["Title"], [], ["a", "b", "c"], *VALUES.tolist()):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    table = {
        "when": pa.array(range(4), pa.timestamp("s")),
        "a": VALUES[:, 0],
        "b": VALUES[:, 1].astype(int),
        "c": VALUES[:, 2],
    }
    pyarrow.parquet.write_table(pa.table({**table, "tag": list("wxyz")}), tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        np.testing.assert_array_equal(read_data(tmp_path / name).values, VALUES)
    book.copy_worksheet(sheet)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="--sheet"):
        read_data(tmp_path / "t.xlsx")
    assert read_data(Source(tmp_path / "t.xlsx", sheet="data")).columns == ["a", "b", "c"]
