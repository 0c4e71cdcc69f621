"""The statuses and roles that results hold. Each member equals its string, and is written to JSON as that string."""

from enum import StrEnum


class Role(StrEnum):
    """How an arm is written, which decides the verdicts that it takes part in."""

    STOCK = "stock"
    """Written the way that its framework documents."""
    TUNED = "tuned"
    """Restructured, compiled or run under better switches, with only its framework's own ops and compiler."""
    CEILING = "ceiling"
    """A kernel of ours, which shows what the hardware can do. It takes part in no verdict."""
    PORTED = "ported"
    """A ported file in float32. It takes part only in the verdict on all float32 arms."""
    QUANTISED = "quantised"
    """A quantised file, whose outputs are meant to differ. It takes part in no verdict."""


class ArmStatus(StrEnum):
    """How an arm's part in a comparison ended."""

    OK = "ok"
    UNAVAILABLE = "unavailable"
    """The machine, the framework or the workload lacks something that the arm needs."""
    TIMEOUT = "timeout"
    FAILED = "failed"
    MISMATCH = "mismatch"
    """It failed parity, and so was not timed."""
    INTERRUPTED = "interrupted"


class VerdictStatus(StrEnum):
    """What a comparison says about its two best arms."""

    FASTER = "faster"
    NO_DIFFERENCE = "no_difference"
    INCONCLUSIVE = "inconclusive"
    """Too few rounds ran to prove a difference, or other programs used the cores."""
    PARITY_FAILED = "parity_failed"
    NOT_MEASURED = "not_measured"


class DiffStatus(StrEnum):
    """The outcome of a whole diff."""

    PASSED = "passed"
    REGRESSED = "regressed"
    NOT_COMPARABLE = "not_comparable"


class ArmChange(StrEnum):
    """What a diff found for one arm, from the old result to the new."""

    UNCHANGED = "unchanged"
    FASTER = "faster"
    SLOWER = "slower"
    WITHIN_NOISE = "within_noise"
    """Slower by more than the threshold, but not by more than the noise."""
    BROKEN = "broken"
    """It was timed in the old result, and failed in the new one."""
    ONLY_OLD = "only_old"
    ONLY_NEW = "only_new"
    NOT_COMPARABLE = "not_comparable"


REGRESSIONS = (ArmChange.SLOWER, ArmChange.BROKEN)


class CaseStatus(StrEnum):
    """Where one case of a sweep stands."""

    OK = "ok"
    FAILED = "failed"
    MISSING = "missing"
    """It has not run yet."""


class TrainingStatus(StrEnum):
    """How a training run ended."""

    FINISHED = "finished"
    STOPPED_EARLY = "stopped_early"
    DIVERGED = "diverged"
    """Its loss became NaN or infinite."""
    INTERRUPTED = "interrupted"
