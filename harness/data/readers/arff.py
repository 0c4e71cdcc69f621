"""The reader of Weka's ARFF files: plain tables, and the series of the UCR and UEA archives."""

import csv
import dataclasses
import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.lib.recfunctions import structured_to_unstructured
from scipy.io import arff

from harness.data.file_source import LabelSource, Source
from harness.data.readers import columns, series_in_rows
from harness.data.readers.cells import Chunk
from harness.data.readers.lines import read_lines
from harness.data.readers.rows import Findings, Rows, as_floats, refuse_table_options, series_label
from harness.data.readers.table import Table
from harness.errors import InputError, listed

_AS_CSV = "Save it as CSV."
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Return the series in the file."""
    records, kinds, line_numbers = _load(path, source)
    if "relational" in kinds.values():
        return _nested_series(records, kinds, source, findings, path)
    numeric = [name for name, kind in kinds.items() if kind == "numeric"]
    is_from_ucr = len(numeric) > 1 and all(re.fullmatch(r"att[0-9]+", name) for name in numeric)
    if is_from_ucr and source.layout is None and not source.series_by:
        findings.note("Each row is read as a series, as in the UCR archive. --layout columns reads rows as time steps.")
        source = dataclasses.replace(source, layout="rows")
    chunk = Chunk(list(kinds), [_cells(records[name], kind) for name, kind in kinds.items()], line_numbers)
    return Table(lambda: iter([chunk]), source, findings, path).rows()


def _load(path: Path, source: Source) -> tuple[np.ndarray, dict[str, str], list[int]]:
    """Return the records, the type of each attribute by its name, and the line of each record."""
    lines = [(number, text.strip()) for number, text in enumerate(read_lines(path, source.encoding), 1)]
    lines = [(number, text) for number, text in lines if text and text[0] != "%"]
    start = next((index + 1 for index, (_, text) in enumerate(lines) if text.lower().startswith("@data")), None)
    if start is None:
        raise InputError(f"{path} has no @data line, so it is no ARFF file. If it is a table, name it .csv.")
    rows = lines[start:]
    if not rows:
        raise InputError(f"{path} has no rows. Remove it, or name the other files.")
    if rows[0][1].startswith("{"):
        raise InputError(f"{path} is sparse ARFF, which SciPy does not read. {_AS_CSV}")
    try:
        records, header = arff.loadarff(io.StringIO("".join(f"{text}\n" for _, text in lines)))
    except NotImplementedError:
        raise InputError(f"{path} has a string attribute, which SciPy does not read. {_AS_CSV}") from None
    except UnicodeEncodeError:
        raise InputError(f"{path} has labels beyond ASCII, which SciPy does not read. {_AS_CSV}") from None
    except IndexError:
        raise ValueError("a row has fewer values than there are attributes") from None
    except (csv.Error, StopIteration) as error:
        raise ValueError(str(error)) from None
    kinds = dict(zip(header.names(), header.types(), strict=True))
    for number, text in rows:  # SciPy would drop the surplus without a word
        if _QUOTED.sub("", text).rstrip(", ").count(",") >= len(kinds):
            raise InputError(f"{path}, line {number}, has more values than the {len(kinds)} attributes. Mend it.")
    return records, kinds, [number for number, _ in rows]


def _cells(values: np.ndarray, kind: str) -> pa.Array:
    if kind == "nominal":
        return pa.array(values.astype(str), mask=values == b"?").dictionary_encode()
    return pa.array(values.astype("datetime64[s]") if kind == "date" else values)


def _nested_series(
    records: np.ndarray, kinds: dict[str, str], source: Source, findings: Findings, path: Path
) -> Iterator[Rows]:
    """Yield the series in a relational attribute. Its rows are the channels, as in the UEA archive."""
    nested = [name for name, kind in kinds.items() if kind == "relational"]
    if len(nested) > 1:
        raise InputError(f"{path} has several relational attributes: {listed(nested)}. Save a file for each.")
    refuse_table_options(dataclasses.replace(source, layout=None), path)
    others = [name for name in kinds if name not in nested]
    if isinstance(source, LabelSource):
        yield from _nested_labels(records, others, source, path)
        return
    findings.skipped_columns |= dict.fromkeys(others, "label")
    steps = records[nested[0]][0].dtype
    if any(steps[name].kind != "f" for name in steps.names):
        raise InputError(f"{path}: '{nested[0]}' holds more than numbers, so its rows are no channels. {_AS_CSV}")
    # Weka itself gives such an attribute a row for each time step, and then its own attributes have different names.
    is_numbered = len({re.sub(r"[0-9]+", "", name) for name in steps.names}) == 1
    is_channels_first = is_numbered if source.layout is None else source.layout != "columns"
    for number, bag in enumerate(records[nested[0]]):
        values = structured_to_unstructured(bag)
        if is_channels_first:
            values = values.T
        names = columns.positional_names(values.shape[1]) if is_channels_first else list(steps.names)
        chosen = columns.select(names, source.columns, path)
        series = series_in_rows.without_padding(as_floats(values[:, chosen], source, path))
        if not len(series):
            raise InputError(f"{path}: series {number + 1} holds no value. Remove its line.")
        yield Rows(f"{path}#{number}", [names[at] for at in chosen], series)


def _nested_labels(records: np.ndarray, attributes: list[str], source: Source, path: Path) -> Iterator[Rows]:
    """Yield each series' label: the attribute that the user has named, or else the last, as in Weka."""
    if not attributes:
        raise InputError(f"{path} has no attribute besides its series, so no labels. Pass them as an array.")
    name = attributes[columns.select(attributes, source.columns, path, "labels")[-1]]
    for number, label in enumerate(records[name].astype(str)):
        yield series_label(f"{path}#{number}", label, name)
