"""`twinbench compare`: from the user's arguments to a stored result and its report. The work is in `stages.py`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from harness.comparing import stages
from harness.comparing.request import Request
from harness.data.file_source import Source, as_source
from harness.errors import InputError
from harness.files import PathLike
from harness.model.sources import FactoryLike
from harness.output import OutputFolder
from harness.progress import Progress, silent
from harness.results.records import Result
from harness.results.statistics import MIN_SAMPLES
from harness.results.storage import HTML_FILE, RESULT_FILE, is_our_report


def compare(
    workload: FactoryLike = "frae",
    against: FactoryLike | None = None,
    *,
    data: Source | PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    arms: str | Sequence[str] | None = None,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "float32",
    loss: str | None = None,
    framework: str | None = None,
    profile: bool = False,
    tune: bool | None = None,
    explain: bool = False,
    inference: bool = False,
    allow_different: bool = False,
    steps: int | None = None,
    rounds: int = MIN_SAMPLES,
    budget: float | None = None,
    quick: bool = False,
    target_loss: float | None = None,
    max_epochs: int = 50,
    timeout: float | None = 900,
    python: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Result:
    """Prove that the arms compute the same thing, time them, and write a result, as `twinbench compare` does.

    `workload` is a workload's name, `FILE.py:FACTORY`, such a function, or what one returns. `against` is a
    second factory, B. `settings` are those of `--set`, and the other arguments are the command's options. Unless `tune`
    says otherwise, it searches for each framework's best switches if neither `arms` nor `quick` is given.
    An arm that fails becomes a row. Ctrl-C returns what was measured, with `interrupted` set.
    """
    request = Request(
        workload=workload,
        data=as_source(data),
        settings={name.replace("-", "_"): value for name, value in (settings or {}).items()},
        arms=arms,
        device=device,
        threads=threads,
        precision=precision,
        loss=loss,
        framework=framework,
        profile=profile,
        rounds=rounds,
        budget=budget,
        quick=quick,
        target_loss=target_loss,
        max_epochs=max_epochs,
        timeout=timeout,
        python=python or {},
        explain=explain,
        against=against,
        allow_different=allow_different,
        inference=inference,
    )
    request = dataclasses.replace(request, tune=request.is_plain if tune is None else tune)
    return run_request(request, out, progress, steps, overwrite)


def run_request(
    request: Request, out: PathLike | None, progress: Progress, steps: int | None = None, overwrite: bool = False
) -> Result:
    """Prepare the comparison, run it, and store its result and report."""
    with OutputFolder(out, overwrite) as output:
        _check_output(output, request.profile)
        with stages.prepare(request, progress) as comparison:
            return stages.run(comparison, output.make(comparison.job.workload.name), steps)


def _check_output(output: OutputFolder, profile: bool) -> None:
    if output.path is None:
        return
    # The report of a result that has been removed is no reason to refuse.
    output.check([RESULT_FILE] if is_our_report(output.path / HTML_FILE) else [RESULT_FILE, HTML_FILE])
    profiles = output.path / stages.PROFILES_FOLDER
    if profile and profiles.exists() and not output.overwrite:
        raise InputError(f"{profiles} already exists. Choose another --out, or pass --overwrite.")
