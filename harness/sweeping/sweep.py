"""A sweep's folder: which cases are missing, storing each as it ends, and the report of them all."""

import fcntl
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.files import PathLike, check_output_folder, make_output_folder, replace_folder, to_json, write_atomically
from harness.progress import Progress, silent
from harness.results.records import FORMAT, Result
from harness.results.storage import HTML_FILE, RESULT_FILE, SWEEP_FILE, load_result, read_document
from harness.sweeping.case_runner import Outcome, run_case
from harness.sweeping.suite import Case, read_suite


def sweep(
    suite: PathLike,
    *,
    out: PathLike,
    scheduler: str | None = None,
    wait: float = 60,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Run the cases of a suite that `out` lacks, or with `overwrite` all: `twinbench sweep`. Returns its JSON."""
    progress("Checking the suite", None)
    cases = read_suite(Path(suite), absolute_paths=scheduler is not None)
    if not _is_sweep(Path(out)):
        check_output_folder(out, [SWEEP_FILE, HTML_FILE, RESULT_FILE], overwrite)
    folder = make_output_folder(out, "sweep")
    with _alone_in(folder):
        results = {} if overwrite else {case.folder: _stored(folder, case) for case in cases}
        missing = [case for case in cases if not ((kept := results.get(case.folder)) and kept.succeeded)]
        failures: dict[str, str | None] = {}
        interrupted = False

        def index() -> dict[str, Any]:
            rows = [_row(case, results.get(case.folder), failures, case not in missing) for case in cases]
            document = {"format": FORMAT, "kind": "sweep", "suite": str(suite), "folder": str(folder), "cases": rows}
            document |= {"passed": all(row["status"] == "ok" for row in rows), "interrupted": interrupted}
            write_atomically(folder / SWEEP_FILE, to_json(document))
            return document

        index()
        try:
            for case, outcome in _outcomes(missing, scheduler, wait, progress):
                if outcome.files:
                    _store(folder / case.folder, outcome.files)
                results[case.folder] = _stored(folder, case) if outcome.files else None
                failures[case.folder] = outcome.failure
                index()
        except KeyboardInterrupt:
            interrupted = True
        document = index()
        if finished := [result for case in cases if (result := results.get(case.folder))]:
            from harness.results.html_report import html_report

            write_atomically(folder / HTML_FILE, html_report(finished, None))
    return document


def _outcomes(
    cases: Sequence[Case], scheduler: str | None, wait: float, progress: Progress
) -> Iterator[tuple[Case, Outcome]]:
    if scheduler is not None and cases:
        from harness.sweeping.cluster import Dispatcher, connect

        with connect(scheduler) as client:
            yield from Dispatcher(client, wait, progress).run(cases)
        return
    for number, case in enumerate(cases):

        def within(activity: str, share: float | None, done: int = number, label: str = case.label) -> None:
            progress(f"Case {done + 1} of {len(cases)}, {label}: {activity}", done / len(cases))

        yield case, run_case(case.request, within)


def _row(case: Case, result: Result | None, failures: dict[str, str | None], kept: bool) -> dict[str, Any]:
    row = {"label": case.label, "folder": case.folder, "command": case.request.command(), "kept": kept}
    if result is None:
        status = "failed" if case.folder in failures else "missing"
        return row | {"status": status, "reason": failures.get(case.folder), "summary": None}
    reasons = " ".join(f"{arm.id}, {arm.status}: {arm.reason}" for arm in result.arms if arm.reason)
    status = "ok" if result.succeeded else "failed"
    return row | {"status": status, "reason": reasons or None, "summary": result.verdicts["tuned"].summary}


def _stored(folder: Path, case: Case) -> Result | None:
    """A result that no longer loads is missing. One of a newer format is not ours to replace."""
    try:
        return load_result(folder / case.folder / RESULT_FILE)
    except InputError as error:
        if "newer format" in str(error):
            raise
        return None


def _store(folder: Path, files: dict[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as written:
        for name, content in files.items():
            Path(written, name).parent.mkdir(parents=True, exist_ok=True)
            Path(written, name).write_bytes(content)
        os.chmod(written, folder.parent.stat().st_mode)
        replace_folder(Path(written), folder)


def _is_sweep(folder: Path) -> bool:
    try:
        return bool(read_document(folder / SWEEP_FILE)["kind"] == "sweep")
    except InputError:
        return False


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    with (folder / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another sweep is writing to {folder}. Wait for it, or choose another --out.") from None
        yield
