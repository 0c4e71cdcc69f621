"""The types of the dicts that say which data was read."""

from typing import NotRequired, TypedDict


class StoreDescription(TypedDict):
    """The series that were read from files, or made up."""

    series: int
    rows: int
    channels: int
    columns: list[str]
    skipped_columns: list[str]
    skip_reasons: dict[str, str]
    missing: int
    missing_by_column: dict[str, int]
    shortest: int
    longest: int
    sha256: str
    notes: list[str]


class DataDescription(TypedDict):
    """The examples of a comparison or a training run.

    The optional keys describe the series that the examples were cut from. A user's model has no such series.
    """

    source: str | list[str]
    """The paths of the files, or words that say how the data was made up."""
    sha256: str
    train_examples: int
    notes: list[str]
    validation_examples: NotRequired[int]
    short_series: NotRequired[int]
    """How many series were too short for a window."""
    series: NotRequired[int]
    rows: NotRequired[int]
    channels: NotRequired[int]
    columns: NotRequired[list[str]]
    skipped_columns: NotRequired[list[str]]
    skip_reasons: NotRequired[dict[str, str]]
    missing: NotRequired[int]
    missing_by_column: NotRequired[dict[str, int]]
    shortest: NotRequired[int]
    longest: NotRequired[int]
