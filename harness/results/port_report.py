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


class OutputError(TypedDict):
    """What quantising does to one output. Each error is a root mean square."""

    error: float
    """As a share of the whole output's size. For whole numbers, the share that differ."""
    worst_channel: str | None
    """As an index, such as `[:, :, 4]`."""
    worst_channel_error: float | None
    """As a share of that channel's own standard deviation."""
    agreement: float | None
    """For scores: the share of examples whose highest class stays the same."""


class LayerNote(TypedDict):
    layer: str
    line: str
    """The line of the model that calls it, if that is known."""
    error: NotRequired[float]
    """That of a typical channel, if this layer alone is quantised."""
    reason: NotRequired[str]
    """Why it computes in floats."""


class Scale(TypedDict):
    """A stored number q stands for scale * (q - zero_point)."""

    dtype: str
    scale: float
    zero_point: int


class Quantised(TypedDict):
    mode: str
    rms_error: float
    """The worst output's. Without `measured_on` it is from test inputs, and says little about real ones."""
    cost: QuantisationCost | None
    float32_bytes: int
    float32_latency_s: float | None
    measured_on: str | None
    """The data of which calibration saw only a part, if there is any."""
    examples: int
    calibration_examples: int
    outputs: dict[str, OutputError]
    accuracy: QuantisationCost | None
    costly_layers: list[LayerNote]
    spared_layers: list[str]
    float_layers: list[LayerNote]
    """Those that cannot compute in integers, in a mode that asks that of all."""
    scales: dict[str, Scale]
    """Of the inputs and outputs that have become integers."""


class SlowOps(TypedDict):
    """A layer's ops of one kind."""

    op: str
    layer: str
    share: float
    """Of the time of all ops, when each runs alone."""


class OpProfile(TypedDict):
    counts: dict[str, int]
    outside_xnnpack: dict[str, int]
    highest_rank: int
    float_tensors: int
    slowest: list[SlowOps]


class MicroRun(TypedDict):
    """How a file fares in TFLite Micro."""

    runs: bool
    problem: str | None
    arena_bytes: int | None
    difference: NotRequired[float]
    """From LiteRT's outputs, as a share of their scale. A slow file is only prepared, and has none."""


class StreamOutput(TypedDict):
    axis: int | None
    """That of time. None means that the output is the model's answer for all frames so far."""
    warm_up: int
    """How many of its first frames, since the state was zero, the whole model does not give."""


class Stream(TypedDict):
    chunk: int
    """The frames that one call takes."""
    time_axes: dict[str, int]
    """By input."""
    states: dict[str, str]
    """Each input that is fed an output of the call before, with that output."""
    outputs: dict[str, StreamOutput]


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
    ops: NotRequired[OpProfile]
    micro: NotRequired[MicroRun]
    """Present if tflite-micro is installed."""
    stream: NotRequired[Stream]
    """Present for the file of `--stream`."""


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
