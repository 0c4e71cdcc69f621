"""Which results may be set against each other: those of one kind of machine and the same work."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from harness.results.records import Result

SCALED = {"window": "sequence length", "batch_size": "batch size"}


def machine_of(result: Result) -> dict[str, Any]:
    """What must match before two figures form a ratio. Versions need not: comparing those is the point of a diff."""
    devices = sorted({arm.device_name for arm in result.arms if arm.device_name})
    return {key: result.environment[key] for key in ("cpu", "cores", "system")} | {"gpu": ", ".join(devices) or None}


def work_of(result: Result) -> dict[str, Any]:
    """Synthetic data is fixed by the settings, though its last bits differ between processors."""
    settings, files = result.settings, not isinstance(result.data["source"], str)
    how = {
        "device": settings["device"],
        "threads": settings["threads"],
        "precision": settings.get("precision", "float32"),
    }
    if "factory" in result.workload:  # the file may have been edited
        how["parameters"] = max(arm.parameters or 0 for arm in result.arms)
    return {**result.workload, **how, "data": result.data["sha256"][:16] if files else result.data["source"]}


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """A setting that only one release has does not count."""
    return [f"{key}: {old[key]} against {new[key]}" for key in old if key in new and old[key] != new[key]]


class Series(NamedTuple):
    """Results of one machine that differ in one size alone, from the smallest."""

    setting: str
    results: list[Result]


def scaling_series(results: Sequence[Result]) -> list[Series]:
    found = []
    for setting in SCALED:
        groups: dict[str, dict[int, Result]] = defaultdict(dict)
        for result in (result for result in results if any(arm.step_s for arm in result.arms)):
            fixed = {**machine_of(result), **work_of(result), setting: None, "rounds": result.settings.get("rounds")}
            groups[repr(fixed)][result.workload[setting]] = result
        found += [
            Series(setting, [group[size] for size in sorted(group)]) for group in groups.values() if len(group) > 1
        ]
    return found
