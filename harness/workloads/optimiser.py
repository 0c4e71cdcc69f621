"""An optimiser with its groups, clipping and schedule, described without a framework."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from harness.errors import InputError, listed
from harness.workloads.schedule import scheduled_rate
from harness.workloads.settings import TrainingSettings


class Algorithm(StrEnum):
    SGD = "SGD"
    ADAM = "Adam"
    RMSPROP = "RMSprop"
    ADAGRAD = "Adagrad"
    ADADELTA = "Adadelta"


_CONVENTIONS = {
    Algorithm.SGD: "Keras's SGD multiplies by the learning rate before the momentum, and torch's after it.",
    Algorithm.ADAM: "Keras's Adam adds epsilon before the bias correction, and torch's after it.",
    Algorithm.RMSPROP: "Keras's RMSprop has epsilon under the root and the rate in the momentum; torch's has neither.",
    Algorithm.ADAGRAD: "Keras's Adagrad has epsilon under the root, and torch's outside it.",
}


class Clip(StrEnum):
    """What of the gradients is limited."""

    GLOBAL_NORM = "their joint norm"
    NORM = "each variable's norm"
    VALUE = "each value"


@dataclass(frozen=True)
class Clipping:
    kind: Clip
    limit: float

    def __str__(self) -> str:
        return f"{self.kind} at {self.limit:g}"


@dataclass(frozen=True, eq=False)
class Group:
    """Weights that are updated alike. An algorithm ignores the fields that it does not have."""

    variables: tuple[tuple[str, ...], ...]
    """For each of the user's variables, the names of the weights that it holds."""
    rates: np.ndarray
    """The learning rate of each step. The last one stays."""
    momenta: np.ndarray
    """The same for the momentum, or Adam's first beta."""
    square_decay: float = 0.0
    """How slowly the mean square forgets: Adam's second beta, or rho, or alpha."""
    epsilon: float = 0.0
    weight_decay: float = 0.0
    decoupled: bool = False
    """Whether the decay shrinks the weights, as in AdamW. If not, it is added to the gradient."""
    dampening: float = 0.0
    nesterov: bool = False
    amsgrad: bool = False
    centered: bool = False
    initial_accumulator: float = 0.0
    rate_decay: float = 0.0
    """Adagrad's own decay of the learning rate."""

    @property
    def weights(self) -> list[str]:
        return [name for variable in self.variables for name in variable]


@dataclass(frozen=True, eq=False)
class Optimiser:
    algorithm: Algorithm
    groups: tuple[Group, ...]
    convention: str = "torch"
    """The framework whose formulas hold. The two put epsilon, and the learning rate, in different places."""
    clipping: Clipping | None = None
    schedule: str | None = None
    """The name of the user's schedule."""
    turns_at: int | None = None
    """The step after which torch's cosine rises again, where Keras's stays at its end."""
    speed_options: tuple[tuple[str, bool], ...] = ()
    """The user's choice of torch's `fused` or `foreach`."""

    @classmethod
    def adam(cls, settings: TrainingSettings, weights: Iterable[str]) -> "Optimiser":
        """Return the Adam that these settings describe."""
        schedule = None if settings.schedule == "constant" else f"a {settings.schedule} schedule"
        steps = np.arange(settings.schedule_steps + 1.0 if schedule else 1.0)
        rates, momenta = scheduled_rate(np, settings, steps), np.array([settings.beta1])
        group = Group(tuple((name,) for name in weights), rates, momenta, settings.beta2, settings.epsilon)
        clipping = Clipping(Clip.GLOBAL_NORM, settings.clip_norm) if settings.clip_norm else None
        return cls(Algorithm.ADAM, (group,), clipping=clipping, schedule=schedule)

    @property
    def peak_rate(self) -> float:
        return max(float(group.rates.max()) for group in self.groups)

    @property
    def scheduled_steps(self) -> int:
        return max(max(len(group.rates), len(group.momenta)) for group in self.groups)

    def groups_by_weight(self) -> dict[str, Group]:
        return {name: group for group in self.groups for name in group.weights}

    def with_peak_rate(self, rate: float) -> "Optimiser":
        """Return it with all its learning rates scaled alike."""
        scale = rate / self.peak_rate
        groups = tuple(dataclasses.replace(group, rates=scale * group.rates) for group in self.groups)
        return dataclasses.replace(self, groups=groups)

    def renamed(self, weights_in: Callable[[str], Iterable[str]]) -> "Optimiser":
        """Return it with each name replaced by those that `weights_in` gives, and without what is then empty."""
        groups = []
        for group in self.groups:
            variables = [tuple(new for name in variable for new in weights_in(name)) for variable in group.variables]
            if any(variables):
                groups.append(dataclasses.replace(group, variables=tuple(filter(None, variables))))
        return dataclasses.replace(self, groups=tuple(groups))

    def adjustments(self, frameworks: Collection[str]) -> list[str]:
        """Return what is done so that the arms of these frameworks follow it."""
        sentences = []
        is_across = len(frameworks) > 1
        if is_across and (difference := _CONVENTIONS.get(self.algorithm)):
            sentences.append(f"{difference} All arms follow {'Keras' if self.convention == 'tf' else 'torch'}.")
        if is_across and self.scheduled_steps > 1:
            sentences.append(f"The other framework reads the schedule from a table of {self.scheduled_steps:,} steps.")
        if "tf" in frameworks:
            sentences.append("Keras's sparse gradients are made dense, or it would square an embedding's rows apart.")
        if "torch" in frameworks and self.clipping and self.clipping.kind is not Clip.VALUE:
            sentences.append("For parity, torch sums the gradients' norm in float64, since its float32 sum drifts.")
        return sentences

    def __str__(self) -> str:
        is_adamw = self.algorithm is Algorithm.ADAM and any(g.decoupled and g.weight_decay for g in self.groups)
        parts = ["AdamW" if is_adamw else str(self.algorithm)]
        if self.schedule:
            parts.append(f"learning rate up to {self.peak_rate:.6g} by {self.schedule}")
        else:
            parts.append(f"learning rate {self.peak_rate:.6g}")
        if self.algorithm is not Algorithm.ADAM and (momentum := max(g.momenta[0] for g in self.groups)):
            parts.append(f"momentum {momentum:g}")
        if decay := max(group.weight_decay for group in self.groups):
            parts.append(f"weight decay {decay:g}")
        if len(self.groups) > 1:
            parts.append(f"{len(self.groups)} groups")
        if self.clipping:
            parts.append(f"gradients clipped in {self.clipping}")
        return ", ".join(parts)


def at_steps(values: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
    """Return a schedule's values at these steps, which count from 0."""
    return np.asarray(values[np.minimum(steps, len(values) - 1)])


def without_steady_end(values: Iterable[float]) -> np.ndarray:
    """Return a schedule up to the step from which it stays the same."""
    array = np.array(list(values), np.float64)
    changing = np.flatnonzero(array != array[-1])
    return array[: changing[-1] + 2] if changing.size else array[:1]


def no_counterpart(factory: object, found: Iterable[str]) -> InputError:
    return InputError(
        f"{factory} trains with what twinbench has no counterpart for: {listed(found)}. It follows SGD, Adam, AdamW, "
        "RMSprop, Adagrad and Adadelta, with groups, clipping, and any schedule that depends on the step alone. "
        "Take the rest out of the factory."
    )
