"""Where the optimisers of two jobs, A and B, differ: by their frameworks' doing, or by the user's."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from harness.errors import listed
from harness.numerics import PARITY_TOLERANCES
from harness.workloads.optimiser import Algorithm, Group, Optimiser, at_steps


class _Setting(NamedTuple):
    words: str
    in_torch: str
    in_keras: str


_SETTINGS = {
    "weight_decay": _Setting("weight decay", "weight_decay", "weight_decay"),
    "epsilon": _Setting("epsilon", "eps", "epsilon"),
    "square_decay": _Setting("decay of the mean square", "betas[1], alpha or rho", "beta_2 or rho"),
    "dampening": _Setting("dampening", "dampening", ""),
    "nesterov": _Setting("Nesterov momentum", "nesterov", "nesterov"),
    "amsgrad": _Setting("AMSGrad", "amsgrad", "amsgrad"),
    "centered": _Setting("centring", "centered", "centered"),
    "initial_accumulator": _Setting("first accumulator", "initial_accumulator_value", "initial_accumulator_value"),
    "rate_decay": _Setting("Adagrad's rate decay", "lr_decay", ""),
}
# The defaults that differ, as (Keras's, torch's). A learning rate or weight decay is the user's to choose.
_DEFAULTS = {
    (Algorithm.ADAM, "epsilon"): (1e-7, 1e-8),
    (Algorithm.RMSPROP, "epsilon"): (1e-7, 1e-8),
    (Algorithm.RMSPROP, "square_decay"): (0.9, 0.99),
    (Algorithm.ADAGRAD, "epsilon"): (1e-7, 1e-10),
    (Algorithm.ADAGRAD, "initial_accumulator"): (0.1, 0.0),
    (Algorithm.ADADELTA, "epsilon"): (1e-7, 1e-6),
    (Algorithm.ADADELTA, "square_decay"): (0.95, 0.9),
}


@dataclass
class OptimiserDifferences:
    """Both optimisers must be in the names that the two jobs share."""

    first: Optimiser
    second: Optimiser
    aligned: list[str] = field(default_factory=list)
    """What B is given of A's, since the frameworks are the cause."""
    differences: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        first, second = self.first, self.second
        if first.algorithm is not second.algorithm:
            self.differences.append(
                f"The optimiser is {first.algorithm} against {second.algorithm}. Give both the same."
            )
            return
        if first.clipping != second.clipping:
            self.differences.append(
                f"The clipping of gradients is {first.clipping or 'none'} against {second.clipping or 'none'}. "
                "Keras's global_clipnorm is 'clip_norm' in a torch factory's dict, and clipvalue is 'clip_value'."
            )
        own_groups = second.groups_by_weight()
        pairs: dict[tuple[Group, Group], list[str]] = {}
        for name, group in first.groups_by_weight().items():
            if name in own_groups:
                pairs.setdefault((group, own_groups[name]), []).append(name)
        for groups, names in pairs.items():
            self._compare(*groups, f" of {listed(names, 3)}" if len(pairs) > 1 else "")
        self.aligned[:] = dict.fromkeys(self.aligned)

    @property
    def _is_across(self) -> bool:
        return self.first.convention != self.second.convention

    def _compare(self, first: Group, second: Group, whose: str) -> None:
        self._compare_schedules(f"learning rate{whose}", first.rates, second.rates)
        momentum = "first beta" if self.first.algorithm is Algorithm.ADAM else "momentum"
        self._compare_schedules(f"{momentum}{whose}", first.momenta, second.momenta)
        for name, setting in _SETTINGS.items():
            values = getattr(first, name), getattr(second, name)
            if math.isclose(*values, rel_tol=1e-6):
                continue
            found = f"The {setting.words}{whose} is {_text(values[0])} against {_text(values[1])}"
            by_framework = values if self.first.convention == "tf" else values[::-1]
            if self._is_across and by_framework == _DEFAULTS.get((self.first.algorithm, name)):
                self.aligned.append(f"{found}, each its framework's default, so B gets A's.")
            elif argument := setting.in_keras if self.second.convention == "tf" else setting.in_torch:
                self.differences.append(f"{found}. Set {argument} to {_text(values[0])} in B.")
            else:
                self.differences.append(f"{found}. Keras has none, so leave it out of A.")
        if first.weight_decay and second.weight_decay and first.decoupled != second.decoupled:
            self._compare_kinds_of_decay(first)

    def _compare_kinds_of_decay(self, first: Group) -> None:
        shrinking, adding = "AB" if first.decoupled else "BA"
        found = f"The weight decay shrinks the weights in {shrinking}, and is added to the gradient in {adding}"
        if self.first.algorithm is Algorithm.ADAM:
            self.differences.append(f"{found}. Use AdamW in {adding}.")
        else:
            self.aligned.append(f"{found}, as in every {self.first.algorithm} of their frameworks, so B follows A.")

    def _compare_schedules(self, what: str, first: np.ndarray, second: np.ndarray) -> None:
        steps = np.arange(max(len(first), len(second)))
        values = at_steps(first, steps), at_steps(second, steps)
        gaps = np.abs(values[0] - values[1])
        wrong = np.flatnonzero(gaps > PARITY_TOLERANCES["float32"] * np.max(values))
        if not wrong.size:
            return
        turn = self.first.turns_at or self.second.turns_at
        if self._is_across and turn and wrong[0] > turn and len(second if self.first.turns_at else first) <= turn + 1:
            self.aligned.append(f"After step {turn:,}, torch's cosine rises again and Keras's stays, so B follows A.")
        elif len(steps) == 1:
            self.differences.append(f"The {what} is {first[0]:g} against {second[0]:g}. Set it to {first[0]:g} in B.")
        else:
            worst = int(gaps.argmax())
            names = " against ".join(each.schedule or "no schedule" for each in (self.first, self.second))
            self.differences.append(
                f"The {what} differs from step {wrong[0]:,} on ({names}): at step {worst:,} it is "
                f"{values[0][worst]:.4g} against {values[1][worst]:.4g}. Give both one schedule, in batches."
            )


def _text(value: Any) -> str:
    return str(value) if isinstance(value, bool) else f"{value:g}"
