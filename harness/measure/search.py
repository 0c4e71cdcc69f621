"""The search for each framework's best switches.

It has three heats. The trials of one heat take turns like the arms of a round, and so can be compared.

1. Every arm as it is, and with each switch that affects only its mode.
2. Each framework's leader with each switch that affects the whole process.
3. The best so far, against all that helped taken together, and against the best arm as it is.

Both frameworks get the same number of trials, of the same length. A trial only chooses: none is a sample of a row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.measure.arm_run import ArmRun
from harness.measure.trials import Entrant, TrialRunner
from harness.variables import unset_by_a_search
from harness.workloads.switches import Choice, Setting, offered_choices

TRIAL_S = 0.4
FINAL_TRIAL_S = 1.0
# A setting that gains less than this in the last heat is not worth a row.
LEAST_GAIN = 1.03


def search(runs: Sequence[ArmRun], trials: TrialRunner) -> list[Entrant]:
    """Return the arm and the setting of each framework for which one beats all of its arms as they are.

    If time runs out, the heats that have finished decide.
    """
    contenders = dict.fromkeys(run.arm.contender for run in runs)
    sides = [_Side([run for run in runs if run.arm.contender == contender]) for contender in contenders]
    try:
        _run_heat(trials, {side: side.first_heat() for side in sides}, TRIAL_S)
        sides = [side for side in sides if side.heats[0]]
        total = max((side.trial_count + 1 + len(side.process_choices) for side in sides), default=0)
        _run_heat(trials, {side: side.second_heat(total - side.trial_count) for side in sides}, TRIAL_S)
        _run_heat(trials, {side: side.last_heat() for side in sides}, FINAL_TRIAL_S)
    except TimeoutError:
        trials.record.out_of_time = True
    return [winner for side in sides if (winner := side.winner())]


def _run_heat(trials: TrialRunner, entrants: dict["_Side", list[Entrant]], seconds: float) -> None:
    times = trials.time([entrant for own in entrants.values() for entrant in own], seconds)
    for side, own in entrants.items():
        side.trial_count += len(own)
        side.heats.append({entrant: times[entrant] for entrant in own if entrant in times})


@dataclass(eq=False)
class _Side:
    """One framework's part of the search."""

    runs: list[ArmRun]
    heats: list[dict[Entrant, float]] = field(default_factory=list)
    """For each finished heat, the step time of each entrant that ran."""
    trial_count: int = 0

    def first_heat(self) -> list[Entrant]:
        entrants = []
        for run in self.runs:
            entrants.append(Entrant(run, None))
            inherits = bool(unset_by_a_search(run.launcher.device))
            choices = [choice for choice in self._choices if run.arm.mode in choice.modes]
            if inherits:
                entrants.append(Entrant(run, Setting()))
            else:
                choices = [choice for choice in choices if not _is_in_force(choice, run)]
            entrants += [Entrant(run, Setting((choice,))) for choice in choices]
        return entrants

    def second_heat(self, count: int) -> list[Entrant]:
        """Return so many entrants. What the leader's switches leave over goes to the next best of the first heat."""
        first = self.heats[0]
        ranked = sorted(first, key=first.__getitem__)
        entrants = [ranked[0]]
        # The best entrant of each arm comes first, so that another arm gets its chance before the same one again.
        best_of_each_arm = {entrant.run: entrant for entrant in reversed(ranked)}
        for start in sorted(ranked, key=lambda entrant: entrant is not best_of_each_arm[entrant.run]):
            entrants += [start.with_choice(choice) for choice in self.process_choices]
        return _first_different(entrants, count)

    def last_heat(self) -> list[Entrant]:
        scores = self._scores()
        ranked = sorted(scores, key=scores.__getitem__)
        as_it_is = [entrant for entrant in ranked if entrant.setting is None][:1]
        searched = [entrant for entrant in ranked if entrant.setting is not None]
        combined = [self._combined(searched[0], scores)] if searched else []
        return _first_different([*as_it_is, *combined, *searched], 3)

    def winner(self) -> Entrant | None:
        scores = self.heats[2] if len(self.heats) == 3 else self._scores()
        best = min(scores, key=scores.__getitem__, default=None)
        as_it_is = min((score for entrant, score in scores.items() if entrant.setting is None), default=math.inf)
        return best if best and as_it_is >= LEAST_GAIN * scores[best] else None

    @property
    def process_choices(self) -> list[Choice]:
        return [choice for choice in self._choices if not choice.modes]

    @property
    def _choices(self) -> list[Choice]:
        run = self.runs[0]
        offered = offered_choices(run.arm.framework, run.launcher.device, run.launcher.thread_count)
        return [choice for choice in offered if run.job.trains or not choice.optimiser]

    def _scores(self) -> dict[Entrant, float]:
        """Return the step times of the first two heats on one scale, through the leader that ran in both."""
        scores = dict(self.heats[0]) if self.heats else {}
        for second in self.heats[1:2]:
            if leader := next((entrant for entrant in second if entrant in scores), None):
                scale = scores[leader] / second[leader]
                scores |= {entrant: scale * step_s for entrant, step_s in second.items()}
        return scores

    def _combined(self, best: Entrant, scores: dict[Entrant, float]) -> Entrant:
        """Return `best` with each further choice that made its arm faster."""
        own = {entrant: score for entrant, score in scores.items() if entrant.run is best.run}
        combined = best
        for entrant in sorted(own, key=own.__getitem__):
            for choice in entrant.choices:
                without = [score for other, score in own.items() if entrant.adds_only(choice, other)]
                has_helped = bool(without) and own[entrant] < min(without)
                if has_helped and choice.switch not in combined.values:
                    combined = combined.with_choice(choice)
        return combined


def _is_in_force(choice: Choice, run: ArmRun) -> bool:
    """Return whether the framework has made this choice by itself. TensorFlow decides on oneDNN by the processor."""
    info = run.framework_info
    return choice.switch == "onednn" and info is not None and info.onednn == (choice.value == "on")


def _first_different(entrants: list[Entrant], count: int) -> list[Entrant]:
    """Return the first so many different entrants."""
    return list(dict.fromkeys(entrants))[:count]
