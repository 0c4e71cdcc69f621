"""Writing results, and reading them back whole or not at all."""

import dataclasses
import importlib.util
import json
import math
import types
import typing
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.files import PathLike, to_json, write_atomically
from harness.results.records import FORMAT, Interval, Result, Sample

RESULT_FILE, SWEEP_FILE, HTML_FILE = "result.json", "sweep.json", "report.html"
REPORT_MARK = '<meta name="generator" content="twinbench">'

# What readers rely on in the parts of a result that are plain dictionaries.
_REQUIRED: dict[str, dict[str, Any]] = {
    "workload": {"name": str, "window": int, "batch_size": int},
    "settings": {"device": str, "threads": int},
    "data": {"source": str | list, "sha256": str, "train_examples": int, "notes": list},
    "environment": {"cpu": str, "cores": int, "memory_bytes": int, "system": str, "frameworks": dict},
}


def save_result(result: Result, steps: int | None = None) -> None:
    """The result first: a report can be made again from it."""
    write_atomically(Path(result.folder, RESULT_FILE), to_json(result.to_dict()))
    if importlib.util.find_spec("jinja2"):  # torch brings it, so only a TensorFlow-only checkout can lack it
        from harness.results.html_report import html_report

        write_atomically(Path(result.folder, HTML_FILE), html_report([result], steps))


def is_our_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return REPORT_MARK.encode() in file.read(500)


def load_results(path: PathLike) -> list[Result]:
    """A result, a comparison's folder, or the finished cases of a sweep."""
    path = Path(path)
    if path.is_dir():
        path /= SWEEP_FILE if (path / SWEEP_FILE).exists() else RESULT_FILE
    document = read_document(path)
    if document["kind"] != "sweep":
        return [_result(document, path)]
    try:
        files = [path.parent / case["folder"] / RESULT_FILE for case in document["cases"] if case["summary"]]
    except (KeyError, TypeError):
        raise _damaged(path, "its list of cases is not whole") from None
    if not any(file.exists() for file in files):
        raise InputError(f"The sweep in {path.parent} has no finished case yet. Run it again to finish it.")
    return [load_result(file) for file in files if file.exists()]


def load_result(path: Path) -> Result:
    return _result(read_document(path), path)


def read_document(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"No result at {path}. Name a {RESULT_FILE}, or the folder of a comparison or a sweep.")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not JSON: {error}") from None
    if not isinstance(document, dict) or type(document.get("format")) is not int or "kind" not in document:
        raise _damaged(path, "it has no format or no kind")
    if document["format"] > FORMAT:
        raise InputError(
            f"{path} has the newer format {document['format']}; this twinbench reads {FORMAT}. Upgrade it."
        )
    if document["format"] != FORMAT:
        raise _damaged(path, f"there never was a format {document['format']}")
    return document


def _result(document: dict[str, Any], path: Path) -> Result:
    if document["kind"] != "compare":
        raise InputError(f"{path} is of the kind '{document['kind']}', not a comparison. Name a {RESULT_FILE}.")
    try:
        for field in ("parity", "verdicts", *_REQUIRED):
            if field not in document:
                raise ValueError(f"{field} is missing")
        result: Result = _typed({**document, "folder": str(path.parent)}, Result, "the result")
        _check(result)
    except ValueError as error:
        raise _damaged(path, str(error)) from None
    return result


def _check(result: Result) -> None:
    for part, kinds in _REQUIRED.items():
        for name, kind in kinds.items():
            if not isinstance(getattr(result, part).get(name), kind):
                raise ValueError(f"{part}.{name} is missing or of the wrong type")
    counts = [result.data.get(key) for key in ("series", "channels", "validation_examples") if "series" in result.data]
    texts = [*result.data["notes"], *result.data["source"]]
    tables = [result.data.get("skip_reasons", {}), result.environment.get("variables", {})]
    if not all(
        isinstance(value, kind) for values, kind in ((counts, int), (texts, str), (tables, dict)) for value in values
    ):
        raise ValueError("the description of its data or machine is not whole")
    for found in result.environment["frameworks"].values():
        if not (isinstance(found, dict) and isinstance(found.get("versions"), dict)):
            raise ValueError("a framework's versions are missing")
    if not {"stock", "tuned"} <= result.verdicts.keys():
        raise ValueError("a verdict is missing")
    ids = {arm.id for arm in result.arms}
    if not ids or len(ids) < len(result.arms):
        raise ValueError("it has no arms, or one twice")
    for arm in result.arms:
        if arm.status == "ok" and not (arm.step_s and arm.samples and arm.startup_s is not None):
            raise ValueError(f"the times of {arm.id} are missing")
    for verdict in result.verdicts.values():
        if verdict.ratio and not {verdict.faster, verdict.slower} <= {arm.id for arm in result.arms if arm.step_s}:
            raise ValueError("a verdict names an arm that was not timed")


def _typed(value: Any, kind: Any, name: str) -> Any:
    """`value` as the record or container `kind`. Fields that a later release of this format adds are ignored."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _typed(value, parts[0], name)
    if kind is Any:
        return value
    if kind is float and (value is None or type(value) in (int, float)):
        return math.nan if value is None else float(value)  # null stands for a number that is not finite
    if origin is list and isinstance(value, list):
        return [_typed(item, parts[0], name) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _typed(item, parts[1], f"{name}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _record(value, kind, name)
    if type(value) is not kind:
        raise ValueError(f"{name} has the wrong type")
    return value


def _record(fields: dict[str, Any], kind: Any, name: str) -> Any:
    kinds = typing.get_type_hints(kind)
    try:
        record = kind(**{key: _typed(item, kinds[key], key) for key, item in fields.items() if key in kinds})
    except TypeError:
        raise ValueError(f"a field of {name} is missing") from None
    times = dataclasses.astuple(record) if kind is Interval else [record.step_s] if kind is Sample else []
    if not all(0 < time < math.inf for time in times):
        raise ValueError(f"{name} holds a figure that is not above zero")
    return record


def _damaged(path: Path, how: str) -> InputError:
    return InputError(f"{path} is damaged, or is no twinbench result: {how}. Copy it again, or measure again.")
