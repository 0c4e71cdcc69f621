"""Cases: test inputs with the outputs that the source gives for them, and the guards that may keep some out."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from harness.data.scaling import Scaling
from harness.graph.guards import Guard
from harness.numerics import largest_value
from harness.workloads.signatures import Tensors

EXAMPLE = "the example"
REPEATED = "the example again"


class Difficulty(Enum):
    ORDINARY = auto()
    """Like the example."""
    HARD = auto()
    """Unlike the example, but such as real data holds: zeros, padding, ties, other lengths."""
    LARGE = auto()
    NOT_FINITE = auto()
    EXTREME = auto()
    """So large or small that float32 overflows on the way, which no two implementations do alike."""


@dataclass(frozen=True)
class Case:
    inputs: Tensors
    outputs: Tensors
    changed: tuple[str, ...] = ()
    """The axes whose size is not the example's."""
    is_users: bool = False
    """Whether its inputs are the user's data."""
    left_out: np.ndarray | None = None
    """A mask, over the leading axes of each output, of what is not judged."""
    difficulty: Difficulty = Difficulty.ORDINARY
    rounding: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By output: how far rounding alone moves each value. It is measured only when it matters."""

    @property
    def is_hard(self) -> bool:
        return self.difficulty is not Difficulty.ORDINARY


@dataclass(frozen=True)
class CaseSet:
    cases: dict[str, Case]
    """By title, in the order in which they are run. `EXAMPLE` is the first."""
    tolerance: float
    scaling: Mapping[str, Scaling] = field(default_factory=dict)
    """Outputs that have one are judged in standardised units, so that a large channel cannot hide the others."""
    guards: Sequence[Guard] = ()
    """Those inside the files."""
    possible_guards: Sequence[Guard] = ()
    """Those that go into the files if a case that they refuse fails."""
    refusable: Collection[Difficulty] = ()
    """The kinds of case on which a file may raise an error although none of `guards` refuses it."""
    has_loop: bool = False
    """Whether the source has a loop of its own, which may amplify rounding from step to step on ordinary inputs too."""

    @property
    def example(self) -> Case:
        return self.cases[EXAMPLE]

    def with_cases(self, cases: dict[str, Case]) -> "CaseSet":
        """Return the set with these cases instead. The repeated example stays the last."""
        last = {title: case for title, case in cases.items() if title == REPEATED}
        others = {title: case for title, case in cases.items() if title != REPEATED}
        return dataclasses.replace(self, cases=others | last)

    def within(self, free: Collection[str]) -> "CaseSet":
        """Return the cases that a file with these free axes must take."""
        return self.with_cases({title: case for title, case in self.cases.items() if set(case.changed) <= set(free)})

    def for_a_file_without_guards(self, optional_axes: Collection[str] = ()) -> "CaseSet":
        """Return the cases for a file into which we cannot put guards.

        It may refuse hard cases in ways of its own, and other sizes of the optional axes count as hard.
        """
        kept = {}
        for title, case in self.cases.items():
            if case.difficulty is not Difficulty.EXTREME:
                is_optional = any(axis in optional_axes for axis in case.changed)
                kept[title] = dataclasses.replace(case, difficulty=Difficulty.HARD) if is_optional else case
        refusable = set(Difficulty) - {Difficulty.ORDINARY}
        return dataclasses.replace(self, cases=kept, guards=(), possible_guards=(), refusable=refusable)

    def with_guards(self, added: Iterable[Guard]) -> "CaseSet":
        guards = list(dict.fromkeys([*self.guards, *added]))
        possible = [guard for guard in self.possible_guards if guard not in guards]
        return dataclasses.replace(self, guards=guards, possible_guards=possible)

    def measures_rounding(self, case: Case) -> bool:
        """Return whether a failure calls for it: to excuse a hard case, or to explain an ordinary one."""
        return case.is_hard or self.has_loop

    def may_refuse(self, case: Case) -> bool:
        """Return whether a file may raise an error on the case."""
        return case.difficulty in self.refusable or any(guard.refuses(case.inputs) for guard in self.guards)

    def guards_against(self, failed: Collection[str]) -> list[Guard]:
        """Return possible guards that refuse all these cases and few others, or none if some case has no such guard."""
        chosen: list[Guard] = []
        passed = [case for title, case in self.cases.items() if title not in failed]
        for title in failed:
            if title not in self.cases:  # a stream has one of its own
                return []
            inputs = self.cases[title].inputs
            if any(guard.refuses(inputs) for guard in chosen):
                continue
            fitting = [guard for guard in self.possible_guards if guard.refuses(inputs)]
            if not fitting:
                return []
            chosen.append(min(fitting, key=lambda guard: sum(guard.refuses(case.inputs) for case in passed)))
        return chosen

    def scale(self, name: str) -> float:
        """Return an output's largest value in an ordinary case. Each has its own, so that none can hide the rest."""
        ordinary = [case for case in self.cases.values() if not case.is_hard]
        return max(largest_value(self.standardised(name, case.outputs[name])) for case in ordinary) or 1.0

    def standardised(self, name: str, values: np.ndarray) -> np.ndarray:
        return self.scaling[name].apply(values.astype(np.float64)) if name in self.scaling else values


def standardised_pair(found: np.ndarray, expected: np.ndarray, scaling: Scaling) -> tuple[np.ndarray, np.ndarray]:
    """Return both in standardised units, less the raw float32's last two bits, which a large offset makes coarse."""
    rounding = 2 * np.spacing(np.abs(expected))
    nearer = found + np.clip(expected - found.astype(np.float64), -rounding, rounding)
    return scaling.apply(nearer), scaling.apply(expected.astype(np.float64))
