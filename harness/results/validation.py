"""Turning the JSON of a stored result into its records, with a check of everything that readers rely on.

Each function raises a ValueError that says what is wrong.
"""

import dataclasses
import math
import types
import typing
from enum import StrEnum
from typing import Any

from harness.results.descriptions import Processor
from harness.results.records import Interval, Result, Sample
from harness.results.statuses import ArmStatus

# The keys that readers rely on in the parts of a result that stay dicts, with their types.
_REQUIRED_KEYS: dict[str, dict[str, Any]] = {
    "workload": {"name": str, "window": int, "batch_size": int},
    "settings": {"device": str, "threads": int},
    "data": {"source": str | list, "sha256": str, "train_examples": int, "notes": list},
    "environment": {"cpu": str, "cores": int, "memory_bytes": int, "system": str, "frameworks": dict},
}


def checked_result(document: dict[str, Any], folder: str) -> Result:
    """Return the result that a `result.json` in `folder` holds. Fields that a later release added are ignored."""
    for field in ("parity", "verdicts", *_REQUIRED_KEYS):
        if field not in document:
            raise ValueError(f"{field} is missing")
    result: Result = _converted({**document, "folder": folder}, Result, "the result")
    _check_required_keys(result)
    _check_descriptions(result)
    _check_arms_and_verdicts(result)
    return result


def checked_member(value: Any, kind: type[StrEnum], name: str) -> StrEnum:
    """Return the member of the enum `kind` that has this value. `name` is the field's name, for the error."""
    if value not in list(kind):
        raise ValueError(f"{name} is none of {', '.join(kind)}")
    return kind(value)


def _converted(value: Any, kind: Any, name: str) -> Any:
    """Return a JSON value as the type `kind`. `name` is the field's name, for the error."""
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if origin is types.UnionType:  # every union in the records is `X | None`
        return None if value is None else _converted(value, arguments[0], name)
    if kind is Any or (typing.is_typeddict(kind) and isinstance(value, dict)):
        return value
    if kind is float and value is None:
        return math.nan  # null stands for a number that is not finite
    if kind is float and type(value) is int:
        return float(value)
    if origin is list and isinstance(value, list):
        return [_converted(item, arguments[0], name) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _converted(item, arguments[1], f"{name}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _record(value, kind, name)
    if isinstance(value, str) and isinstance(kind, type) and issubclass(kind, StrEnum):
        return checked_member(value, kind, name)
    if type(value) is not kind:
        raise ValueError(f"{name} has the wrong type")
    return value


def _record(fields: dict[str, Any], kind: Any, name: str) -> Any:
    """Return an instance of the dataclass `kind`, made from the fields that it knows."""
    kinds = typing.get_type_hints(kind)
    known = {key: _converted(value, kinds[key], key) for key, value in fields.items() if key in kinds}
    try:
        record = kind(**known)
    except TypeError:
        raise ValueError(f"a field of {name} is missing") from None
    if kind is Interval:
        _check_positive(name, record.median, record.low, record.high)
    elif kind is Sample:
        _check_positive(name, record.step_s)
    return record


def _check_positive(name: str, *figures: float) -> None:
    """Refuse figures whose logarithm cannot be taken."""
    if not all(0 < figure < math.inf for figure in figures):
        raise ValueError(f"{name} holds a figure that is not above zero")


def _check_required_keys(result: Result) -> None:
    for part, kinds in _REQUIRED_KEYS.items():
        for key, kind in kinds.items():
            if key == "window" and result.is_user_model:  # its inputs are not cut into windows
                continue
            if not isinstance(getattr(result, part).get(key), kind):
                raise ValueError(f"{part}.{key} is missing or of the wrong type")


def _check_descriptions(result: Result) -> None:
    data = result.data
    counts = []
    if "series" in data:
        counts = [data["series"], data.get("channels"), data.get("validation_examples")]
    texts = [*data["notes"], *data["source"]]
    tables = [data.get("skip_reasons", {}), result.environment.get("variables", {})]
    if not (_all_are(int, counts) and _all_are(str, texts) and _all_are(dict, tables)):
        raise ValueError("the description of its data or machine is not whole")
    frameworks = list(result.environment["frameworks"].values())
    if not (_all_are(dict, frameworks) and _all_are(dict, [framework.get("versions") for framework in frameworks])):
        raise ValueError("a framework's versions are missing")
    if not _all_are(dict, [framework.get("thread_pools", {}) for framework in frameworks]):
        raise ValueError("a framework's thread pools have the wrong type")
    if (processor := result.environment.get("processor")) is not None:
        if not (isinstance(processor, dict) and Processor.__required_keys__ <= processor.keys()):
            raise ValueError("the description of its processor is not whole")
        _converted(processor["instruction_set"], list[str], "instruction_set")


def _all_are(kind: type, values: list[Any]) -> bool:
    return all(isinstance(value, kind) for value in values)


def _check_arms_and_verdicts(result: Result) -> None:
    if not {"stock", "tuned"} <= result.verdicts.keys():
        raise ValueError("a verdict is missing")
    ids = {arm.id for arm in result.arms}
    if not ids or len(ids) < len(result.arms):
        raise ValueError("it has no arms, or one twice")
    for arm in result.arms:
        if arm.status == ArmStatus.OK and not (arm.step_s and arm.samples and arm.startup_s is not None):
            raise ValueError(f"the times of {arm.id} are missing")
    timed = {arm.id for arm in result.arms if arm.step_s}
    for verdict in result.verdicts.values():
        if verdict.ratio and not {verdict.faster, verdict.slower} <= timed:
            raise ValueError("a verdict names an arm that was not timed")
