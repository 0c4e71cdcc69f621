"""Which results may be compared with each other: those of the same work on the same kind of machine."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from harness.results.records import Result

# The settings that a report may plot step times against, and what a chart calls them.
SIZE_LABELS = {"window": "sequence length", "batch_size": "batch size"}


def gpu_names(result: Result) -> str | None:
    """Return the names of the GPUs that the arms ran on, or None if they ran on none."""
    names = sorted({arm.device_name for arm in result.arms if arm.device_name})
    return ", ".join(names) if names else None


def machine_of(result: Result) -> dict[str, object]:
    """Return the facts about the machine that must match before two results are compared.

    Versions are not among them, since comparing versions is the point of a diff.
    """
    environment = result.environment
    return {
        "cpu": environment["cpu"],
        "cores": environment["cores"],
        "system": environment["system"],
        "gpu": gpu_names(result),
    }


def work_of(result: Result) -> dict[str, object]:
    """Return the facts about the work that must match before two results are compared."""
    work = {
        **result.workload,
        "device": result.settings["device"],
        "threads": result.settings["threads"],
        "precision": result.precision,
    }
    if result.is_user_model:
        # The shapes of its example are already in the data's source.
        work.pop("window", None)
        # The factory's name stays the same when its file is edited.
        work["parameters"] = max(arm.parameters or 0 for arm in result.arms)
    if isinstance(result.data["source"], str):
        # The settings fix synthetic data. Its hash would not do: the last bits differ between processors.
        work["data"] = result.data["source"]
    else:
        work["data"] = result.data["sha256"][:16]
    return work


def differences(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    """Return a phrase for each key whose values differ. A key that only one side has does not count."""
    return [f"{key}: {old[key]} against {new[key]}" for key in old if key in new and old[key] != new[key]]


class ScalingSeries(NamedTuple):
    """Results from one machine that differ only in one size setting, smallest first."""

    setting: str
    results: list[Result]


def scaling_series(results: Sequence[Result]) -> list[ScalingSeries]:
    """Return each group of two or more timed results that differ only in their window, or only in their batch size."""
    timed = [result for result in results if any(arm.step_s for arm in result.arms)]
    found = []
    for setting in SIZE_LABELS:
        for by_size in _grouped_apart_from(setting, timed):
            if len(by_size) > 1:
                found.append(ScalingSeries(setting, [by_size[size] for size in sorted(by_size)]))
    return found


def _grouped_apart_from(setting: str, results: Sequence[Result]) -> list[dict[int, Result]]:
    """Group the results that agree in all but `setting`. Each group holds its results by that setting's value."""
    groups: dict[str, dict[int, Result]] = defaultdict(dict)
    for result in results:
        work = work_of(result)
        if setting in work:
            shared = {**machine_of(result), **work, setting: None, "rounds": result.settings.get("rounds")}
            groups[repr(shared)][result.workload[setting]] = result
    return list(groups.values())
