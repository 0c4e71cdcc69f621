"""The file formats that are read, by suffix."""

from pathlib import Path

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
NUMPY_SUFFIXES = (".npy", ".npz")
READERS = {
    **dict.fromkeys(TEXT_SUFFIXES, "delimited"),
    **dict.fromkeys(WORKBOOK_SUFFIXES, "workbook"),
    **dict.fromkeys(PARQUET_SUFFIXES, "parquet"),
    **dict.fromkeys(NUMPY_SUFFIXES, "numpy_arrays"),
    ".ts": "ts_format",
    ".arff": "arff",
    ".mat": "matlab",
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5"),
    **dict.fromkeys((".wav", ".flac"), "audio"),
    **dict.fromkeys((".edf", ".bdf"), "edf"),
}
"""The module in `readers` for each suffix."""
SPECIALISED_READERS = ("arff", "matlab", "hdf5", "audio", "edf")
"""The readers of formats that often lie beside tables without being data of their kind, such as a model's `.h5`."""


def suffix_of(path: Path) -> str:
    """Return the suffix that tells a file's format, in lower case: `.csv` for `DATA.CSV.gz`."""
    stem, dot, suffix = path.name.lower().removesuffix(".gz").rpartition(".")
    return dot + suffix if stem else ""


def reader_of(path: Path) -> str:
    """Return the name of the module that reads the file. One with an unknown suffix is read as a text table."""
    return READERS.get(suffix_of(path), "delimited")


def is_table(path: Path) -> bool:
    return reader_of(path) in ("delimited", "workbook", "parquet", "arff")
