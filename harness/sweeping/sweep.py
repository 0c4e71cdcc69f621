"""`twinbench sweep`: run the cases that a folder lacks, store each as it ends, and write one report of them all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.files import PathLike, to_json, write_atomically
from harness.interrupts import uninterrupted
from harness.output import OutputFolder
from harness.progress import Progress, silent
from harness.results.documents import CaseRow, SweepDocument
from harness.results.phrases import failure_sentence
from harness.results.records import FORMAT, Result
from harness.results.statuses import CaseStatus
from harness.results.storage import HTML_FILE, RESULT_FILE, SWEEP_FILE, read_document
from harness.results.views.page import displayed
from harness.results.views.sweep import sweep_page
from harness.sweeping import case_folder
from harness.sweeping.case_runner import Outcome, run_case
from harness.sweeping.suite import Case, read_suite
from harness.workers.fork_server import fork_servers


@dataclass
class _CaseState:
    """What is known about one case so far."""

    case: Case
    result: Result | None = None
    failure: str | None = None
    """Why the case ended without a result."""
    kept: bool = False
    """Whether an earlier run of the sweep left a good result, so that the case need not run."""
    ran: bool = False
    note: str | None = None


def sweep(
    suite: PathLike,
    *,
    out: PathLike,
    scheduler: str | None = None,
    wait: float = 60,
    overwrite: bool = False,
    progress: Progress = silent,
) -> SweepDocument:
    """Run the cases of a suite, as `twinbench sweep` does, and return what its `--json` prints.

    Cases that `out` already holds are kept, unless `overwrite` is set. With a Dask `scheduler`, the others run on its
    cluster, and `wait` is how many seconds they wait for a suitable worker. Ctrl-C returns with `interrupted` set.
    """
    # With the servers, all cases together import each framework once, besides their cold starts.
    with OutputFolder(out, overwrite) as output, fork_servers():
        folder = output.make("sweep")
        if not _holds_a_sweep(folder):
            output.check([SWEEP_FILE, HTML_FILE, RESULT_FILE])
        progress("Checking the suite", None)
        cases = read_suite(Path(suite), absolute_paths=scheduler is not None)
        found = [_CaseState(case) if overwrite else _stored_state(folder, case) for case in cases]
        states = {state.case.folder: state for state in found}
        _write_index(suite, folder, states)
        interrupted = False
        try:
            to_run = [state.case for state in found if not state.kept]
            for case, outcome in _run_cases(to_run, scheduler, wait, progress):
                with uninterrupted():
                    states[case.folder] = _store_outcome(folder, case, outcome)
                    _write_index(suite, folder, states)
                if outcome.then_interrupted:
                    raise KeyboardInterrupt
        except KeyboardInterrupt:
            interrupted = True
        document = _write_index(suite, folder, states, interrupted)
        _write_report(folder, [state.result for state in states.values() if state.result])
    return displayed(document, sweep_page)


def _run_cases(
    cases: Sequence[Case], scheduler: str | None, wait: float, progress: Progress
) -> Iterator[tuple[Case, Outcome]]:
    """Yield each case with its outcome as soon as it ends."""
    if scheduler is not None and cases:
        from harness.sweeping.cluster import Dispatcher, connect

        with connect(scheduler) as client:
            yield from Dispatcher(client, wait, progress).run(cases)
    else:
        for done, case in enumerate(cases):
            prefix = f"Case {done + 1} of {len(cases)}, {case.label}"
            yield case, run_case(case.request, _prefixed(progress, prefix, done / len(cases)))


def _prefixed(progress: Progress, prefix: str, sweep_share: float) -> Progress:
    """Return a progress function for one case, which names the case and gives the share of the whole sweep."""
    return lambda activity, share: progress(f"{prefix}: {activity}", sweep_share)


def _stored_state(folder: Path, case: Case) -> _CaseState:
    older = case_folder.in_older_folder(folder, case)
    result = case_folder.stored_result(folder / (older or case).folder)
    if result is None:
        return _CaseState(case)
    lost_a_verdict_to_load = any(verdict.other_cores is not None for verdict in result.verdicts.values())
    if not result.succeeded or lost_a_verdict_to_load:
        return _CaseState(case, None if older else result)
    return _CaseState(older or case, result, kept=True, note=case_folder.OLDER_NOTE if older else None)


def _store_outcome(folder: Path, case: Case, outcome: Outcome) -> _CaseState:
    """Store a case that has just ended, and return its new state."""
    if not outcome.files:
        return _CaseState(case, failure=outcome.failure, ran=True)
    case_folder.store(folder / case.folder, case, outcome.files)
    return _CaseState(case, case_folder.stored_result(folder / case.folder), outcome.failure, ran=True)


def _write_index(
    suite: PathLike, folder: Path, states: dict[str, _CaseState], interrupted: bool = False
) -> SweepDocument:
    """Write `sweep.json`, and return what it holds."""
    rows = [_row(state) for state in states.values()]
    document = SweepDocument(
        format=FORMAT,
        kind="sweep",
        suite=str(suite),
        folder=str(folder),
        cases=rows,
        passed=all(row["status"] == CaseStatus.OK for row in rows),
        interrupted=interrupted,
    )
    write_atomically(folder / SWEEP_FILE, to_json(document))
    return document


def _row(state: _CaseState) -> CaseRow:
    if state.result is None:
        status = CaseStatus.FAILED if state.ran else CaseStatus.MISSING
        reason = state.failure
        summary = None
    else:
        status = CaseStatus.OK if state.result.succeeded else CaseStatus.FAILED
        failures = [failure_sentence(arm) for arm in state.result.arms if arm.reason]
        reason = " ".join(failures) if failures else None
        summary = state.result.deciding_verdict.summary
    return CaseRow(
        label=state.case.label,
        folder=state.case.folder,
        command=state.case.request.command(),
        kept=state.kept,
        status=status,
        reason=reason,
        summary=summary,
        note=state.note,
    )


def _write_report(folder: Path, results: list[Result]) -> None:
    if results:
        from harness.results.html_report import html_report

        write_atomically(folder / HTML_FILE, html_report(results, None))


def _holds_a_sweep(folder: Path) -> bool:
    try:
        return bool(read_document(folder / SWEEP_FILE)["kind"] == "sweep")
    except InputError:
        return False
