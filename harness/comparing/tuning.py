"""The stage of a comparison that searches for better switches, and adds a row for each framework that has some."""

import dataclasses
import math
from collections.abc import Callable, Sequence

from harness.measure.arm_run import ArmRun, import_frameworks
from harness.measure.search import search
from harness.measure.trials import Entrant, TrialRunner
from harness.progress import Progress
from harness.results.records import ArmResult, Result
from harness.results.statuses import Role
from harness.variables import unset_by_a_search
from harness.workers import awake

_SHARE_OF_THE_BUDGET = 1 / 3
_LONG_COMPILE_S = 3


def tune(
    runs: list[ArmRun], result: Result, check_parity: Callable[[Sequence[ArmRun]], None], progress: Progress
) -> None:
    """Search, and add each winner that passes parity to `runs` and to the result. It has not been timed yet."""
    eligible = [run for run in runs if run.row.role in (Role.STOCK, Role.TUNED) and run.row.same_work]
    for run in eligible:
        if run.running and not run.own_starts:  # the trials will fill its caches
            progress(f"First step: {run.arm.id}", None)
            run.start_cold()
    eligible = [run for run in eligible if run.running]
    if not eligible:
        return
    started = awake.now()
    budget = result.settings.get("budget") or math.inf
    trials = TrialRunner(eligible[0].job.settings.seed, progress, started + _SHARE_OF_THE_BUDGET * budget)
    result.tuning = trials.record
    winners = [_tuned_run(entrant) for entrant in search(eligible, trials)]
    result.tuning.seconds = awake.now() - started
    import_frameworks(winners)
    check_parity(winners)
    for run in winners:
        if run.running:
            runs.append(run)
            result.arms.append(run.row)
        else:
            result.tuning.rejected.append(run.row)


def _tuned_run(winner: Entrant) -> ArmRun:
    """Return a run of its own for the winner. It has a cold start like any other, unless that would take long."""
    run, setting = winner.run, winner.setting
    assert setting is not None
    launcher = dataclasses.replace(run.launcher, setting=setting)
    arm = dataclasses.replace(run.arm, id=f"{run.arm.id}+tuned", role=Role.TUNED)
    unset = unset_by_a_search(launcher.device)
    row = ArmResult(
        arm.id,
        arm.name,
        Role.TUNED,
        settings=run.row.settings,
        side=run.row.side,
        tuned_from=run.arm.id,
        switches=setting.values,
        script=setting.script(arm.framework, launcher.device, launcher.thread_count, unset),
    )
    if run.own_starts[0].start_up.first_step_s < _LONG_COMPILE_S:
        return ArmRun(arm, run.job, launcher, run.weights, run.other_cache("tuned"), row)
    row.notes.append(f"Its import, set-up and first step are those of {run.arm.id}, to save compiling it once more.")
    return ArmRun(arm, run.job, launcher, run.weights, winner.cache, row, own_starts=run.own_starts[:1])
