"""Reading a suite: the TOML file that lists a sweep's comparisons, which are called its cases."""

import dataclasses
import hashlib
import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from harness.comparing.request import Request
from harness.comparing.stages import prepare
from harness.errors import InputError, TooLarge, TwinbenchError
from harness.model.file_factory import FileFactory, names_a_factory
from harness.results.records import FORMAT
from harness.sweeping.grid import CaseTable, grid_of


@dataclass(frozen=True)
class Case:
    """One comparison of a sweep."""

    label: str
    folder: str
    """The name of its folder: its label and a hash of all that it measures, so that a changed case is a new one."""
    request: Request


def read_suite(path: Path, absolute_paths: bool = False) -> list[Case]:
    """Return the distinct cases of a suite, or raise one error that lists every mistake in it.

    The paths in the file count from its own folder. A cluster's workers need them as `absolute_paths`.
    """
    base = path.parent.absolute() if absolute_paths else path.parent
    cases_by_hash: dict[str, Case] = {}
    mistakes = []
    for number, table in enumerate(read_tables(path), 1):
        try:
            grid = list(grid_of(table, base))
        except InputError as error:
            mistakes.append(f"[[case]] {number}: {error}")
            continue
        for label, request in grid:
            try:
                digest = _checked_hash(request)
            except TwinbenchError as error:
                mistakes.append(f"[[case]] {number}: {error}")
            else:
                cases_by_hash.setdefault(digest, Case(label, _folder_name(label, digest), request))
    if mistakes:
        # Many cases of one grid may share a mistake.
        raise InputError(f"Nothing was run, since {path} has mistakes:\n  " + "\n  ".join(dict.fromkeys(mistakes)))
    return list(cases_by_hash.values())


def read_tables(path: Path) -> list[CaseTable]:
    """Return each `[[case]]` with the keys at the top as its defaults, or those keys alone if there is none."""
    try:
        top = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the suite {path}: {error.strerror}. Name a .toml file.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from None
    stated_format = top.pop("format", FORMAT)
    if stated_format != FORMAT:
        raise InputError(f"{path} has the format {stated_format}; this twinbench reads {FORMAT}. Upgrade it.")
    tables = top.pop("case", [{}])
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise InputError(f"In {path}, start each case with the line [[case]].")
    return [_with_defaults(table, top) for table in tables]


def _with_defaults(table: CaseTable, defaults: CaseTable) -> CaseTable:
    """Return the table with the keys that it lacks. Inner tables, such as `set`, are merged key by key."""
    merged = dict(defaults)
    for key, value in table.items():
        if isinstance(value, dict) and isinstance(defaults.get(key), dict):
            merged[key] = defaults[key] | value
        else:
            merged[key] = value
    return merged


def _folder_name(label: str, digest: str) -> str:
    safe_label = re.sub(r"[^A-Za-z0-9_]+", "-", label).strip("-")
    return f"{safe_label[:80]}-{digest[:8]}"


def _checked_hash(request: Request) -> str:
    """Check a case by preparing it, and return a hash of all that it measures. Files count by their content.

    A stored sweep finds its finished cases by this hash, so it must stay the same from release to release.
    """
    described = dataclasses.asdict(dataclasses.replace(request, timeout=None))
    try:
        with prepare(request) as comparison:
            if request.data:
                described["data"] = comparison.job.data_description["sha256"]
    except TooLarge:
        pass  # another machine may hold it; here it will fail by itself
    for key in ("workload", "against"):
        if names_a_factory(described[key]):
            factory = FileFactory.parse(described[key])
            described[key] = [hashlib.sha256(factory.file.read_bytes()).hexdigest(), factory.function]
    # Defaults are left out, so that a field added in a later release does not make every stored case a new one.
    defaults = dataclasses.asdict(Request())
    chosen = {key: value for key, value in described.items() if value != defaults[key]}
    return hashlib.sha256(json.dumps(chosen, sort_keys=True, default=str).encode()).hexdigest()
