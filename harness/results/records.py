"""The records of a comparison, as `result.json` stores them.

Times are seconds, sizes are bytes, and None means not measured.
"""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, cast

from harness.data.descriptions import DataDescription
from harness.results.descriptions import ComparisonSettings, Environment
from harness.results.statuses import ArmStatus, Role, VerdictStatus

FORMAT = 1


@dataclass(frozen=True)
class Interval:
    """An estimate of a time or a ratio, and the range in which the true value probably lies."""

    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Sample:
    """What one process of an arm measured in one round."""

    round: int
    import_s: float
    setup_s: float
    first_step_s: float
    warm_up_steps: int
    turn_step_s: list[float]
    """The step time in each turn. The arms of a round take turns, so that they share the machine's state."""
    step_s: float
    """The median of the turns, each corrected for how fast the machine was just then."""
    input_wait_share: float | None
    recompilations: int
    peak_host_bytes: int
    peak_device_bytes: int | None
    forked: bool = False
    """True if the process was forked from one that had already imported its framework."""
    other_cores: float | None = None
    """How many of the arm's cores other programs kept busy during the turns, on average."""
    busy: bool = False
    """True if that was enough to decide a verdict."""
    latency_s: float | None = None
    """For inference: the median of the single calls."""
    tail_latency_s: float | None = None
    """Their 99th percentile."""


@dataclass
class ArmParity:
    """How closely one arm agrees with the reference. If it failed, `stage`, `tensor` and `message` say where."""

    passed: bool
    errors: dict[str, float] = field(default_factory=dict)
    """The largest error of each stage, as a share of its tensor's largest value."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many elements of each stage were not judged, because rounding decides them."""
    stage: str | None = None
    tensor: str | None = None
    message: str | None = None
    ill_conditioned: str | None = None


@dataclass
class TimeToTarget:
    """How long an arm took from a cold start to a target loss. The loss is looked at after each epoch."""

    reached: bool = False
    seconds: float | None = None
    epochs: int = 0
    steps: int = 0
    validation_losses: list[float] = field(default_factory=list)
    reason: str | None = None


@dataclass
class LayerShare:
    """One layer's forward and backward passes, as shares of a step."""

    name: str
    forward: float
    backward: float


@dataclass
class Breakdown:
    """Where an arm's step spends its time. All figures but the last are shares of a step, and they add up to 1."""

    layers: list[LayerShare]
    """In the order of their first calls. The loss, and ops that belong to no layer, have entries too."""
    input_wait: float
    optimiser: float
    unexplained: float
    traced_step_s: float
    """How long a step took while it was being watched."""


@dataclass
class ArmResult:
    """Everything that a comparison found out about one arm."""

    id: str
    """The arm as the user wrote it, made unique: `torch:eager@batch_size=8` or `torch:eager#2`."""
    name: str
    """Its `framework:mode`."""
    role: Role
    settings: dict[str, Any] = field(default_factory=dict)
    """The settings that this arm changes for itself."""
    same_work: bool = True
    """False if those changes alter the work of a step, which keeps the arm out of the verdicts."""
    status: ArmStatus = ArmStatus.INTERRUPTED
    reason: str | None = None
    device: str | None = None
    device_name: str | None = None
    parameters: int | None = None
    parity: ArmParity | None = None
    import_s: float | None = None
    setup_s: float | None = None
    first_step_s: float | None = None
    warm_first_step_s: float | None = None
    """The first step of a later process, which finds the compilers' caches filled."""
    step_s: Interval | None = None
    examples_per_s: float | None = None
    flops_per_s: float | None = None
    compiler_flags: dict[str, Any] = field(default_factory=dict)
    profile: str | None = None
    """The folder of its trace, beside the result."""
    input_wait_share: float | None = None
    peak_host_bytes: int | None = None
    peak_device_bytes: int | None = None
    time_to_target: TimeToTarget | None = None
    notes: list[str] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    tuned_from: str | None = None
    """In a row that the search has added: the id of the arm that it runs under other switches."""
    switches: dict[str, str] = field(default_factory=dict)
    """Those switches, with their values."""
    script: list[str] = field(default_factory=list)
    """The lines that set them in a user's own script."""
    breakdown: Breakdown | None = None
    compilations: int | None = None
    """How often one process traced or compiled its step."""
    side: str | None = None
    """`A` or `B`, if two factories are compared."""
    latency_s: Interval | None = None
    """For inference, as are the next three: the median time of a single call. `step_s` is the mean."""
    tail_latency_s: Interval | None = None
    file_bytes: int | None = None
    error: float | None = None
    """How far its outputs are from the source's, as a share of their largest value."""

    @property
    def contender(self) -> str:
        """What it competes for: its side, or else its framework."""
        return self.side or self.framework

    @property
    def framework(self) -> str:
        return self.name.partition(":")[0]

    @property
    def measured(self) -> bool:
        """Whether the arm has a step time, and did not fail in a later round."""
        return self.step_s is not None and self.status in (ArmStatus.OK, ArmStatus.INTERRUPTED)

    @property
    def startup_s(self) -> float | None:
        """The time from the start of a process with empty caches to the end of its first step."""
        if self.import_s is None or self.setup_s is None or self.first_step_s is None:
            return None
        return self.import_s + self.setup_s + self.first_step_s


