"""Short timings of arms under other switches, for the search to choose by."""

import dataclasses
import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.measure.arm_run import ArmRun, begin_imports
from harness.measure.round import Round, starts_by_compiling
from harness.progress import Progress
from harness.results.records import ArmResult, Trial, Tuning
from harness.workers import awake
from harness.workloads.switches import Choice, Setting


@dataclass(frozen=True)
class Entrant:
    """An arm under one setting."""

    run: ArmRun
    setting: Setting | None
    """None is the arm as it is, in the user's environment."""

    @property
    def choices(self) -> tuple[Choice, ...]:
        return self.setting.choices if self.setting else ()

    @property
    def values(self) -> dict[str, str]:
        return self.setting.values if self.setting else {}

    @property
    def cache(self) -> Path:
        """The compilers' cache of its trials: its arm's, unless a choice needs one of its own."""
        own = "-".join(choice.value for choice in self.choices if choice.own_cache)
        return self.run.other_cache(own) if own else self.run.cache

    def with_choice(self, choice: Choice) -> "Entrant":
        return Entrant(self.run, Setting(self.choices).with_choice(choice))

    def adds_only(self, choice: Choice, other: "Entrant") -> bool:
        """Return whether this entrant has the choices of the other, and besides them only this one."""
        return choice not in other.choices and other.with_choice(choice).values == self.values


@dataclass
class TrialRunner:
    """Times one heat after another, and keeps a record of every trial."""

    seed: int
    progress: Progress
    deadline: float = math.inf
    record: Tuning = field(default_factory=Tuning)
    _heats: "itertools.count[int]" = field(default_factory=itertools.count)
    _compiled: set[tuple[ArmRun, Choice]] = field(default_factory=set)

    def time(self, entrants: Sequence[Entrant], seconds: float) -> dict[Entrant, float]:
        """Return the step time of each entrant that runs. Raise `TimeoutError` at the deadline."""
        heat = next(self._heats)

        def progress(activity: str, share: float | None) -> None:
            self.progress(f"Searching for the best switches: heat {heat + 1} of 3, {len(entrants)} trials", share)

        progress("", heat / 3)
        if awake.now() >= self.deadline:
            raise TimeoutError
        runs = {entrant: _trial_run(entrant) for entrant in entrants}
        for entrant, run in runs.items():
            needed = {(entrant.run, choice) for choice in entrant.choices if choice.recompiles}
            run.compiles_anew = not needed <= self._compiled
            self._compiled |= needed
        begin_imports(list(runs.values()))
        Round(heat, 3, seconds, self.deadline, random.Random(self.seed), progress).run(list(runs.values()))
        times = {entrant: run.row.samples[0].step_s for entrant, run in runs.items() if run.row.samples}
        for entrant, run in runs.items():
            switches = None if entrant.setting is None else entrant.values
            self.record.trials.append(Trial(heat, run.arm.id, switches, times.get(entrant), run.row.reason))
        return times


def _trial_run(entrant: Entrant) -> ArmRun:
    """Return a copy of the arm's run whose samples go nowhere. The arm has had its cold start, and this needs none."""
    run = entrant.run
    start_up = run.own_starts[0].start_up
    return dataclasses.replace(
        run,
        launcher=dataclasses.replace(run.launcher, setting=entrant.setting),
        cache=entrant.cache,
        row=ArmResult(run.arm.id, run.arm.name, run.row.role),
        own_starts=list(run.own_starts),
        warm_first_steps=[],
        may_share_start=starts_by_compiling(start_up.first_step_s, start_up.later_step_s),
    )
