"""The records of `result.json`. Times are seconds, sizes are bytes, and None means not measured."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

FORMAT = 1


@dataclass(frozen=True)
class Interval:
    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Sample:
    """One process."""

    round: int
    import_s: float
    setup_s: float
    first_step_s: float
    warm_up_steps: int
    turn_step_s: list[float]
    step_s: float
    """The median of the turns, each corrected for how fast the machine was just then."""
    input_wait_share: float | None
    recompilations: int
    peak_host_bytes: int
    peak_device_bytes: int | None


@dataclass
class ArmParity:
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
    """One run from a cold start. The loss is looked at after each epoch."""

    reached: bool = False
    seconds: float | None = None
    epochs: int = 0
    steps: int = 0
    validation_losses: list[float] = field(default_factory=list)
    reason: str | None = None


@dataclass
class ArmResult:
    id: str
    name: str
    role: str
    settings: dict[str, Any] = field(default_factory=dict)
    """What this arm changes for itself."""
    same_work: bool = True
    """False if those changes alter the work of a step, which keeps the arm out of the verdicts."""
    status: str = "interrupted"
    reason: str | None = None
    device: str | None = None
    device_name: str | None = None
    parameters: int | None = None
    parity: ArmParity | None = None
    import_s: float | None = None
    setup_s: float | None = None
    first_step_s: float | None = None
    warm_first_step_s: float | None = None
    """In a later process, which finds the compilers' caches filled."""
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

    @property
    def framework(self) -> str:
        return self.name.partition(":")[0]

    @property
    def startup_s(self) -> float | None:
        """From the start of a process with empty caches to the end of its first step."""
        if self.import_s is None or self.setup_s is None or self.first_step_s is None:
            return None
        return self.import_s + self.setup_s + self.first_step_s


@dataclass
class Parity:
    passed: bool = False
    tolerance: float = 0.0
    errors: dict[str, float] = field(default_factory=dict)
    checked: list[str] = field(default_factory=list)
    adjustments: list[str] = field(default_factory=list)


@dataclass
class Verdict:
    status: str
    faster: str | None = None
    slower: str | None = None
    ratio: Interval | None = None
    confidence: float | None = None
    break_even_steps: int | None = None
    samples: int = 0
    one_framework: bool = False
    summary: str = ""


@dataclass
class Result:
    workload: dict[str, Any]
    data: dict[str, Any]
    settings: dict[str, Any]
    arms: list[ArmResult]
    folder: str
    environment: dict[str, Any] = field(default_factory=dict)
    parity: Parity = field(default_factory=Parity)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    measuring_s: float | None = None
    interrupted: bool = False
    command: str | None = None
    """The command line that runs this comparison again."""

    @property
    def succeeded(self) -> bool:
        """Something was measured, and no arm failed parity."""
        return self.parity.passed and any(arm.status == "ok" for arm in self.arms)

    def to_dict(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        del fields["folder"]
        return {"format": FORMAT, "kind": "compare", **fields}
