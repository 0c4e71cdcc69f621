"""The types of the JSON documents that commands print with `--json`, and that their functions return as dicts."""

from typing import Any, Literal, NotRequired, TypedDict

from harness.data.descriptions import DataDescription, StoreDescription
from harness.results.descriptions import Environment
from harness.results.statuses import ArmChange, CaseStatus, DiffStatus, Role, TrainingStatus


class BitsPerFrame(TypedDict):
    fixed: int
    """With the same number of bits for every index."""
    entropy: float
    """With ideal entropy coding, whose table of frequencies costs nothing."""
    cross_entropy: NotRequired[float]
    """From `encode`: under the compressed file's own model, which learns that table, and marks where series end."""


class CodecFigures(TypedDict):
    """How many bits a codec needs, and how much of the signal it loses."""

    codebook_size: int
    vectors_used: int
    bits_per_frame: BitsPerFrame
    distortion: float
    """The mean squared error of the standardised channels."""
    snr_db: float | None


class MeasuredOn(TypedDict):
    held_out: bool
    whole: bool
    """False if the recordings are stretches, sampled from more data."""
    recordings: int
    frames: int


class TrainedCodec(CodecFigures):
    """A codec's figures beside the baselines', and where its training stood when the codebook was fitted."""

    after_epoch: int
    loss_unquantised: float
    train_encoder: NotRequired[bool]
    started_from: NotRequired[str]
    """The baseline at which a searching codec began."""
    baselines: dict[str, CodecFigures]
    beats_baselines: bool
    measured_on: MeasuredOn


class CodecSize(TypedDict):
    folder: str
    codec: TrainedCodec
    warnings: list[str]


class RateDistortion(TypedDict):
    """The codecs of several sizes that one command trained."""

    sizes: list[CodecSize]
    file: str
    picture: str | None


class EpochRow(TypedDict):
    """One finished epoch of a training run."""

    epoch: int
    loss: float
    validation_loss: float | None
    seconds: float


class TrainingFiles(TypedDict):
    checkpoint: str
    best: str
    history: str
    picture: str | None
    """None where matplotlib is missing."""


class TrainDocument(TypedDict):
    """What `train` returns, and stores as `history.json`."""

    format: int
    kind: Literal["train"]
    status: TrainingStatus
    arm: str
    device: str
    workload: dict[str, Any]
    """Its `name` and every setting."""
    data: DataDescription
    parameters: int
    epochs: int
    losses: list[float]
    """For the epochs that this call ran, like `validation_losses`. `history` has all epochs of the run."""
    validation_losses: list[float | None]
    best_epoch: int
    best_loss: float | None
    trivial_loss: float | None
    """The validation loss of the best prediction that ignores the input."""
    codec: TrainedCodec | None
    history: list[EpochRow]
    files: TrainingFiles
    chosen: dict[str, Any]
    """The settings that this call chose for the user."""
    warnings: list[str]
    continue_with: str | None
    """The command that goes on, if the loss was still falling fast."""
    rate_distortion: NotRequired[RateDistortion]
    """With several sizes of codebook. The other fields are then those of the last one that was trained."""


class EncodeDocument(CodecFigures):
    """What `encode` returns."""

    format: int
    kind: Literal["encode"]
    framework: str
    series: int
    frames: int
    notes: list[str]
    warnings: list[str]
    file: str
    """The indices as they are."""
    compressed_file: str
    compressed_bytes: int


class DecodeDocument(TypedDict):
    """What `decode` returns."""

    format: int
    kind: Literal["decode"]
    framework: str
    series: int
    frames: int
    columns: list[str]
    notes: list[str]
    file: str


class DoctorTrial(TypedDict):
    """What was timed without a cure and with it."""

    timed: str
    """Words such as `a step`."""
    before_s: float
    after_s: float


class DoctorFinding(TypedDict):
    """One problem that a check found."""

    check: str
    evidence: str
    place: str
    """The file and line of the user's code."""
    cure: str
    figures: dict[str, Any]
    effect: Literal["wrong", "slow"]
    cost_s: float | None
    """What a slow one adds to a start and 1,000 steps, if that was measured."""
    code: str | None
    """The cure as lines to paste."""
    trial: DoctorTrial | None


