"""A comparison as the terminal shows it."""

import math
from collections.abc import Callable
from typing import Any

from harness.machine import readable_bytes
from harness.results.records import ArmResult, Result
from harness.results.sentences import duration, significant, time_unit
from harness.results.terminal import print_table, say

_VERDICT_TITLES = {"stock": "Stock (written the documented way)", "tuned": "Tuned (each framework's best arm)"}


def print_comparison(result: Result, steps: int | None = None) -> None:
    workload, settings = result.workload, result.settings
    say(
        f"{workload['name']}: window {workload['window']:,}, batch {workload['batch_size']:,}, "
        f"on {settings['device']} with {settings['threads']} thread(s)",
        "bold",
    )
    print_data_summary(result.data)
    _print_parity(result)
    say()
    _print_arms(result)
    for arm in result.arms:
        if arm.reason:
            say(f"{arm.id}, {arm.status}: {arm.reason}", "yellow")
        notes = [arm.parity.ill_conditioned] if arm.parity and arm.parity.ill_conditioned else []
        notes += [] if arm.same_work else ["Its steps do other work than the others', so it decides no verdict."]
        for note in [*notes, *arm.notes]:
            say(f"{arm.id}: {note}")
    for name, verdict in result.verdicts.items():
        say()
        say(_VERDICT_TITLES[name], "bold")
        say(verdict.summary)
    if "target_loss" in settings:
        _print_races(result)


def _print_races(result: Result) -> None:
    races = [(arm.id, arm.time_to_target) for arm in result.arms if arm.time_to_target]
    races.sort(key=lambda race: race[1].seconds or math.inf)
    say()
    say(f"Time to a validation loss of {result.settings['target_loss']:g}, start-up included", "bold")
    rows = [
        [name, duration(race.seconds) if race.reached else "not reached", race.epochs, f"{race.steps:,}"]
        for name, race in races
    ]
    print_table(["arm", "wall time", "epochs", "steps"], rows)
    for name, race in races:
        if race.reason:
            say(f"{name}: {race.reason}", "yellow")
    if races and races[0][1].reached:
        say(f"{races[0][0]} got there first. Each arm ran once, so a small gap may be noise.")


def print_data_summary(data: dict[str, Any]) -> None:
    source = data["source"] if isinstance(data["source"], str) else ", ".join(data["source"])
    say(
        f"Data: {source}; {data['series']:,} series, {data['channels']:,} channel(s), "
        f"{data['train_examples']:,} training and {data['validation_examples']:,} validation examples"
    )
    if data["skip_reasons"]:
        say("  Skipped columns: " + ", ".join(f"{name} ({reason})" for name, reason in data["skip_reasons"].items()))
    for note in data["notes"]:
        say(f"  {note}")


def _print_parity(result: Result) -> None:
    parity = result.parity
    if not parity.checked:
        say("Parity: not checked, since no arm got that far.", "yellow")
    elif not parity.passed:
        say(f"Parity: FAILED for {', '.join(arm.id for arm in result.arms if arm.status == 'mismatch')}.", "bold red")
    elif not parity.tolerance:
        say("Parity: passed; every arm's batches are bit-identical to the plan's.", "green")
    else:
        counts = {arm.parameters for arm in result.arms if arm.parameters}
        trained = f"; each arm trains {counts.pop():,} parameters" if len(counts) == 1 else ""
        error = max(parity.errors.values())
        say(f"Parity: passed; largest error {error:.1e} (limit {parity.tolerance:.0e}){trained}.", "green")


def _print_arms(result: Result) -> None:
    single = any(len(arm.samples) == 1 for arm in result.arms)
    columns: dict[str, Callable[[ArmResult], str | None]] = {
        "arm": lambda arm: arm.id,
        "role": lambda arm: arm.role,
        "status": lambda arm: arm.status,
        "import,\nset-up": lambda arm: duration(arm.import_s + (arm.setup_s or 0)) if arm.import_s else None,
        "first\nstep": lambda arm: duration(arm.first_step_s) if arm.first_step_s else None,
        "first step,\nwarm cache": lambda arm: duration(arm.warm_first_step_s) if arm.warm_first_step_s else None,
        "steady step\n" + ("(range seen)" if single else "(95% interval)"): _steady_step,
        "examples\n/s": lambda arm: significant(arm.examples_per_s) if arm.examples_per_s else None,
        "GFLOP\n/s": lambda arm: significant(arm.flops_per_s / 1e9) if arm.flops_per_s else None,
        "input\nwait": lambda arm: None if arm.input_wait_share is None else f"{arm.input_wait_share:.1%}",
        "host\nmemory": lambda arm: readable_bytes(arm.peak_host_bytes) if arm.peak_host_bytes else None,
        "device\nmemory": lambda arm: readable_bytes(arm.peak_device_bytes) if arm.peak_device_bytes else None,
    }
    if all(arm.status == "ok" for arm in result.arms):
        del columns["status"]
    shown = {title: cell for title, cell in columns.items() if any(map(cell, result.arms))}
    rows = [[cell(arm) or "-" for cell in shown.values()] for arm in result.arms]
    print_table(list(shown), rows, left=2 + ("status" in shown))


def _steady_step(arm: ArmResult) -> str | None:
    if arm.step_s is None:
        return None
    factor, _ = time_unit(arm.step_s.median)
    low, high = significant(arm.step_s.low * factor), significant(arm.step_s.high * factor)
    return f"{duration(arm.step_s.median)} ({low}-{high})"
