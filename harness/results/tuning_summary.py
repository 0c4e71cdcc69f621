"""What the search for better switches found, in words."""

from typing import NamedTuple

from harness.frameworks import FRAMEWORKS
from harness.results.phrases import counted, duration, significant
from harness.results.records import ArmResult, Result, Trial
from harness.results.statistics import interval, paired_ratios


class Finding(NamedTuple):
    sentence: str
    script: list[str]
    """The lines to paste, if the sentence introduces any."""


def tuning_findings(result: Result) -> list[Finding]:
    """Return what the search did, and then a finding for each framework. Without a search there are none."""
    tuning = result.tuning
    if tuning is None:
        return []
    contenders = {arm.id: arm.contender for arm in result.arms}
    trials: dict[str, list[Trial]] = {contender: [] for contender in (*FRAMEWORKS, *contenders.values())}
    for trial in tuning.trials:
        trials.setdefault(contenders.get(trial.arm, trial.arm.partition(":")[0]), []).append(trial)
    findings = [_finding(result, name, own) for name, own in trials.items() if own]
    if tuning.out_of_time:
        extent = "was cut short" if tuning.trials else "found nothing"
        findings.append(
            Finding(f"The search {extent}, as it gets a third of --budget. Raise that for a whole one.", [])
        )
    return findings


def switches_text(arm: ArmResult) -> str:
    """Return the switches of a row that the search has added, such as "onednn=off, intra_op_threads=1"."""
    return ", ".join(f"{name}={value}" for name, value in arm.switches.items()) or "the framework's defaults"


def _finding(result: Result, contender: str, trials: list[Trial]) -> Finding:
    assert result.tuning is not None
    opening = f"{FRAMEWORKS.get(contender, contender)}, after {counted(len(trials), 'trial')}:"
    for arm in result.tuning.rejected:
        if arm.contender == contender:
            return Finding(
                f"{opening} {arm.tuned_from} with {switches_text(arm)} won, but is not used. {arm.reason}", []
            )
    tuned = next((arm for arm in result.arms if arm.tuned_from and arm.contender == contender), None)
    if tuned is None:
        return Finding(f"{opening} no setting beat its best arm as it is.", [])
    sentence = f"{opening} {tuned.id} is {tuned.tuned_from} with {switches_text(tuned)}."
    if not tuned.measured:
        return Finding(sentence, [])
    return Finding(f"{sentence} {_gain(result, tuned)} To run that way, start your script with:", tuned.script)


def _gain(result: Result, tuned: ArmResult) -> str:
    plain = next((arm for arm in result.arms if arm.id == tuned.tuned_from and arm.measured), None)
    ratios = paired_ratios(plain, tuned) if plain else []
    if len(ratios) < 2 or result.was_busy:
        return f"Its step took {duration(tuned.step_s.median if tuned.step_s else None)}, which proves no gain."
    gain = interval(ratios)
    spread = f"{significant(gain.low)} to {significant(gain.high)}"
    if gain.low <= 1:
        return f"The rounds did not confirm a gain (ratio {significant(gain.median)}, {spread})."
    return f"That makes it {significant(gain.median)} times as fast ({spread})."
