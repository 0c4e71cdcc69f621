"""The types of the dicts that say on which data, on which machine and with which settings something was run."""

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


class ComparisonSettings(TypedDict):
    """How a comparison was run. A stored result may lack the optional keys."""

    device: str
    threads: int
    precision: NotRequired[str]
    timeout: NotRequired[float | None]
    rounds: NotRequired[int]
    budget: NotRequired[float | None]
    sample_s: NotRequired[float]
    """How long each arm was timed in each round."""
    target_loss: NotRequired[float]
    max_epochs: NotRequired[int]


class FrameworkDescription(TypedDict):
    """A framework as a worker found it."""

    device: str
    device_name: str | None
    no_cuda: str | None
    """Why the framework cannot use a GPU, or None if it can."""
    tf32: NotRequired[bool]
    versions: dict[str, str]


class Environment(TypedDict):
    """The machine and the software that a figure was measured with."""

    twinbench: str
    date: str
    cpu: str
    cores: int
    memory_bytes: int
    system: str
    python: str
    frameworks: dict[str, FrameworkDescription]
    variables: dict[str, str]
    """The environment variables that were set, among those that change a framework's speed."""
