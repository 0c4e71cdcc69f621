"""`Source`: the user's data files, and the options with which to read them."""

import dataclasses
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.data.file_search import find_files
from harness.data.formats import is_table
from harness.errors import InputError, unknown_name
from harness.files import PathLike

MISSING_POLICIES = ("refuse", "interpolate", "split")
LAYOUTS = ("columns", "rows", "channels-first")
# These hold for the values, in whichever format they come.
_VALUE_OPTIONS = ("na", "missing")


@dataclass(frozen=True)
class Source:
    """Data files and how to read them. The options are those of `twinbench data`.

    Where an option is None, the reader works it out from the file.

    Args:
        paths: A file, folder or glob, or several. A folder stands for all the data files in and below it.
        columns: The columns to read, by name or 0-based position, such as `"0-7,force"`. By default all columns of
            numbers are read, except timestamps and row numbers.
        series_by: The column, or columns, whose values split a table into series. By default a table is one series.
        missing: What to do about missing values: `"refuse"` raises, `"interpolate"` fills them linearly, and `"split"`
            cuts the series around them. By default they stay NaN.
        na: Further words or numbers that mean a missing value, such as `["?", -200]`.
        separator: What stands between a text table's cells: one character, `"tab"` or `"whitespace"`.
        decimal: The decimal mark, `"."` or `","`.
        header: Whether the first row names the columns.
        skip_rows: How many lines to skip at the top of each file.
        encoding: The encoding of text files, such as `"cp1252"`.
        sheet: The name of the sheet to read from a workbook.
        labels: A table that gives the label of each file or series. It is not read as data.
        array: The arrays to read from a file that has several, by name or pattern. `"a,b"` gives a series for each,
            and `"a+b"` joins them as channels.
        layout: `"columns"` if each column is a channel, `"rows"` if each row is a whole series, as in the UCR archive,
            or `"channels-first"` for arrays whose last axis is time.
        inherit: Whether a command on a trained run takes the options that are not given here from that run.
    """

    paths: PathLike | Sequence[PathLike]
    columns: str | None = None
    series_by: str | None = None
    missing: str | None = None
    na: Sequence[str] = ()
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    encoding: str | None = None
    sheet: str | None = None
    labels: PathLike | None = None
    array: str | None = None
    layout: str | None = None
    inherit: bool = True

    def __post_init__(self) -> None:
        paths = [self.paths] if isinstance(self.paths, str | os.PathLike) else self.paths
        markers = [self.na] if isinstance(self.na, str | int | float) else self.na
        object.__setattr__(self, "paths", tuple(os.fspath(path) for path in paths))
        object.__setattr__(self, "na", tuple(str(marker).strip() for marker in markers))
        object.__setattr__(self, "labels", None if self.labels is None else os.fspath(self.labels))
        if self.missing not in (None, *MISSING_POLICIES):
            raise unknown_name("--missing policy", str(self.missing), MISSING_POLICIES)
        if self.layout not in (None, *LAYOUTS):
            raise unknown_name("--layout", str(self.layout), LAYOUTS)
        if self.layout == "rows" and self.series_by:
            raise InputError("With --layout rows, each row is a series already. Leave out --series-by.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not '{self.decimal}'.")
        if self.skip_rows < 0:
            raise InputError("--skip-rows must be 0 or more.")

    def given_paths(self) -> list[str]:
        """Return the paths and globs as they were given."""
        assert isinstance(self.paths, tuple)
        return list(self.paths)

    def files(self) -> tuple[list[Path], list[str]]:
        """Return the files to read, in a fixed order, and notes on the files that were passed over."""
        return find_files(self.given_paths(), self.labels)

    def options(self) -> dict[str, Any]:
        """Return the options that say how to read the files, without those that are at their defaults."""
        fields = [field for field in dataclasses.fields(self) if field.name not in ("paths", "inherit")]
        return {field.name: getattr(self, field.name) for field in fields if getattr(self, field.name) != field.default}

    def after(self, run: "Source | None") -> tuple["Source", str | None]:
        """Return this source with a run's options as its defaults, and a note if it has taken any.

        Without paths, it has the run's files too. Options for tables do not pass to arrays, nor the other way round.
        """
        if run is None:
            return self, None
        defaults = run.options() if self.inherit else {}
        if not self.paths:
            return dataclasses.replace(Source(run.paths, labels=run.labels), **(defaults | self.options())), None
        if [os.path.abspath(os.path.expanduser(path)) for path in self.given_paths()] != run.given_paths():
            defaults.pop("labels", None)  # they belong to the run's own clips
        if is_table(self.files()[0][0]) != _holds_tables(run):
            defaults = {name: value for name, value in defaults.items() if name in _VALUE_OPTIONS}
        taken = {name: value for name, value in defaults.items() if name not in self.options()}
        if not taken:
            return self, None
        note = f"Read with the run's {flags_text(taken)}; --no-inherit reads without."
        return dataclasses.replace(self, **taken), note


class PreciseSource(Source):
    """A source whose values are read as float64, so that a large offset costs no digits before they are scaled."""


class LabelSource(PreciseSource):
    """A source of which the readers yield the labels: the one column in `columns`, or else those that a file has.

    They come as `Rows` of one column, with one row for each row of the series, or one for the whole series. From
    tables they come as text.
    """


def _holds_tables(source: Source) -> bool:
    """Return whether the source's files are tables. If they are gone, its first path tells."""
    try:
        return is_table(source.files()[0][0])
    except InputError:
        return is_table(Path(source.given_paths()[0])) and source.array is None


def flags_text(options: dict[str, Any]) -> str:
    """Return the options as they are typed on the command line."""
    return shlex.join(word for name, value in options.items() for word in _option_words(name.replace("_", "-"), value))


def _option_words(flag: str, value: Any) -> list[str]:
    if value is None:
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, list | tuple):
        return [word for item in value for word in _option_words(flag, item)]
    return [f"--{flag}", str(value)]


def as_source(data: Source | PathLike | None) -> Source | None:
    """Return a path as a `Source` with the default options. A `Source` or None is returned as it is."""
    return data if data is None or isinstance(data, Source) else Source(data)
