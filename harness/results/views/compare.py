"""A comparison as the terminal shows it."""

import math
from collections.abc import Callable
from typing import Any

from harness.machine import readable_bytes
from harness.results.phrases import (
    VERDICT_TITLES,
    arm_notes,
    data_sentences,
    duration,
    parity_sentence,
    significant,
    time_unit,
    title,
)
from harness.results.recommendation import recommendation
from harness.results.records import ArmResult, Result, TimeToTarget
from harness.results.views.terminal import print_table, say


def print_comparison(result: Result, steps: int | None = None) -> None:
    say(title(result), "bold")
    print_data_summary(result.data)
    say(parity_sentence(result), "green" if result.parity.passed else "bold red")
    say()
    headers, rows = arm_table(result)
    print_table(headers, rows, left=2 + ("status" in headers))
    for arm in result.arms:
        for note in arm_notes(arm):
            say(note, "yellow" * bool(arm.reason))
    for name, verdict in result.verdicts.items():
        say()
        say(VERDICT_TITLES[name], "bold")
        say(verdict.summary)
    if steps:
        say()
        say(recommendation(result, steps), "bold")
    if "target_loss" in result.settings:
        _print_races(result)


def _races(result: Result) -> list[tuple[str, TimeToTarget]]:
    races = [(arm.id, arm.time_to_target) for arm in result.arms if arm.time_to_target]
    return sorted(races, key=lambda race: race[1].seconds or math.inf)


def race_table(result: Result) -> tuple[list[str], list[list[str]]]:
    rows = [
        [name, duration(race.seconds) if race.reached else "not reached", str(race.epochs), f"{race.steps:,}"]
        for name, race in _races(result)
    ]
    return ["arm", "wall time", "epochs", "steps"], rows


def _print_races(result: Result) -> None:
    races = _races(result)
    say()
    say(f"Time to a validation loss of {result.settings['target_loss']:g}, start-up included", "bold")
    print_table(*race_table(result))
    for name, race in races:
        if race.reason:
            say(f"{name}: {race.reason}", "yellow")
    if races and races[0][1].reached:
        say(f"{races[0][0]} got there first. Each arm ran once, so a small gap may be noise.")


def print_data_summary(data: dict[str, Any]) -> None:
    first, *others = data_sentences(data)
    say(f"Data: {first}")
    for sentence in others:
        say(f"  {sentence}")


def arm_table(result: Result) -> tuple[list[str], list[list[str]]]:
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
    shown = {header: cell for header, cell in columns.items() if any(map(cell, result.arms))}
    return list(shown), [[cell(arm) or "-" for cell in shown.values()] for arm in result.arms]


def _steady_step(arm: ArmResult) -> str | None:
    if arm.step_s is None:
        return None
    factor, _ = time_unit(arm.step_s.median)
    low, high = significant(arm.step_s.low * factor), significant(arm.step_s.high * factor)
    return f"{duration(arm.step_s.median)} ({low}-{high})"