STEP_TIME = "step-time"
"""The name under which a doctor's subject lists that measurement among its checks."""


class StepTime(TypedDict):
    """Where the time of a training step goes."""

    input_s: float | None
    """The wait for a batch. It is None without a pipeline."""
    forward_s: float
    backward_s: float
    update_s: float
    start_s: float
    """What the first step takes beyond a later one."""
    method: str
    """On what it was measured."""


class DoctorSubject(TypedDict):
    """One model or pipeline that was examined."""

    factory: str
    framework: str
    type: str
    checked: list[str]
    skipped: dict[str, str]
    """The reason for each check that could not be made."""
    notes: list[str]
    unfinished: list[str]
    """Those of the skipped checks that ran out of time, or ended their worker."""
    step: StepTime | None


class DoctorDocument(TypedDict):
    """What `diagnose` returns."""

    format: int
    kind: Literal["doctor"]
    subjects: list[DoctorSubject]
    findings: list[DoctorFinding]


class ArmInfo(TypedDict):
    name: str
    role: Role
    default: bool
    summary: str
    available: bool
    reason: str | None
    """Why it is unavailable."""


class WorkloadInfo(TypedDict):
    summary: str
    settings: dict[str, Any]
    """The default of each setting."""
    arms: list[ArmInfo]


class InfoDocument(TypedDict):
    """What `info` returns."""

    format: int
    kind: Literal["info"]
    environment: Environment
    devices: dict[str, dict[str, str | None]]
    """By framework and device: why the device cannot be used, or None if it can."""
    workloads: dict[str, WorkloadInfo]


class DataDocument(StoreDescription):
    """What `twinbench data` prints. The optional keys come with `--window`."""

    format: int
    kind: Literal["data"]
    windows: NotRequired[int]
    short_series: NotRequired[list[str]]
    """The names of the series that are too short for a window."""


class ReportedComparison(TypedDict):
    title: str
    recommendation: str


class ReportDocument(TypedDict):
    """What `report` returns."""

    format: int
    kind: Literal["report"]
    steps: int | None
    comparisons: list[ReportedComparison]
    warning: str | None
    files: list[str]


class Ratio(TypedDict):
    """A ratio of two step times, with its 95% interval."""

    median: float
    low: float
    high: float


class ArmDiff(TypedDict):
    """One arm's step time in an old and a new result."""

    id: str
    old_s: float | None
    new_s: float | None
    ratio: Ratio | None
    """New over old."""
    reason: str | None
    """Why the arm failed in the new result."""
    status: ArmChange


class ComparisonDiff(TypedDict):
    """The differences between an old and a new result of one comparison."""

    title: str
    machine_differences: list[str]
    workload_differences: list[str]
    variable_differences: list[str]
    """Inherited variables that move a timing. Like the two lists above, any of these rules out a ratio."""
    busy: list[str]
    """The sides, `old` or `new`, that were measured while other programs used the cores. That rules one out too."""
    version_changes: list[str]
    switch_changes: list[str]
    """A framework's defaults that have changed, and other choices by the search."""
    notes: list[str]
    few_rounds: bool
    """Whether an arm ran too few rounds for its noise to be known."""
    arms: list[ArmDiff]


class DiffDocument(TypedDict):
    """What `diff` returns."""

    format: int
    kind: Literal["diff"]
    status: DiffStatus
    threshold: float
    comparisons: list[ComparisonDiff]
    unpaired: list[str]
    """A sentence for each comparison that only one side has."""


class CaseRow(TypedDict):
    """One case of a sweep."""

    label: str
    folder: str
    command: str
    kept: bool
    """Whether its result is from an earlier run of the sweep."""
    status: CaseStatus
    reason: str | None
    summary: str | None
    """Its tuned verdict in words, or None if it has no result."""
    note: str | None


class SweepDocument(TypedDict):
    """What `sweep` returns, and stores as `sweep.json`."""

    format: int
    kind: Literal["sweep"]
    suite: str
    folder: str
    cases: list[CaseRow]
    passed: bool
    interrupted: bool
