"""A suite file, checked whole and spread into its cases."""

import dataclasses
import hashlib
import itertools
import json
import math
import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.comparing.compare import Request
from harness.data.file_source import Source
from harness.errors import InputError, TooLarge, TwinbenchError, unknown_name
from harness.model.factory import Factory, is_factory
from harness.results.records import FORMAT
from harness.workloads import find_workload

MAX_CASES = 10_000
_NUMBER = (int, float)
# The keys that take one value or a list of them, with the type of one.
_AXES: dict[str, Any] = {"workload": str, "device": str, "precision": str, "threads": int, "loss": str}
_SETTINGS = ("window", "stride", "batch_size", "seed", "augment")
_SINGLE: dict[str, Any] = {
    "name": str,
    "rounds": int,
    "quick": bool,
    "profile": bool,
    "max_epochs": int,
    "framework": str,
}
_SINGLE |= {"budget": _NUMBER, "timeout": _NUMBER, "target_loss": _NUMBER, "python": dict, "set": dict}
_READING: dict[str, Any] = {field.name: str for field in dataclasses.fields(Source)[1:]}
_READING |= {"data": (str, list), "na": list, "header": bool, "skip_rows": int}


@dataclass(frozen=True)
class Case:
    label: str
    folder: str
    """Its label, and a hash of all that it measures: a changed case is another one."""
    request: Request


def read_suite(path: Path, absolute_paths: bool = False) -> list[Case]:
    """Every mistake in the file is reported at once. Its paths count from its own folder."""
    base = path.parent.absolute() if absolute_paths else path.parent
    cases, problems = dict[str, Case](), dict[str, None]()
    for number, table in enumerate(_tables(path), 1):
        where = f"[[case]] {number}"
        try:
            grid = list(_grid(table, base))
        except InputError as error:
            grid, problems[f"{where}: {error}"] = [], None
        for label, request in grid:
            try:
                digest = _fingerprint(request)
            except TwinbenchError as error:
                problems[f"{where}: {error}"] = None
            else:
                folder = f"{re.sub(r'[^A-Za-z0-9_]+', '-', label).strip('-')[:80]}-{digest[:8]}"
                cases.setdefault(digest, Case(label, folder, request))
    if problems:
        raise InputError(f"Nothing was run, since {path} has mistakes:\n  " + "\n  ".join(problems))
    return list(cases.values())


def _tables(path: Path) -> list[dict[str, Any]]:
    """Keys at the top are defaults for every `[[case]]`, or the one case if there is none."""
    try:
        top = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the suite {path}: {error.strerror}. Name a .toml file.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from None
    if (stated := top.pop("format", FORMAT)) != FORMAT:
        raise InputError(f"{path} has the format {stated}; this twinbench reads {FORMAT}. Upgrade it.")
    tables = top.pop("case", [{}])
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise InputError(f"In {path}, start each case with the line [[case]].")

    def merged(table: dict[str, Any]) -> dict[str, Any]:
        both = [key for key in table if isinstance(table[key], dict) and isinstance(top.get(key), dict)]
        return {**top, **table, **{key: top[key] | table[key] for key in both}}

    return [merged(table) for table in tables]


def _grid(table: dict[str, Any], base: Path) -> Iterator[tuple[str, Request]]:
    _check_keys(table)
    given = {key: table[key] for key in _SINGLE.keys() & table.keys() - {"name", "set"}}
    reading = {key: table[key] for key in _READING if key in table}
    if reading:
        if "data" not in reading:
            raise InputError(f"'{next(iter(reading))}' says how to read files. Name them with 'data'.")
        paths = [_beside(base, str(path)) for path in _several(reading.pop("data"))]
        labels: dict[str, Any] = {"labels": _beside(base, reading["labels"])} if "labels" in reading else {}
        given["data"] = Source(paths, **reading | labels)
    settings = {key: table[key] for key in _SETTINGS if key in table}
    settings |= {key.replace("-", "_"): value for key, value in table.get("set", {}).items()}
    for workload in _several(table["workload"]):
        defaults = None if is_factory(workload) else find_workload(workload).defaults
        axes = {key: _several(table[key]) for key in _AXES if key in table and key != "workload"}
        axes |= {"arms": _several(table["arms"], one_is_a_list=True)} if "arms" in table else {}
        for key, value in settings.items():
            axes[f"set {key}"] = _several(value, isinstance(getattr(defaults, key, None), tuple))
        if not 0 < math.prod(map(len, axes.values())) <= MAX_CASES:
            raise InputError(f"A list is empty, or the grid has more than {MAX_CASES:,} cases.")
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            varied = [f"{key.split()[-1]}={value}" for key, value in point.items() if len(axes[key]) > 1]
            names = [table["name"]] if "name" in table else []
            names += [workload] * (not names or len(_several(table["workload"])) > 1)
            own = {key[4:]: point.pop(key) for key in list(point) if key.startswith("set ")}
            subject = _beside(base, workload) if defaults is None else workload
            yield " ".join(names + varied), Request(subject, settings=own, **given, **point)


def _check_keys(table: dict[str, Any]) -> None:
    known = [*_AXES, "arms", *_SETTINGS, *_SINGLE, *_READING]
    for key, value in table.items():
        if key not in known:
            raise unknown_name("key", key, known)
        kind, values = (_SINGLE | _READING).get(key, object), [value]
        if key in _AXES:
            kind, values = _AXES[key], _several(value)
        elif key == "arms":
            kind, values = str, [arm for arms in _several(value) for arm in _several(arms)]
        if not values or not all(
            isinstance(item, kind) and (kind in (bool, object)) >= (type(item) is bool) for item in values
        ):
            raise InputError(f"'{key}' cannot be {json.dumps(value, default=str)}: it is empty, or of the wrong type.")
    if "workload" not in table:
        raise InputError('It names no workload. Add, for example: workload = "frae"')
    if not all(isinstance(path, str) for path in table.get("python", {}).values()):
        raise InputError("'python' takes paths, as in python = { tf = \"tf-env/bin/python\" }")


def _several(value: Any, one_is_a_list: bool = False) -> list[Any]:
    if not isinstance(value, list) or (one_is_a_list and not any(isinstance(item, list) for item in value)):
        return [value]
    return value


def _beside(base: Path, path: str) -> str:
    return str(base / os.path.expanduser(path))


def _fingerprint(request: Request) -> str:
    """Preparing a case checks it. Files count by their content, wherever they lie."""
    described = dataclasses.asdict(dataclasses.replace(request, timeout=None))
    try:
        with request.prepared() as comparison:
            if request.data:
                described["data"] = comparison.job.examples.description["sha256"]
    except TooLarge:
        pass  # another machine may hold it; here it will fail by itself
    if is_factory(request.workload):
        factory = Factory.parse(request.workload)
        described["workload"] = [hashlib.sha256(factory.file.read_bytes()).hexdigest(), factory.function]
    # Defaults are left out, so that a field added in a later release does not make every stored case a new one.
    defaults = dataclasses.asdict(Request())
    chosen = {key: value for key, value in described.items() if value != defaults[key]}
    return hashlib.sha256(json.dumps(chosen, sort_keys=True, default=str).encode()).hexdigest()