@dataclass
class Parity:
    """Whether all arms that were checked compute the same thing."""

    passed: bool = False
    tolerance: float = 0.0
    errors: dict[str, float] = field(default_factory=dict)
    """The largest error of each stage, over all arms."""
    checked: list[str] = field(default_factory=list)
    adjustments: list[str] = field(default_factory=list)
    """Sentences that say what was done to make the frameworks comparable."""
    differences: list[str] = field(default_factory=list)
    """Where two factories differ by the user's doing: each with both values, A's first, and its cure."""
    crashed: list[str] = field(default_factory=list)
    """The frameworks or sides all of whose arms failed, so that there is nothing to hold the others against."""


@dataclass
class Verdict:
    """Which of two arms is faster, and by how much."""

    status: VerdictStatus
    faster: str | None = None
    slower: str | None = None
    ratio: Interval | None = None
    """The slower arm's step time over the faster one's."""
    confidence: float | None = None
    break_even_steps: int | None = None
    samples: int = 0
    one_framework: bool = False
    summary: str = ""
    other_cores: float | None = None
    """Set only if the machine was too busy for a verdict: the most cores that other programs used in a round."""


@dataclass(frozen=True)
class Trial:
    """One short timing of an arm, by which the search chose. Only trials of one heat can be compared."""

    heat: int
    arm: str
    switches: dict[str, str] | None
    """None for the arm as it is, in the user's environment."""
    step_s: float | None
    reason: str | None = None
    """Why it has no time."""


@dataclass
class Tuning:
    """The search for each framework's best switches."""

    trials: list[Trial] = field(default_factory=list)
    seconds: float = 0.0
    out_of_time: bool = False
    rejected: list[ArmResult] = field(default_factory=list)
    """The settings that won their trials, but then failed parity or could not start."""


@dataclass
class Result:
    """A whole comparison: what was run and where, each arm's figures, and the verdicts."""

    workload: dict[str, Any]
    """Its `name` and every setting."""
    data: DataDescription
    settings: ComparisonSettings
    arms: list[ArmResult]
    folder: str
    environment: Environment = field(default_factory=lambda: cast(Environment, {}))
    """Empty until the comparison ends, since the workers report their frameworks."""
    parity: Parity = field(default_factory=Parity)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    measuring_s: float | None = None
    interrupted: bool = False
    command: str | None = None
    """The command line that runs this comparison again."""
    tuning: Tuning | None = None
    """None if no search was run."""
    inference: bool = False
    """Whether a step answers an input, and trains nothing."""
    same_work: bool = True
    """False if two factories differ, and were timed all the same."""
    caveat: str | None = None
    """What each verdict adds about the twins. The earliest results do not store it."""

    @property
    def step_word(self) -> str:
        return "call" if self.inference else "step"

    @property
    def deciding_verdict(self) -> Verdict:
        """The verdict that the advice follows."""
        return self.verdicts.get("float32") or self.verdicts["tuned"]

    @property
    def was_busy(self) -> bool:
        """Whether other programs used the cores so much that its times cannot be trusted."""
        return any(sample.busy for arm in self.arms for sample in arm.samples)

    @property
    def succeeded(self) -> bool:
        """Whether something was measured, and no arm failed parity unless that was allowed."""
        is_accepted = self.parity.passed or not (self.same_work or self.parity.crashed)
        return is_accepted and any(arm.status == ArmStatus.OK for arm in self.arms)

    @property
    def is_user_model(self) -> bool:
        """Whether the user's own model was compared, and not a built-in workload."""
        return "factory" in self.workload

    @property
    def is_of_pipelines(self) -> bool:
        """Whether two of the user's bare pipelines were compared."""
        return self.is_user_model and self.workload["name"] == "pipeline"

    @property
    def precision(self) -> str:
        """The precision that the arms computed in. The earliest results, all in float32, do not store it."""
        return self.settings.get("precision", "float32")

    @property
    def versions(self) -> dict[str, str]:
        """The version of each package that the frameworks reported."""
        versions: dict[str, str] = {}
        for framework in self.environment["frameworks"].values():
            versions |= framework["versions"]
        return versions

    @property
    def has_single_sample(self) -> bool:
        """Whether an arm ran in only one round, so that its `step_s` is the range seen and no confidence interval."""
        return any(len(arm.samples) == 1 for arm in self.arms)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `result.json` holds it."""
        fields = dataclasses.asdict(self)
        del fields["folder"]
        return {"format": FORMAT, "kind": "compare", **fields}

    def _repr_html_(self) -> str:
        # Workers import these records, and need not have Rich.
        from harness.results.views.compare import comparison_page

        return comparison_page(self).html()
