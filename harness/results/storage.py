"""Writing results to files, and reading them back. A file that is damaged anywhere is refused as a whole."""

import importlib.util
import json
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.files import PathLike, to_json, write_atomically
from harness.results.records import FORMAT, Result
from harness.results.statuses import CaseStatus
from harness.results.validation import checked_member, checked_result

RESULT_FILE = "result.json"
SWEEP_FILE = "sweep.json"
HTML_FILE = "report.html"
REPORT_MARK = '<meta name="generator" content="twinbench">'


class NewerFormat(InputError):
    """A later release of twinbench wrote the file."""


def save_result(result: Result, steps: int | None = None) -> None:
    """Write `result.json` and `report.html` into the result's folder."""
    # The result goes first, since the report can be made again from it.
    write_atomically(Path(result.folder, RESULT_FILE), to_json(result.to_dict()))
    if importlib.util.find_spec("jinja2"):  # torch brings it, so only a TensorFlow-only checkout can lack it
        from harness.results.html_report import html_report

        write_atomically(Path(result.folder, HTML_FILE), html_report([result], steps))


def is_our_report(path: Path) -> bool:
    """Return whether the file is an HTML report that twinbench wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return REPORT_MARK.encode() in file.read(500)


def load_results(path: PathLike) -> list[Result]:
    """Return the result in a file or a comparison's folder, or the results of a sweep's finished cases."""
    path = Path(path)
    if path.is_dir():
        path /= SWEEP_FILE if (path / SWEEP_FILE).exists() else RESULT_FILE
    document = read_document(path)
    if document["kind"] != "sweep":
        return [_result_from(document, path)]
    files = [file for file in _case_files(document, path) if file.exists()]
    if not files:
        raise InputError(f"The sweep in {path.parent} has no finished case yet. Run it again to finish it.")
    return [load_result(file) for file in files]


def load_result(path: Path) -> Result:
    return _result_from(read_document(path), path)


def read_document(path: Path) -> dict[str, Any]:
    """Return the JSON in a file, once it is known to have a `kind` and the `format` that this release reads."""
    if not path.is_file():
        raise InputError(f"No result at {path}. Name a {RESULT_FILE}, or the folder of a comparison or a sweep.")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not JSON: {error}") from None
    if not isinstance(document, dict) or type(document.get("format")) is not int or "kind" not in document:
        raise _damaged(path, "it has no format or no kind")
    if document["format"] > FORMAT:
        raise NewerFormat(
            f"{path} has the newer format {document['format']}; this twinbench reads {FORMAT}. Upgrade it."
        )
    if document["format"] != FORMAT:
        raise _damaged(path, f"there never was a format {document['format']}")
    return document


def _case_files(sweep: dict[str, Any], path: Path) -> list[Path]:
    """Return the path of each result that the sweep stored at `path` says it has."""
    files = []
    try:
        for case in sweep["cases"]:
            checked_member(case["status"], CaseStatus, "status")
            if case["summary"]:
                files.append(path.parent / case["folder"] / RESULT_FILE)
    except (KeyError, TypeError):
        raise _damaged(path, "its list of cases is not whole") from None
    except ValueError as error:
        raise _damaged(path, str(error)) from None
    return files


def _result_from(document: dict[str, Any], path: Path) -> Result:
    if document["kind"] != "compare":
        raise InputError(f"{path} is of the kind '{document['kind']}', not a comparison. Name a {RESULT_FILE}.")
    try:
        return checked_result(document, str(path.parent))
    except ValueError as error:
        raise _damaged(path, str(error)) from None


def _damaged(path: Path, how: str) -> InputError:
    return InputError(f"{path} is damaged, or is no twinbench result: {how}. Copy it again, or measure again.")
