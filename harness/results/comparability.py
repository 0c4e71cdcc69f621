"""Which results may be compared with each other: those of the same work on the same kind of machine."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from harness.results.records import Result
from harness.variables import timing_variables

# The settings that a report may plot step times against, and what a chart calls them.
SIZE_LABELS = {"window": "sequence length", "batch_size": "batch size"}
# The variables that even the first release recorded.
_ALWAYS_RECORDED = ("XLA_FLAGS", "TF_XLA_", "TF_ENABLE_", "TORCHINDUCTOR_", "TORCHDYNAMO_", "KMP_", "GOMP_", "ONEDNN_")


class InstructionSet(frozenset[str]):
    def __repr__(self) -> str:
        return " ".join(sorted(self))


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
        **processor_of(result),
    }


def processor_of(result: Result) -> dict[str, object]:
    """Return what tells processors of one name apart, or nothing if the result does not say."""
    processor = result.environment.get("processor")
    if not processor:
        return {}
    return {
        "cpu vendor": processor["vendor"],
        "cpu family": processor["family"],
        "cpu model": processor["model"],
        "instruction set": InstructionSet(processor["instruction_set"]),
    }


def variables_of(result: Result) -> dict[str, str]:
    """Return the variables that the result's workers inherited, among those that move a timing."""
    return timing_variables(result.environment.get("variables", {}))


def variable_differences(old: Result, new: Result) -> list[str]:
    """Return a phrase for each inherited variable that differs, among those that both results would have recorded."""
    before, after = variables_of(old), variables_of(new)
    names = sorted(before | after)
    if not (records_all_variables(old) and records_all_variables(new)):
        names = [name for name in names if name.startswith(_ALWAYS_RECORDED)]
    return differences(*({name: side.get(name, "unset") for name in names} for side in (before, after)))


def records_all_variables(result: Result) -> bool:
    """Return whether the result is recent enough to hold every variable that moves a timing, and its processor."""
    return "processor" in result.environment


def defaults_of(result: Result) -> dict[str, object]:
    """Return what the frameworks chose by themselves, and an upgrade may change."""
    defaults: dict[str, object] = {}
    for name, framework in result.environment["frameworks"].items():
        if "onednn" in framework:
            defaults[f"{name} oneDNN"] = "on" if framework["onednn"] else "off"
        defaults |= {f"{name} {pool} threads": size for pool, size in framework.get("thread_pools", {}).items()}
    return defaults


def work_of(result: Result) -> dict[str, object]:
    """Return the facts about the work that must match before two results are compared."""
    work = {
        **result.workload,
        "device": result.settings["device"],
        "threads": result.settings["threads"],
        "precision": result.precision,
        "task": "inference" if result.inference else "training",
    }
    if result.is_user_model:
        # The shapes of its example are already in the data's source.
        work.pop("window", None)
        work["against"] = result.workload.get("against", "its generated twin")
        work["same work"] = result.same_work
        work.setdefault("optimizer", "the settings' Adam")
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
    return [f"{key}: {_contrast(old[key], new[key])}" for key in old if key in new and old[key] != new[key]]


def _contrast(old: object, new: object) -> str:
    """Return "old against new". Of two instruction sets, it names only what they do not share."""
    if isinstance(old, InstructionSet) and isinstance(new, InstructionSet):
        old, new = (" ".join(sorted(only)) or "nothing more" for only in (old - new, new - old))
    return f"{old} against {new}"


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
            shared = {
                **machine_of(result),
                **variables_of(result),
                **work,
                setting: None,
                "rounds": result.settings.get("rounds"),
            }
            groups[repr(shared)][result.workload[setting]] = result
    return list(groups.values())
