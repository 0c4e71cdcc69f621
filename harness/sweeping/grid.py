"""Checking the keys of one `[[case]]` table of a suite, and spreading its lists into a grid of comparisons."""

import dataclasses
import itertools
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harness.comparing.request import Request
from harness.data.file_source import Source
from harness.errors import InputError, unknown_name
from harness.model.file_factory import names_a_factory
from harness.workloads.registry import find_workload

MAX_CASES = 10_000

CaseTable = dict[str, Any]
"""The keys of one `[[case]]`, with those from the top of the file."""

_NUMBER = (int, float)
# The keys that take one value or a list of them, with the type of one value.
_GRID_KEYS: dict[str, Any] = {
    "workload": str,
    "device": str,
    "precision": str,
    "threads": int,
    "loss": str,
    "against": str,
    "inference": bool,
}
# The workload's settings that may stand outside `set`. They take a value or a list, which the workload checks.
_SETTING_KEYS = ("window", "stride", "batch_size", "seed", "augment")
# The keys that take one value only, with its type.
_SINGLE_KEYS: dict[str, Any] = {
    "name": str,
    "rounds": int,
    "quick": bool,
    "profile": bool,
    "tune": bool,
    "explain": bool,
    "allow_different": bool,
    "max_epochs": int,
    "framework": str,
    "budget": _NUMBER,
    "timeout": _NUMBER,
    "target_loss": _NUMBER,
    "python": dict,
    "set": dict,
}
# The keys that say which files to read and how, with their types.
_READING_KEYS: dict[str, Any] = {
    field.name: str for field in dataclasses.fields(Source) if field.name not in ("paths", "inherit")
}
_READING_KEYS |= {"data": (str, list), "na": list, "header": bool, "skip_rows": int}


class _Axis(NamedTuple):
    """One key of a table, with the values that the grid gives it."""

    key: str
    values: list[Any]
    is_setting: bool = False
    """Whether it is a setting of the workload, and not a field of the request."""


def grid_of(table: CaseTable, base: Path) -> Iterator[tuple[str, Request]]:
    """Yield a label and a request for each combination of the table's values. Its paths count from `base`."""
    _check_keys(table)
    shared = {key: table[key] for key in _SINGLE_KEYS if key in table and key not in ("name", "set")}
    shared["data"] = _source(table, base)
    for workload in _as_list(table["workload"]):
        axes = _axes(table, workload)
        if not 0 < math.prod(len(axis.values) for axis in axes) <= MAX_CASES:
            raise InputError(f"A list is empty, or the grid has more than {MAX_CASES:,} cases.")
        name_or_factory = _path_from(base, workload) if names_a_factory(workload) else workload
        for values in itertools.product(*(axis.values for axis in axes)):
            point = list(zip(axes, values, strict=True))
            fields = {axis.key: value for axis, value in point if not axis.is_setting}
            if "against" in fields:
                fields["against"] = _path_from(base, fields["against"])
            settings = {axis.key: value for axis, value in point if axis.is_setting}
            varied = [f"{axis.key}={value}" for axis, value in point if len(axis.values) > 1]
            label = " ".join([_label_start(table, workload), *varied])
            yield label, Request(name_or_factory, settings=settings, **shared, **fields)


def _label_start(table: CaseTable, workload: str) -> str:
    if "name" not in table:
        return workload
    if len(_as_list(table["workload"])) > 1:
        return f"{table['name']} {workload}"
    return str(table["name"])


def _axes(table: CaseTable, workload: str) -> list[_Axis]:
    """Return the axes of one workload's grid. Their order is that of a label, and so part of a folder's name."""
    axes = [_Axis(key, _as_list(table[key])) for key in _GRID_KEYS if key in table and key != "workload"]
    if "arms" in table:
        axes.append(_Axis("arms", _as_list_of_lists(table["arms"])))
    settings = {key: table[key] for key in _SETTING_KEYS if key in table}
    settings |= {key.replace("-", "_"): value for key, value in table.get("set", {}).items()}
    defaults = None if names_a_factory(workload) else find_workload(workload).defaults
    for key, value in settings.items():
        takes_a_list = isinstance(getattr(defaults, key, None), tuple)
        values = _as_list_of_lists(value) if takes_a_list else _as_list(value)
        axes.append(_Axis(key, values, is_setting=True))
    return axes


def _source(table: CaseTable, base: Path) -> Source | None:
    """Return the table's files and how to read them, or None if it names none."""
    options = {key: table[key] for key in _READING_KEYS if key in table}
    if not options:
        return None
    if "data" not in options:
        raise InputError(f"'{next(iter(options))}' says how to read files. Name them with 'data'.")
    paths = [_path_from(base, str(path)) for path in _as_list(options.pop("data"))]
    if "labels" in options:
        options["labels"] = _path_from(base, options["labels"])
    return Source(paths, **options)


def _check_keys(table: CaseTable) -> None:
    known = [*_GRID_KEYS, "arms", *_SETTING_KEYS, *_SINGLE_KEYS, *_READING_KEYS]
    for key, value in table.items():
        if key not in known:
            raise unknown_name("key", key, known)
        if not _fits(key, value):
            raise InputError(f"'{key}' cannot be {json.dumps(value, default=str)}: it is empty, or of the wrong type.")
    if "workload" not in table:
        raise InputError('It names no workload. Add, for example: workload = "frae"')
    if not all(isinstance(path, str) for path in table.get("python", {}).values()):
        raise InputError("'python' takes paths, as in python = { tf = \"tf-env/bin/python\" }")


def _fits(key: str, value: Any) -> bool:
    """Return whether a known key may have this value."""
    if key in _SETTING_KEYS:
        return True
    if key in _GRID_KEYS:
        return _all_have_type(_as_list(value), _GRID_KEYS[key])
    if key == "arms":
        names = [name for arms in _as_list(value) for name in _as_list(arms)]
        return _all_have_type(names, str)
    return _all_have_type([value], (_SINGLE_KEYS | _READING_KEYS)[key])


def _all_have_type(values: list[Any], kind: Any) -> bool:
    """Return whether there are values, and all have the type `kind`. True and false do not count as numbers."""
    if kind is not bool and any(isinstance(value, bool) for value in values):
        return False
    return bool(values) and all(isinstance(value, kind) for value in values)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_list_of_lists(value: Any) -> list[Any]:
    """Return the values of a key whose one value may itself be a list. Only a list of lists gives it several."""
    if isinstance(value, list) and any(isinstance(item, list) for item in value):
        return value
    return [value]


def _path_from(base: Path, path: str) -> str:
    return str(base / os.path.expanduser(path))
