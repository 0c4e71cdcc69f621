"""Reading a suite: the TOML file that lists a sweep's comparisons, which are called its cases."""

import dataclasses
import re
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness.comparing.request import Request
from harness.errors import InputError, TwinbenchError
from harness.results.phrases import setting_text
from harness.results.records import FORMAT
from harness.sweeping.grid import CaseTable, grid_of
from harness.sweeping.identity import identity_of


@dataclass(frozen=True)
class Case:
    """One comparison of a sweep."""

    label: str
    folder: str
    """The name of its folder: its label, and the start of its identity."""
    request: Request
    identity: str
    older_folder: str
    """The name of the folder that a sweep of format 1 gave it."""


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
                identity = identity_of(request)
            except TwinbenchError as error:
                mistakes.append(f"[[case]] {number}: {error}")
            else:
                folder, older_folder = (_folder_name(label, each) for each in (identity.whole, identity.of_format_1))
                cases_by_hash.setdefault(identity.whole, Case(label, folder, request, identity.whole, older_folder))
    if mistakes:
        # Many cases of one grid may share a mistake.
        raise InputError(f"Nothing was run, since {path} has mistakes:\n  " + "\n  ".join(dict.fromkeys(mistakes)))
    return _with_distinct_labels(list(cases_by_hash.values()))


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


def _with_distinct_labels(cases: list[Case]) -> list[Case]:
    """Return the cases, with their reading options added to the labels that several share."""
    counts = Counter(case.label for case in cases)
    labelled = []
    for case in cases:
        options = case.request.data.options() if case.request.data and counts[case.label] > 1 else {}
        words = [f"{name}={setting_text(value)}" for name, value in options.items()]
        labelled.append(dataclasses.replace(case, label=" ".join([case.label, *words])))
    return labelled
