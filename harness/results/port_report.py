"""The fields of `port.json`. Times are seconds and sizes are bytes."""

from enum import StrEnum
from typing import Any, NotRequired, TypedDict


class OtherLengths(StrEnum):
    """What a file does with inputs of other shapes than it was made for."""

    ANY = "any"
    REFUSED = "refused"
    NOT_REFUSED = "not_refused"
    """It answers, wrongly."""


class QuantisationCost(TypedDict):
    """The task's own measure on held-out examples."""

    measure: str
    examples: int
    before: float
    after: float


class Quantised(TypedDict):
    mode: str
    rms_error: float
    cost: QuantisationCost | None
    float32_bytes: int
    float32_latency_s: float | None


class FileRow(TypedDict):
    name: str
    part: str
    """Its signature."""
    format: str
    inputs: list[str]
    outputs: list[str]
    free_axes: list[str]
    bytes: int
    convert_s: float | None
    error: float | None
    """In float32."""
    latency_s: float | None
    other_lengths: OtherLengths | None
    quantised: Quantised | None
    passed: bool
    problem: str | None
    first_wrong_layer: NotRequired[str | None]
    """Present if it was looked for."""


class LayerRow(TypedDict):
    """With `--into`: a layer of the source, and the one that got its weights."""

    source: str
    target: str
    kind: str
    error: float | None


class GuardRow(TypedDict):
    """When the files raise an error instead of answering, and why."""

    condition: str
    reason: str


class TensorRow(TypedDict):
    shape: tuple[int | None, ...]
    dtype: str


class SourceFields(TypedDict):
    path: str
    framework: str
    weights: NotRequired[str | None]
    weights_sha256: NotRequired[str]


class Verification(TypedDict):
    tolerance: float
    inputs: str
    """Where they came from."""
    cases: dict[str, Any]
    """By title: the shapes of the inputs."""
    frames_left_out: int


class PortReport(TypedDict):
    format: int
    kind: str
    passed: bool
    folder: str
    source: SourceFields
    into: str | None
    checked: list[str]
    """The user's own files among `files`, which were verified and not written."""
    parameters: int
    inputs: dict[str, TensorRow]
    outputs: dict[str, TensorRow]
    axes: dict[str, list[tuple[str, int]]]
    loops: int
    onnx_exporter: str | None
    notes: list[str]
    guards: list[GuardRow]
    verification: Verification
    layers: list[LayerRow]
    files: list[FileRow]
    problem: str | None
    first_wrong_layer: str | None
    left_from_before: list[str]
    python: str | None
    """A few lines that run the TFLite file."""
    # These are for a workload's model alone.
    workload: NotRequired[str]
    architecture: NotRequired[str]
    input: NotRequired[TensorRow]
    window: NotRequired[int]
    preprocessing: NotRequired[dict[str, Any]]
