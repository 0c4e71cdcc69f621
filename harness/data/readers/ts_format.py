"""The reader of the `.ts` format of sktime and aeon.

After a header of `@` tags, each line is one series: its channels with colons between them, and then perhaps a label.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness.data import limits
from harness.data.file_source import LabelSource, Source
from harness.data.readers import columns
from harness.data.readers.lines import read_lines
from harness.data.readers.rows import Findings, Rows, as_floats, refuse_table_options, series_label
from harness.errors import InputError

# Matches `(timestamp,value)`, and captures the value.
_STAMPED = re.compile(r"\([^()]*,([^(),]*)\)")


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Yield the series on each line."""
    refuse_table_options(source, path)
    lines = ((number, text.strip()) for number, text in enumerate(read_lines(path, source.encoding), 1))
    lines = ((number, text) for number, text in lines if text and text[0] not in "#%")
    flags = _header_flags(lines, path)
    labelled = bool(flags & {"@classlabel", "@targetlabel"})
    if isinstance(source, LabelSource) and source.columns is None:
        if "@classlabel" not in flags:
            raise InputError(f"{path} has no classes: its header lacks '@classLabel true'. Pass labels as an array.")
        yield from (series_label(f"{path}#{at}", text.rpartition(":")[2]) for at, (_, text) in enumerate(lines))
        return
    if labelled:
        findings.note("The label of each series is no channel.")
    for index, (number, text) in enumerate(lines):
        if "@timestamps" in flags:
            text = _STAMPED.sub(r"\1", text)
        channels = text.split(":")
        if labelled:
            channels.pop()
        limits.check_channels(len(channels), path)
        chosen = columns.select(columns.positional_names(len(channels)), source.columns, path)
        values = _values([channels[position] for position in chosen], source, f"{path}, line {number}")
        yield Rows(f"{path}#{index}", [str(position) for position in chosen], as_floats(values, source, path))


def _header_flags(lines: Iterator[tuple[int, str]], path: Path) -> set[str]:
    """Consume the header, and return its tags that are set to true, in lower case."""
    flags: set[str] = set()
    for _, text in lines:
        tag, *values = text.lower().split()
        if tag == "@data":
            return flags
        if values[:1] == ["true"]:
            flags.add(tag)
    raise InputError(f"{path} has no @data line, so it is not in the .ts format. If it is a table, name it .csv.")


def _values(channels: list[str], source: Source, place: str) -> np.ndarray:
    """Return one series as rows by channels, from each channel's comma-separated text."""
    missing = {"?", *source.na}
    cells = [["nan" if cell.strip() in missing else cell for cell in channel.split(",")] for channel in channels]
    if len({len(channel) for channel in cells}) != 1:
        raise InputError(f"{place}: the channels of a series must have one length. Mend or remove that line.")
    try:
        return np.array(cells, dtype=np.float64).T
    except ValueError as error:
        raise InputError(f"{place}: {error}. If it means missing, name it with --na.") from None
